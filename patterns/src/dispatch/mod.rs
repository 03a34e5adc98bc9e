//! Which call begins next, and what its outcome means.
//!
//! One [`Dispatcher`] serves the main app and the retry app, and another the RabbitMQ worker. It
//! owns no event: it takes them from a [`Backlog`], and tells that what was decided.

pub mod backoff;
mod breaker;
mod budget;
pub mod ladder;
mod logging;
pub mod policy;

use std::collections::BTreeMap;

use breaker::{Breaker, Pass, Suspicion};
use logging::DecisionLog;
use policy::{FailurePolicy, Policy};

use crate::Millis;
use crate::event::Event;
use crate::key::KeyId;
use crate::outcome::Outcome;
use crate::pattern::Decision;

/// One of the two apps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Reads Source.
    Main,
    /// Reads Retry.
    Retry,
}

/// The events that a [`Dispatcher`] makes calls for.
pub trait Backlog {
    /// Names an event from [`take_ready`](Self::take_ready) until it has ended.
    type Id: Copy;

    /// The next event of an app that is ready for a call, with its order key.
    fn take_ready(&mut self, role: Role) -> Option<(Self::Id, Option<KeyId>)>;

    /// Notes that an event's call begins. Returns false if it is no longer to be called.
    fn begin_call(&mut self, id: Self::Id) -> bool;

    /// The event, unless it has gone to another owner.
    fn event(&mut self, id: Self::Id) -> Option<&mut Event>;

    /// Carries out what was decided after an event's call.
    fn end_call(&mut self, id: Self::Id, decision: Decision);
}

/// A handler call in flight. It must be given back with the outcome.
#[derive(Debug)]
pub struct Call<Id> {
    job: Job<Id>,
    pass: Pass,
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
    key: Option<KeyId>,
    suspicion: Option<Suspicion>,
}

/// Begins calls, and decides on their outcomes.
pub struct Dispatcher<Id> {
    concurrency: usize,
    breaker: Breaker,
    policy: FailurePolicy,
    log: DecisionLog,
    /// Events that wait in memory for their next call, by its time and then in turn.
    waiting: BTreeMap<(Millis, u64), Job<Id>>,
    waits: u64,
    retries_in_flight: usize,
    last_role: Role,
}

impl<Id: Copy> Dispatcher<Id> {
    /// `seed` decides the jitter.
    pub fn new(policy: Policy, concurrency: usize, seed: u64) -> Self {
        Self {
            concurrency,
            breaker: Breaker::new(concurrency),
            policy: FailurePolicy::new(policy, seed),
            log: DecisionLog::default(),
            waiting: BTreeMap::new(),
            waits: 0,
            retries_in_flight: 0,
            last_role: Role::Retry,
        }
    }

    /// The next call to make, if one may be made now.
    pub fn next_call(
        &mut self,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) -> Option<Call<Id>> {
        if self.breaker.opens()? > now {
            return None;
        }
        loop {
            // A probe with an untried event tells a handler that is down from one bad event.
            let job = if self.breaker.is_probing() {
                self.untried(backlog).or_else(|| self.tried(now))?
            } else {
                self.tried(now).or_else(|| self.untried(backlog))?
            };
            if backlog.begin_call(job.id) {
                self.retries_in_flight += usize::from(job.role == Role::Retry);
                return Some(Call {
                    job,
                    pass: self.breaker.begin(now),
                });
            }
        }
    }

    /// The apps take turns, but retries get at most half of the calls while new events wait.
    fn untried(&mut self, backlog: &mut impl Backlog<Id = Id>) -> Option<Job<Id>> {
        let retries_have_room = self.retries_in_flight < (self.concurrency / 2).max(1);
        let roles = if retries_have_room && self.last_role == Role::Main {
            [Role::Retry, Role::Main]
        } else {
            [Role::Main, Role::Retry]
        };
        let (role, (id, key)) = roles
            .into_iter()
            .find_map(|role| Some((role, backlog.take_ready(role)?)))?;
        self.last_role = role;
        Some(Job {
            id,
            role,
            key,
            suspicion: None,
        })
    }

    fn tried(&mut self, now: Millis) -> Option<Job<Id>> {
        let first = self.waiting.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }

    /// A call has ended.
    pub fn reply(
        &mut self,
        call: Call<Id>,
        outcome: Outcome,
        backlog: &mut impl Backlog<Id = Id>,
        now: Millis,
    ) {
        let Call { mut job, pass } = call;
        self.retries_in_flight -= usize::from(job.role == Role::Retry);
        let blame = self
            .breaker
            .end(pass, job.key, &outcome, &mut job.suspicion, now);

        let id = job.id;
        let Some(event) = backlog.event(id) else {
            return;
        };
        let (decision, is_attempt) = self.policy.decide(outcome, blame, event.attempt, now);
        self.log
            .write(event, &decision, self.breaker.is_probing(), now);
        if let Decision::Wait(_, until) = decision {
            event.attempt = event.attempt.saturating_add(is_attempt.into());
            self.wait(job, until);
        }
        backlog.end_call(id, decision);
    }

    /// Calls a new event that is not in the backlog's own queue, at this time.
    pub fn call_later(&mut self, id: Id, time: Millis) {
        self.wait(
            Job {
                id,
                role: Role::Main,
                key: None,
                suspicion: None,
            },
            time,
        );
    }

    fn wait(&mut self, job: Job<Id>, until: Millis) {
        self.waits += 1;
        self.waiting.insert((until, self.waits), job);
    }

    /// When a call may next become possible with no new input.
    pub fn wakes(&self, now: Millis) -> Option<Millis> {
        let waiting = self.waiting.first_key_value().map(|((until, _), _)| *until);
        self.breaker
            .opens()
            .into_iter()
            .chain(waiting)
            .filter(|time| *time > now)
            .min()
    }

    /// Whether calls have slowed to probes.
    pub fn is_handler_down(&self) -> bool {
        self.breaker.is_probing()
    }

    /// How many calls are in flight.
    pub fn in_flight(&self) -> usize {
        self.breaker.in_flight()
    }
}
