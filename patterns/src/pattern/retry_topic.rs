//! **Retry topic:** an event that may succeed later is parked in Retry, and the stream goes on.
//!
//! For events that wait on something else, such as an order for an item with no price yet. The
//! retry app calls the handler again after each [backoff](crate::dispatch::backoff) delay, until the event
//! succeeds, is rejected or runs out of attempts. Each parked event has a timer of its own.
//!
//! It keeps progress and exactly-once, and gives up order: later events of the same key overtake
//! the parked one.

use super::{Attempts, Decision, Order, Rules, Setback, dead_letter};

/// This pattern's answers.
pub const RULES: Rules = Rules {
    name: "retry-topic",
    order: Order::Key,
    dead_letters: true,
    parks: true,
    holds_keys: false,
    max_attempts: Some(20),
    decide,
};

/// Parks the event for as long as another call is allowed and could help.
pub fn decide(setback: Setback, attempts: Attempts) -> Decision {
    match (setback, attempts) {
        (Setback::Retry | Setback::Failed, Attempts::Left) => Decision::Park,
        (Setback::Reject, _) | (_, Attempts::RunOut) => dead_letter::decide(setback, attempts),
    }
}
