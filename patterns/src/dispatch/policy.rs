//! The failure policy. It times an event's next call, and asks the pattern what becomes of it.

use std::time::Duration;

use super::backoff::{Backoff, Jitter};
use super::breaker::Blame;
use super::budget::Budget;
use crate::outcome::Outcome;
use crate::pattern::{Attempt, Decision, Pattern};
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
    /// The delays between an event's calls.
    pub backoff: Backoff,
    /// How far each delay may stray.
    pub jitter: Jitter,
    /// Calls per event, the first included. `None` is unlimited.
    pub max_attempts: Option<u32>,
}

/// Applies a [`Policy`].
#[derive(Debug)]
pub(super) struct FailurePolicy {
    policy: Policy,
    budget: Budget,
    random: fastrand::Rng,
}

impl FailurePolicy {
    /// `seed` decides the jitter.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            budget: Budget::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Decides on the outcome of an event's call, and says whether that counts as an attempt.
    pub fn decide(
        &mut self,
        outcome: Outcome,
        blame: Option<Blame>,
        attempt: u32,
        now: Millis,
    ) -> (Decision, bool) {
        let rules = self.policy.pattern.rules();
        let outcome = match outcome {
            Outcome::Unavailable(failure) if blame == Some(Blame::Event) && rules.dead_letters => {
                Outcome::Failed(failure)
            }
            other => other,
        };
        let delay = match &outcome {
            Outcome::Ok(_) => {
                self.budget.refill();
                return ((rules.decide)(outcome, Attempt::default()), true);
            }
            // In an outage the breaker sets the pace.
            Outcome::Unavailable(_) if blame == Some(Blame::Handler) => Duration::ZERO,
            Outcome::Unavailable(_) => SUSPECT_PAUSE,
            _ if !rules.parks => BUDGET_PAUSE,
            _ => self
                .policy
                .jitter
                .apply(self.policy.backoff.delay(attempt), self.random.f64()),
        };
        let least_delay = outcome
            .failure()
            .map_or(Duration::ZERO, |failure| failure.least_delay());
        let attempt = Attempt {
            is_last: self.policy.max_attempts.is_some_and(|most| attempt >= most),
            has_budget: self.budget.is_left(now),
            next_due: after(now, delay.max(least_delay)),
        };

        let has_failed = matches!(outcome, Outcome::Failed(_));
        let is_attempt = !matches!(outcome, Outcome::Unavailable(_));
        let decision = (rules.decide)(outcome, attempt);
        if has_failed && matches!(decision, Decision::DeadLetter(_)) {
            self.budget.spend(now);
        }
        (decision, is_attempt)
    }
}

/// `now` is rounded down, so one more millisecond keeps the call from being early.
fn after(now: Millis, delay: Duration) -> Millis {
    if delay.is_zero() {
        now
    } else {
        now + millis(delay) + 1
    }
}
