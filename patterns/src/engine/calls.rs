//! Which event is called next, and what its outcome does to it.

use std::collections::BTreeMap;

use super::Apps;
use super::context::Context;
use super::effect::{Partition, Stop, Tenure};
use super::lane::Turn;
use super::settings::Role;
use crate::Millis;
use crate::dispatch::breaker::{Breaker, Pass, Suspicion};
use crate::dispatch::logging::DecisionLog;
use crate::dispatch::policy::{Judge, Verdict};
use crate::event::Event;
use crate::outcome::Outcome;

/// A handler call in flight. It must be given back with the outcome.
#[derive(Debug)]
pub struct Call {
    place: Place,
    pass: Pass,
}

#[derive(Debug)]
struct Place {
    role: Role,
    tenure: Tenure,
    turn: Turn,
    suspicion: Option<Suspicion>,
}

pub(super) struct Calls {
    pub breaker: Breaker,
    judge: Judge,
    /// Events that stay where they are until they are called again, by that time and then in turn.
    waiting: BTreeMap<(Millis, u64), Place>,
    waits: u64,
    retries_in_flight: usize,
    last_role: Role,
    log: DecisionLog,
}

impl Calls {
    pub fn new(cx: &mut Context) -> Self {
        Self {
            breaker: Breaker::new(cx.settings.concurrency),
            judge: Judge::new(cx.settings.policy.clone(), cx.new_id().as_u64_pair().0),
            waiting: BTreeMap::new(),
            waits: 0,
            retries_in_flight: 0,
            last_role: Role::Retry,
            log: DecisionLog::default(),
        }
    }

    pub fn next<'a>(&mut self, apps: &'a mut Apps, cx: &mut Context) -> Option<(Call, &'a Event)> {
        if cx.draining || self.breaker.opens()? > cx.now {
            return None;
        }
        // A probe with an untried event tells a handler that is down from one bad event.
        let place = if self.breaker.is_probing() {
            self.untried(apps, cx).or_else(|| self.tried(apps, cx))
        } else {
            self.tried(apps, cx).or_else(|| self.untried(apps, cx))
        }?;
        let owner = apps[place.role].owner(place.tenure)?;
        owner.calls += 1;
        self.retries_in_flight += usize::from(place.role == Role::Retry);
        let event = owner.lane.event(place.turn.slot);
        Some((Call { place, pass: self.breaker.begin(cx.now) }, event))
    }

    /// The apps take turns, but retries get at most half of the calls while new events wait.
    fn untried(&mut self, apps: &mut Apps, cx: &mut Context) -> Option<Place> {
        let retries_have_room = self.retries_in_flight < (cx.settings.concurrency / 2).max(1);
        let order = if retries_have_room && self.last_role == Role::Main {
            [Role::Retry, Role::Main]
        } else {
            [Role::Main, Role::Retry]
        };
        let (role, (tenure, turn)) = order.into_iter().find_map(|role| Some((role, apps[role].take_turn(cx)?)))?;
        self.last_role = role;
        Some(Place { role, tenure, turn, suspicion: None })
    }

    fn tried(&mut self, apps: &mut Apps, cx: &mut Context) -> Option<Place> {
        loop {
            let place = self.waiting.first_entry().filter(|first| first.key().0 <= cx.now)?.remove();
            let owner = apps[place.role].owner(place.tenure);
            if owner.is_some_and(|owner| !owner.leaving && !owner.lane.withdraw(place.turn, cx)) {
                return Some(place);
            }
        }
    }

    pub fn reply(&mut self, call: Call, outcome: Outcome, apps: &mut Apps, cx: &mut Context) {
        let Call { mut place, pass } = call;
        self.retries_in_flight -= usize::from(place.role == Role::Retry);
        let blame = self.breaker.end(pass, place.turn.key, &outcome, &mut place.suspicion, cx.now);
        let Some(owner) = apps[place.role].owner(place.tenure) else { return };
        owner.calls -= 1;
        let outcome = outcome.vetted(cx.settings.target.map(|limits| move |output: &_| limits.refusal(output)));
        let event = owner.lane.event(place.turn.slot);
        let verdict = self.judge.judge(outcome, blame, event.attempt, cx.now);
        self.log.note(event, &verdict, self.breaker.is_probing(), cx.now);
        match verdict {
            Verdict::Move(step) => owner.lane.settle(place.turn, step, cx),
            Verdict::Wait { until, spent, .. } => {
                event.attempt = event.attempt.saturating_add(spent.into());
                self.waits += 1;
                self.waiting.insert((until, self.waits), place);
            }
            Verdict::Halt(failure) => {
                let partition = Partition { topic: event.origin.topic.clone(), index: event.partition() };
                cx.halt(Stop::Halted { partition, offset: event.offset, failure });
            }
        }
    }

    /// When a call may next become possible with no new input.
    pub fn wakes(&self, now: Millis) -> Option<Millis> {
        let waiting = self.waiting.first_key_value().map(|((until, _), _)| *until);
        self.breaker.opens().into_iter().chain(waiting).filter(|time| *time > now).min()
    }
}
