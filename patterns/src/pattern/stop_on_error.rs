//! **Stop on error:** the first event that fails stops the process.
//!
//! For streams where nothing may be passed over, such as a database's change log. Each partition
//! is handled one event at a time. All before the failed event is committed and nothing after it
//! reaches the handler, so a restart begins at that event.
//!
//! It keeps order and exactly-once, and gives up progress.

use super::{Decision, Order, Rules};

/// This pattern's answers.
pub const RULES: Rules = Rules {
    name: "stop-on-error",
    order: Order::Partition,
    dead_letters: false,
    parks: false,
    holds_keys: false,
    max_attempts: Some(1),
    decide: |_, _| Decision::Halt,
};
