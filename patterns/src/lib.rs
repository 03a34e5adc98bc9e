//! siding's decisions, free of I/O. Values go in and effects come out; the time and the random
//! seed are arguments, so the same code runs against Kafka and inside a simulation.
//!
//! Start with a pattern: [`stop_on_error`], [`dead_letter`], [`retry_topic`] or
//! [`ordered_redirect`]. Each says what happens to an event that its handler did not accept.
//! The [`engine`] applies one to the partitions that an instance owns, and [`mod@format`] holds
//! what it stores in Kafka.

pub mod dispatch;
pub mod engine;
pub mod event;
pub mod key;
pub mod outcome;
mod output;
pub mod pattern;
pub mod record;
pub mod store;

/// A time in milliseconds since the Unix epoch, or a span in milliseconds.
pub type Millis = i64;

/// A hash map whose order is the same in every run, so that a simulation replays exactly.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// The length of a duration, which saturates far beyond any date of interest.
pub fn millis(duration: std::time::Duration) -> Millis {
    duration.as_millis().min(1 << 53) as Millis
}
