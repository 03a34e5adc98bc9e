//! Says in the log what becomes of events. It names them, and never quotes them or a reason.

use tracing::{debug, info, warn};

use crate::Millis;
use crate::event::Event;
use crate::outcome::Failure;
use crate::pattern::Decision;

/// Trouble with the handler is named at most this often.
const WARN_EVERY: Millis = 5000;

/// Remembers when it last warned.
#[derive(Debug, Default)]
pub struct DecisionLog {
    warned_at: Option<Millis>,
}

impl DecisionLog {
    /// `is_probing` says that calls have slowed to probes.
    pub fn write(&mut self, event: &Event, decision: &Decision, is_probing: bool, now: Millis) {
        let attempt = event.attempt;
        match decision {
            Decision::Deliver(_)
                if !is_probing
                    && self
                        .warned_at
                        .take_if(|at| now - *at >= WARN_EVERY)
                        .is_some() =>
            {
                info!("the handler succeeds again");
            }
            Decision::Deliver(_) | Decision::Halt(_) => {}
            Decision::Wait(failure, _) => self.warn(event, "waits for the handler", failure, now),
            Decision::Park(failure, crate::NEVER) => {
                warn!(
                    code = failure.code(),
                    attempt, "{event} holds its key until an operator retries, mends or skips it"
                );
            }
            Decision::Park(failure, _) if is_probing => self.warn(
                event,
                "is parked, and calls are slowed because they all fail",
                failure,
                now,
            ),
            Decision::Park(failure, _) if attempt <= 1 => {
                info!(code = failure.code(), "{event} is parked")
            }
            Decision::Park(failure, _) => {
                debug!(code = failure.code(), attempt, "{event} stays parked")
            }
            Decision::DeadLetter(failure) => {
                warn!(code = failure.code(), attempt, "{event} is a dead letter")
            }
        }
    }

    pub fn batch_failed(&mut self, first: &Event, size: usize, failure: &Failure, now: Millis) {
        self.warn(
            first,
            &format!("is in a batch of {size} that failed as a whole"),
            failure,
            now,
        );
    }

    fn warn(&mut self, event: &Event, what: &str, failure: &Failure, now: Millis) {
        if self.warned_at.is_none_or(|at| now - at >= WARN_EVERY) {
            self.warned_at = Some(now);
            warn!(
                code = failure.code(),
                cause = failure.hint(),
                "{event} {what}"
            );
        }
    }
}
