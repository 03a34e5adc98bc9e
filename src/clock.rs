//! The time, as the engine wants it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use siding_patterns::{Millis, millis};

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Milliseconds since the epoch, rounded down.
pub fn now() -> Millis {
    millis(since_epoch())
}

/// How long it is until a time.
pub fn until(time: Millis) -> Duration {
    Duration::from_millis(time.max(0) as u64).saturating_sub(since_epoch())
}
