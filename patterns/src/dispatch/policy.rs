//! The failure policy. It times an event's next call, and asks the pattern what becomes of it.

use std::time::Duration;

use super::backoff::{Backoff, Jitter};
use super::breaker::PROBE_PAUSE;
use super::budget::Budget;
use crate::outcome::{FailureKind, Outcome};
use crate::pattern::{Attempt, Decision, Pattern};
use crate::{Millis, NEVER, millis};

/// The pause of an event that waits in place for the dead-letter budget.
const BUDGET_PAUSE: Duration = Duration::from_secs(2);
/// An event that is told to wait for longer than this is parked, where other calls succeed.
pub(super) const LONG_WAIT: Millis = 3000;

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
    /// This many rejections in a row by a bare status look like a bad deploy. `None` is unlimited.
    pub max_rejects: Option<u32>,
    /// An event is given up on at its first failure this long after it was parked.
    pub max_age: Option<Millis>,
    /// An event that is given up on stays parked, and holds its key, until an operator acts.
    pub holds: bool,
}

impl Policy {
    /// A policy with no limit but the pattern's own.
    pub fn new(pattern: Pattern, backoff: Backoff, jitter: Jitter) -> Self {
        let max_attempts = pattern.rules().max_attempts;
        Self {
            pattern,
            backoff,
            jitter,
            max_attempts,
            max_rejects: None,
            max_age: None,
            holds: false,
        }
    }
}

/// What other calls say about one that did not succeed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    /// The breaker is open.
    pub is_outage: bool,
    pub has_too_many_rejects: bool,
    /// How often in a row the event has been refused or has timed out.
    pub times: u32,
    /// Other calls have mostly succeeded since the first of those.
    pub others_succeed: bool,
    /// And it has gone on so for long enough.
    pub is_to_blame: bool,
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

    pub fn parks(&self) -> bool {
        self.policy.pattern.rules().parks
    }

    /// Decides on the outcome of an event's call, and says whether that counts as an attempt. `age`
    /// is how long the event has been parked.
    pub fn decide(
        &mut self,
        outcome: Outcome,
        evidence: Evidence,
        attempt: u32,
        age: Option<Millis>,
        now: Millis,
    ) -> (Decision, bool) {
        let rules = self.policy.pattern.rules();
        let Some(failure) = outcome.failure() else {
            self.budget.refill();
            return ((rules.decide)(outcome, Attempt::default()), true);
        };
        let kind = failure.kind();
        let least_delay = failure.least_delay();
        let is_too_old = self.policy.max_age.is_some_and(|most| age >= Some(most));
        let is_last = is_too_old || self.policy.max_attempts.is_some_and(|most| attempt >= most);
        let has_budget = self.budget.is_left(now);
        let is_doubtful_reject = kind == FailureKind::BareStatus && evidence.has_too_many_rejects;

        let outcome = match outcome {
            Outcome::Unavailable(failure)
                if evidence.is_to_blame && kind != FailureKind::Throttled && rules.dead_letters =>
            {
                Outcome::Failed(failure)
            }
            // A handler that is frozen times out on good events too.
            Outcome::Failed(failure)
                if kind == FailureKind::TimedOut && is_last && !evidence.is_to_blame =>
            {
                Outcome::Unavailable(failure)
            }
            Outcome::Reject(failure) if is_doubtful_reject && !has_budget => {
                Outcome::Unavailable(failure.with_hint(
                    "--max-rejects events in a row were rejected, as after a bad deploy",
                ))
            }
            other => other,
        };
        let is_attempt = !matches!(outcome, Outcome::Unavailable(_));
        let needs_budget = is_doubtful_reject || matches!(outcome, Outcome::Failed(_));

        let delay = match is_attempt {
            false => pause(evidence),
            true if is_last && !rules.parks => BUDGET_PAUSE,
            true => self
                .policy
                .jitter
                .apply(self.policy.backoff.delay(attempt), self.random.f64()),
        };
        let next_due = after(now, delay.max(least_delay));
        let must_wait_long =
            evidence.is_to_blame || (evidence.others_succeed && millis(least_delay) > LONG_WAIT);
        let decision = (rules.decide)(
            outcome,
            Attempt {
                is_last,
                has_budget,
                must_wait_long,
                next_due,
            },
        );
        if needs_budget && matches!(decision, Decision::DeadLetter(_)) {
            self.budget.spend(now);
        }
        match decision {
            Decision::DeadLetter(failure) if self.policy.holds => {
                (Decision::Park(failure, NEVER), is_attempt)
            }
            other => (other, is_attempt),
        }
    }
}

/// The pause of an event that was refused. In an outage the breaker sets the pace.
pub(super) fn pause(evidence: Evidence) -> Duration {
    if evidence.is_outage {
        return Duration::ZERO;
    }
    let (first, longest) = PROBE_PAUSE;
    let doubled = first << evidence.times.saturating_sub(1).min(16);
    Duration::from_millis(doubled.min(longest) as u64)
}

/// `now` is rounded down, so one more millisecond keeps the call from being early.
fn after(now: Millis, delay: Duration) -> Millis {
    if delay.is_zero() {
        now
    } else {
        now + millis(delay) + 1
    }
}
