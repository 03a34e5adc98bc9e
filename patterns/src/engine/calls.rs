//! Which event is called next, and what its outcome does to it.

use std::collections::BTreeMap;

use tracing::{debug, info, warn};

use super::Apps;
use super::context::Context;
use super::effect::{Partition, Stop, Tenure};
use super::lane::Turn;
use super::settings::Role;
use crate::Millis;
use crate::event::Event;
use crate::gate::{Gate, Pass, Suspicion};
use crate::judge::{Judge, Move, Verdict};
use crate::outcome::{Failure, Outcome};

/// An event that waits is named in the log at most this often.
const LOG_EVERY: Millis = 5000;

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
    pub gate: Gate,
    judge: Judge,
    /// Events that stay where they are until they are called again, by that time and then in turn.
    waiting: BTreeMap<(Millis, u64), Place>,
    waits: u64,
    retries_in_flight: usize,
    last_role: Role,
    logged_at: Option<Millis>,
}

impl Calls {
    pub fn new(cx: &mut Context) -> Self {
        Self {
            gate: Gate::new(cx.settings.concurrency),
            judge: Judge::new(cx.settings.policy.clone(), cx.new_id().as_u64_pair().0),
            waiting: BTreeMap::new(),
            waits: 0,
            retries_in_flight: 0,
            last_role: Role::Retry,
            logged_at: None,
        }
    }

    pub fn next<'a>(&mut self, apps: &'a mut Apps, cx: &mut Context) -> Option<(Call, &'a Event)> {
        if cx.draining || self.gate.opens()? > cx.now {
            return None;
        }
        // A probe with an untried event tells a handler that is down from one bad event.
        let place = if self.gate.is_probing() {
            self.untried(apps, cx).or_else(|| self.tried(apps, cx))
        } else {
            self.tried(apps, cx).or_else(|| self.untried(apps, cx))
        }?;
        let owner = apps[place.role].owner(place.tenure)?;
        owner.calls += 1;
        self.retries_in_flight += usize::from(place.role == Role::Retry);
        let event = owner.lane.event(place.turn.slot);
        Some((Call { place, pass: self.gate.begin(cx.now) }, event))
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

    pub fn reply(&mut self, call: Call, mut outcome: Outcome, apps: &mut Apps, cx: &mut Context) {
        let Call { mut place, pass } = call;
        self.retries_in_flight -= usize::from(place.role == Role::Retry);
        let blame = self.gate.end(pass, place.turn.key, &outcome, &mut place.suspicion, cx.now);
        if matches!(outcome, Outcome::Ok(_)) && self.waiting.is_empty() && self.logged_at.take().is_some() {
            info!("the handler succeeds again");
        }
        let Some(owner) = apps[place.role].owner(place.tenure) else { return };
        owner.calls -= 1;
        if let Outcome::Ok(outputs) = &mut outcome {
            match cx.settings.target.map(|limits| outputs.iter().find_map(|output| limits.refusal(output))) {
                None => outputs.clear(),
                Some(Some(refusal)) => outcome = Outcome::Reject(refusal),
                Some(None) => {}
            }
        }
        let event = owner.lane.event(place.turn.slot);
        match self.judge.judge(outcome, blame, event.attempt, cx.now) {
            Verdict::Move(step) => {
                self.log(event, &step, cx.now);
                owner.lane.settle(place.turn, step, cx);
            }
            Verdict::Wait { until, spent, failure } => {
                self.log_trouble(event, "waits for the handler", &failure, cx.now);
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

    fn log(&mut self, event: &Event, step: &Move, now: Millis) {
        match step {
            Move::Deliver(_) => {}
            Move::Park(failure, _) if self.gate.is_probing() => {
                self.log_trouble(event, "is parked, and calls are slowed because they all fail", failure, now);
            }
            Move::Park(failure, _) if event.attempt == 1 => {
                info!(code = ?failure.code(), "{event} is parked")
            }
            Move::Park(failure, _) => {
                debug!(code = ?failure.code(), attempt = event.attempt, "{event} stays parked")
            }
            Move::DeadLetter(failure) => {
                warn!(code = ?failure.code(), attempt = event.attempt, "{event} is a dead letter")
            }
        }
    }

    fn log_trouble(&mut self, event: &Event, what: &str, failure: &Failure, now: Millis) {
        if self.logged_at.is_none_or(|at| now - at >= LOG_EVERY) {
            self.logged_at = Some(now);
            warn!(code = ?failure.code(), cause = failure.hint(), "{event} {what}");
        }
    }

    /// When a call may next become possible with no new input.
    pub fn wakes(&self, now: Millis) -> Option<Millis> {
        let waiting = self.waiting.first_key_value().map(|((until, _), _)| *until);
        self.gate.opens().into_iter().chain(waiting).filter(|time| *time > now).min()
    }
}
