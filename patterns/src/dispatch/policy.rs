//! Turns the outcome of a call into the event's next step, by the pattern, the backoff and the
//! state of the handler.

use std::time::Duration;

use super::backoff::{Backoff, Jitter};
use super::breaker::Blame;
use super::budget::Budget;
use crate::outcome::{Failure, Outcome};
use crate::pattern::{Attempts, Decision, Pattern, Setback};
use crate::record::Record;
use crate::{Millis, millis};

/// The pause of an event that is `unavailable` while others succeed.
const SUSPECT_PAUSE: Duration = Duration::from_millis(500);
/// The pause of an event that waits in place for the dead-letter budget.
const BUDGET_PAUSE: Duration = Duration::from_secs(2);

/// The user's choices on failures.
#[derive(Clone, Debug)]
pub struct Policy {
    /// What becomes of an event that fails.
    pub pattern: Pattern,
    /// The delays between a parked event's calls.
    pub backoff: Backoff,
    /// How far each delay may stray.
    pub jitter: Jitter,
    /// Calls per event, the first included. `None` is unlimited.
    pub max_attempts: Option<u32>,
}

/// An event's next step.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It has ended, or goes to Retry.
    Move(Move),
    /// It stays where it is, and is called again.
    Wait {
        /// The time of that call.
        until: Millis,
        /// Whether this call counts as an attempt.
        spent: bool,
        /// Why it waits.
        failure: Failure,
    },
    /// The process stops in front of it.
    Halt(Failure),
}

/// A step that has to be written down.
#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    /// Its outputs go to Target.
    Deliver(Vec<Record>),
    /// It is parked, or stays parked, until the time given.
    Park(Failure, Millis),
    /// It becomes a dead letter.
    DeadLetter(Failure),
}

/// Applies a [`Policy`].
#[derive(Debug)]
pub struct Judge {
    policy: Policy,
    budget: Budget,
    random: fastrand::Rng,
}

impl Judge {
    /// `seed` decides the jitter.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self { policy, budget: Budget::default(), random: fastrand::Rng::with_seed(seed) }
    }

    /// Decides on the outcome of call number `attempt`. `blame` is what the breaker made of it.
    pub fn judge(&mut self, outcome: Outcome, blame: Option<Blame>, attempt: u32, now: Millis) -> Verdict {
        let rules = self.policy.pattern.rules();
        let (setback, failure) = match outcome {
            Outcome::Ok(outputs) => {
                self.budget.refill();
                return Verdict::Move(Move::Deliver(outputs));
            }
            Outcome::Retry(failure) => (Setback::Retry, failure),
            Outcome::Reject(failure) => (Setback::Reject, failure),
            Outcome::Failed(failure) => (Setback::Failed, failure),
            Outcome::Unavailable(failure) if blame == Some(Blame::Event) && rules.dead_letters => {
                (Setback::Failed, failure)
            }
            Outcome::Unavailable(failure) => {
                // In an outage the breaker sets the pace.
                let pause = if blame == Some(Blame::Handler) { Duration::ZERO } else { SUSPECT_PAUSE };
                return Verdict::Wait { until: due(now, pause, &failure), spent: false, failure };
            }
        };
        let run_out = self.policy.max_attempts.is_some_and(|most| attempt >= most);
        match (rules.decide)(setback, if run_out { Attempts::RunOut } else { Attempts::Left }) {
            Decision::Halt => Verdict::Halt(failure),
            Decision::DeadLetter => Verdict::Move(Move::DeadLetter(failure)),
            Decision::DeadLetterWithinBudget if self.budget.take(now) => Verdict::Move(Move::DeadLetter(failure)),
            Decision::DeadLetterWithinBudget if !rules.parks => {
                Verdict::Wait { until: due(now, BUDGET_PAUSE, &failure), spent: true, failure }
            }
            Decision::DeadLetterWithinBudget | Decision::Park => {
                let delay = self.policy.backoff.delay(attempt);
                let due = due(now, self.policy.jitter.apply(delay, self.random.f64()), &failure);
                Verdict::Move(Move::Park(failure, due))
            }
        }
    }
}

/// `now` is rounded down, so one more millisecond keeps the call from being early.
fn due(now: Millis, delay: Duration, failure: &Failure) -> Millis {
    match delay.max(failure.least_delay()) {
        Duration::ZERO => now,
        delay => now + millis(delay) + 1,
    }
}
