//! Which call begins next, and what its outcome means.
//!
//! One [`Dispatcher`] serves the main app and the retry app, and another the RabbitMQ worker. It
//! owns no event: it takes them from a [`Backlog`], and tells that what was decided. `throttle`
//! says when a call may begin, and [`policy`] what follows from it.

pub mod backoff;
mod blame;
mod breaker;
mod budget;
pub mod ladder;
mod limit;
mod logging;
pub mod policy;
pub mod rate;
mod shares;
mod throttle;
mod waiting;

use blame::Suspicion;
use logging::DecisionLog;
use policy::{FailurePolicy, LONG_WAIT, Policy};
use rate::Rate;
use throttle::{Permit, Throttle};
use waiting::Waiting;

use crate::Millis;
use crate::event::Event;
use crate::key::KeyId;
use crate::outcome::{Failure, Outcome};
use crate::pattern::Decision;

/// One of the two apps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Reads Source.
    Main,
    /// Reads Retry.
    Retry,
}

/// The user's limits on calls.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most calls in flight.
    pub concurrency: usize,
    /// The most calls that the whole pipeline begins.
    pub rate: Option<Rate>,
    /// This process reads new events, so retries must leave calls for those.
    pub has_main_app: bool,
}

/// The events that a [`Dispatcher`] makes calls for.
pub trait Backlog {
    /// Names an event from [`take_ready`](Self::take_ready) until it has ended.
    type Id: Copy;

    /// The next event of an app that is ready for a call, with its order key.
    fn take_ready(&mut self, role: Role) -> Option<(Self::Id, Option<KeyId>)>;

    /// Notes that an event's call begins. Returns false if it is no longer to be called.
    fn begin_call(&mut self, id: Self::Id) -> bool;

    /// Notes that an event's call has ended.
    fn end_call(&mut self, id: Self::Id);

    /// The event, unless it has gone to another owner.
    fn event(&mut self, id: Self::Id) -> Option<&mut Event>;

    /// Carries out a decision on an event that is in no call.
    fn settle(&mut self, id: Self::Id, decision: Decision);
}

/// A handler call in flight. It must be given back with the outcome.
#[derive(Debug)]
pub struct Call<Id> {
    job: Job<Id>,
    permit: Permit,
}

impl<Id: Copy> Call<Id> {
    /// The event to hand to the handler.
    pub fn id(&self) -> Id {
        self.job.id
    }
}

/// An event that has been taken from the backlog, and has not ended.
#[derive(Debug)]
struct Job<Id> {
    id: Id,
    role: Role,
    /// An event with no order key has one of its own here.
    key: KeyId,
    /// Set once a call for it has not succeeded.
    trouble: Option<Box<(Failure, Option<Suspicion>)>>,
}

/// Begins calls, and decides on their outcomes.
pub struct Dispatcher<Id> {
    throttle: Throttle,
    policy: FailurePolicy,
    log: DecisionLog,
    waiting: Waiting<Id>,
    keyless: u64,
}

impl<Id: Copy> Dispatcher<Id> {
    /// `seed` decides the jitter.
    pub fn new(policy: Policy, limits: Limits, seed: u64, now: Millis) -> Self {
        Self {
            throttle: Throttle::new(limits, policy.max_rejects, now),
            policy: FailurePolicy::new(policy, seed),
            log: DecisionLog::default(),
            waiting: Waiting::default(),
            keyless: 0,
        }
    }

    /// The next call to make, if one may be made now.
    pub fn next_call(
        &mut self,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) -> Option<Call<Id>> {
        let roles = self.throttle.turns(now);
        // A probe with an untried event tells a handler that is down from one bad event.
        let untried = if self.throttle.is_probing() {
            roles
        } else {
            &[]
        };
        let job = match untried
            .iter()
            .find_map(|role| self.begin_untried(*role, backlog))
        {
            Some(job) => job,
            None => roles
                .iter()
                .find_map(|role| self.begin_next(*role, backlog, now))?,
        };
        Some(Call {
            permit: self.throttle.begin(job.role, now),
            job,
        })
    }

    fn begin_next(
        &mut self,
        role: Role,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) -> Option<Job<Id>> {
        while let Some(job) = self.waiting.take_due(role, now) {
            if backlog.begin_call(job.id) {
                return Some(job);
            }
        }
        self.begin_untried(role, backlog)
    }

