//! Which call begins next, and what its outcome means.
//!
//! One [`Dispatcher`] serves the main app and the retry app, and another the RabbitMQ worker. It
//! owns no event: it takes them from a [`Backlog`], and tells that what was decided. `throttle`
//! says when a call may begin, [`batch`] what goes into it, and [`policy`] what follows from it.

pub mod backoff;
pub mod batch;
mod blame;
mod breaker;
mod budget;
pub mod ladder;
mod limit;
mod logging;
pub mod policy;
pub mod rate;
mod replies;
mod shares;
mod throttle;
mod waiting;

use batch::{BatchLimits, Group, Jobs};
use blame::Suspicion;
use logging::DecisionLog;
use policy::{FailurePolicy, Policy};
use rate::Rate;
use throttle::{Permit, Throttle};
use waiting::Waiting;

use crate::Millis;
use crate::event::Event;
use crate::key::KeyId;
use crate::outcome::{Failure, FailureKind};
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
    /// How many events go into one call.
    pub batch: BatchLimits,
    /// This process reads new events, so retries must leave calls for those.
    pub has_main_app: bool,
}

/// The events that a [`Dispatcher`] makes calls for.
pub trait Backlog {
    /// Names an event from [`take_ready`](Self::take_ready) until it has ended.
    type Id: Copy;

    /// The next event of an app that is ready for a call, with its order key.
    fn take_ready(&mut self, role: Role) -> Option<(Self::Id, Option<KeyId>)>;

    /// The event that follows this one of the same key, to go into the same call. `position` is the
    /// place that it would have in that run, where the head's is 0.
    fn take_follower(&mut self, _previous: Self::Id, _position: usize) -> Option<Self::Id> {
        None
    }

    /// Takes back a follower that counts as not called, before any of its run is settled.
    fn give_back(&mut self, _follower: Self::Id) {}

    /// Notes that an event's call begins. Returns false if it is no longer to be called.
    fn begin_call(&mut self, id: Self::Id) -> bool;

    /// Notes that an event's call has ended.
    fn end_call(&mut self, id: Self::Id);

    /// The event, unless it has gone to another owner.
    fn event(&mut self, id: Self::Id) -> Option<&mut Event>;

    /// How long an event has been parked, if it is.
    fn age(&mut self, _: Self::Id) -> Option<Millis> {
        None
    }

    /// Carries out a decision on an event that is in no call.
    fn settle(&mut self, id: Self::Id, decision: Decision);
}

/// A handler call in flight. It must be given back with the outcome.
#[derive(Debug)]
pub struct Call<Id> {
    jobs: Jobs<Id>,
    permit: Permit,
    /// How often in a row the handler was unavailable for this batch.
    refusals: u32,
}

impl<Id: Copy> Call<Id> {
    /// The events to hand to the handler, each with whether it follows one of its own key.
    pub fn events(&self) -> impl ExactSizeIterator<Item = (Id, bool)> {
        self.jobs.iter().map(|job| (job.id, job.follows))
    }
}

/// An event that has been taken from the backlog, and has not ended.
#[derive(Debug)]
struct Job<Id> {
    id: Id,
    role: Role,
    /// An event with no order key has one of its own here.
    key: KeyId,
    /// In its call, it comes after another event of its key.
    follows: bool,
    /// Set once a call for it has not succeeded.
    trouble: Option<Box<(Failure, Option<Suspicion>)>>,
}

impl<Id> Job<Id> {
    fn is_singled_out(&self) -> bool {
        let suspicion = self.trouble.as_ref().and_then(|trouble| trouble.1);
        suspicion.is_some_and(|suspicion| suspicion.is_singled_out)
    }

    fn is_throttled(&self) -> bool {
        self.trouble
            .as_ref()
            .is_some_and(|trouble| trouble.0.kind() == FailureKind::Throttled)
    }
}

/// Begins calls, and decides on their outcomes.
pub struct Dispatcher<Id> {
    throttle: Throttle,
    policy: FailurePolicy,
    log: DecisionLog,
    batch: BatchLimits,
    max_bytes: usize,
    waiting: Waiting<Job<Id>>,
    groups: Waiting<Group<Id>>,
    /// When `waiting` was last gone through for events to park.
    thinned_at: Millis,
    keyless: u64,
}

impl<Id: Copy> Dispatcher<Id> {
    /// `seed` decides the jitter.
    pub fn new(policy: Policy, limits: Limits, seed: u64, now: Millis) -> Self {
        Self {
            throttle: Throttle::new(limits, policy.max_rejects, now),
            policy: FailurePolicy::new(policy, seed),
            log: DecisionLog::default(),
            batch: limits.batch,
            max_bytes: batch::FIRST_MAX_BYTES,
            waiting: Waiting::default(),
            groups: Waiting::default(),
            thinned_at: now,
            keyless: 0,
        }
    }

    /// The next call to make, if one may be made now.
    pub fn next_call(
        &mut self,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) -> Option<Call<Id>> {
        self.log.tick(now);
        let roles = self.throttle.turns(now);
        // A probe with an untried event tells a handler that is down from one bad event.
        let untried = if self.throttle.is_probing() {
            roles
        } else {
            &[]
        };
        let (jobs, refusals) = match untried
            .iter()
            .find_map(|role| self.begin_untried(*role, backlog))
        {
            Some(job) => (Jobs::from_buf([job]), 0),
            None => roles
                .iter()
                .find_map(|role| self.begin_batch(*role, backlog, now))?,
        };
        Some(Call {
            permit: self.throttle.begin(jobs[0].role, jobs.len(), now),
            jobs,
            refusals,
        })
    }

    fn begin_batch(
        &mut self,
        role: Role,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) -> Option<(Jobs<Id>, u32)> {
        while let Some(Group {
            mut heads,
            per_key,
            refusals,
        }) = self.groups.take_due(role, now)
        {
            heads.retain(|head| backlog.begin_call(head.id));
            if !heads.is_empty() {
                return Some((self.with_runs(heads, per_key, backlog), refusals));
            }
        }
        let first = self.begin_next(role, backlog, now)?;
        let is_single = self.batch.size == 1 || self.throttle.is_probing();
        Some((
            if is_single {
                Jobs::from_buf([first])
            } else {
                self.gather(first, backlog, now)
            },
            0,
        ))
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
            follows: false,
            trouble: None,
        }
    }

    /// Calls a new event that is not in the backlog's own queue, at this time.
    pub fn call_later(&mut self, id: Id, time: Millis) {
        let job = self.job(id, Role::Main, None);
        self.waiting.add(Role::Main, job, time);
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
            .chain(self.groups.times())
            .filter(|time| *time > now)
            .min()
    }

    /// Whether no call succeeds.
    pub fn is_handler_down(&self) -> bool {
        self.throttle.is_handler_down()
    }

    /// Whether at least half of the calls that new events could have are free.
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
