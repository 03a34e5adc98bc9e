//! **Dead letter:** an event that fails is set aside at once, and the stream goes on.
//!
//! For events that are independent of each other, where a second try would not help. The event is
//! written whole to the dead-letter topic, with the reason.
//!
//! It keeps progress and exactly-once, and gives up on the event.

use super::{Attempts, Decision, Order, Rules, Setback};

/// This pattern's answers.
pub const RULES: Rules = Rules {
    name: "dead-letter",
    order: Order::Key,
    dead_letters: true,
    parks: false,
    holds_keys: false,
    max_attempts: Some(1),
    decide,
};

/// Gives up on the event.
pub fn decide(setback: Setback, _: Attempts) -> Decision {
    match setback {
        Setback::Retry | Setback::Reject => Decision::DeadLetter,
        // A handler whose database is down fails like one that meets a poison event.
        Setback::Failed => Decision::DeadLetterWithinBudget,
    }
}