    fn begin_untried(
        &mut self,
        role: Role,
        backlog: &mut impl Backlog<Id = Id>,
    ) -> Option<Job<Id>> {
        loop {
            let (id, key) = backlog.take_ready(role)?;
            if backlog.begin_call(id) {
                return Some(self.job(id, role, key));
            }
        }
    }

    fn job(&mut self, id: Id, role: Role, key: Option<KeyId>) -> Job<Id> {
        let key = key.unwrap_or_else(|| {
            self.keyless += 1;
            KeyId::numbered(self.keyless)
        });
        Job {
            id,
            role,
            key,
            trouble: None,
        }
    }

    /// A call has ended.
    pub fn reply(
        &mut self,
        call: Call<Id>,
        outcome: Outcome,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) {
        let Call { job, permit } = call;
        let has_succeeded = matches!(outcome, Outcome::Ok(_));
        self.throttle.end(permit, job.key, &outcome, now);
        self.decide(job, permit, outcome, backlog, now);

        // The handler works, so a long wait is an event's own.
        if has_succeeded && self.policy.parks() {
            for (job, until) in self
                .waiting
                .take_beyond(now + LONG_WAIT, |job| job.trouble.is_some())
            {
                self.park(job, until, backlog, now);
            }
        }
    }

    fn decide(
        &mut self,
        mut job: Job<Id>,
        permit: Permit,
        outcome: Outcome,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) {
        let id = job.id;
        backlog.end_call(id);
        let mut suspicion = job.trouble.take().and_then(|trouble| trouble.1);
        let evidence = self
            .throttle
            .evidence(permit, &outcome, &mut suspicion, now);
        let Some(event) = backlog.event(id) else {
            return;
        };

        let (decision, is_attempt) = self.policy.decide(outcome, evidence, event.attempt, now);
        self.log.write(event, &decision, evidence.is_outage, now);
        match &decision {
            Decision::Wait(failure, until) => {
                event.attempt = event.attempt.saturating_add(is_attempt.into());
                job.trouble = Some(Box::new((failure.clone(), suspicion)));
                self.waiting.add(job, *until);
            }
            _ if !is_attempt => event.attempt -= 1,
            _ => {}
        }
        backlog.settle(id, decision);
    }

    /// Parks the chosen ones of the events that wait in memory.
    pub fn park_waiting<B: Backlog<Id = Id>>(
        &mut self,
        backlog: &mut B,
        is_chosen: fn(&mut B, Id) -> bool,
        now: Millis,
    ) {
        for (job, until) in self.waiting.take_beyond(Millis::MIN, |job| {
            job.trouble.is_some() && is_chosen(backlog, job.id)
        }) {
            self.park(job, until, backlog, now);
        }
    }

    fn park(
        &mut self,
        job: Job<Id>,
        until: Millis,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) {
        let (Some(event), Some(trouble)) = (backlog.event(job.id), job.trouble) else {
            return;
        };
        let decision = Decision::Park(trouble.0, until);
        self.log.write(event, &decision, false, now);
        // The call that it waited for was never made.
        event.attempt -= 1;
        backlog.settle(job.id, decision);
    }

    /// Calls a new event that is not in the backlog's own queue, at this time.
    pub fn call_later(&mut self, id: Id, time: Millis) {
        let job = self.job(id, Role::Main, None);
        self.waiting.add(job, time);
    }

    /// Sets this process's part of `--rate-limit`, from 0 to 1.
    pub fn set_rate_share(&mut self, share: f64) {
        self.throttle.set_rate_share(share);
    }

    /// When a call may next become possible with no new input.
    pub fn wakes(&self, now: Millis) -> Option<Millis> {
        self.throttle
            .wakes()
            .chain(self.waiting.times())
            .filter(|time| *time > now)
            .min()
    }

    /// Whether no call succeeds.
    pub fn is_handler_down(&self) -> bool {
        self.throttle.is_handler_down()
    }

    /// Whether at least half of the calls that could be made are not.
    pub fn has_free_calls(&self, now: Millis) -> bool {
        self.throttle.has_free_calls(now)
    }

    /// How many calls are in flight.
    pub fn in_flight(&self) -> usize {
        self.throttle.in_flight()
    }

    /// How many may be. Overload lowers this below `--concurrency`.
    pub fn limit(&self) -> usize {
        self.throttle.limit()
    }
}
