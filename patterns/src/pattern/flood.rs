//! When ordered-redirect parks the queue of a key that has more events than it can take.
//!
//! A key has one call at a time, so its backlog would fill the main app's memory, and all that comes
//! after it in the partition would wait. Parked, it is worked off by the retry app while the main app
//! reads on. A backlog that is spread over many keys keeps the calls busy, and is left where it is.

use crate::Millis;

/// A window that empties by itself within this time is no flood.
const CROWDED_FOR: Millis = 100;

/// What the main app sees of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The window, or the list of finished offsets, is at least half full.
    pub is_filling: bool,
    /// Calls are free, and yet no event is ready for one.
    pub is_starved: bool,
}

/// Watches one partition for a flood.
#[derive(Debug, Default)]
pub struct FloodWatch {
    filling_since: Option<Millis>,
}

impl FloodWatch {
    /// Whether the longest queues are to be parked now.
    pub fn is_flood(&mut self, load: Load, now: Millis) -> bool {
        if !load.is_filling {
            self.filling_since = None;
            return false;
        }
        let is_flood =
            now - *self.filling_since.get_or_insert(now) >= CROWDED_FOR && load.is_starved;
        if is_flood {
            self.filling_since = Some(now);
        }
        is_flood
    }

    /// When that may next be so with no new input.
    pub fn wakes(&self) -> Option<Millis> {
        Some(self.filling_since? + CROWDED_FOR)
    }
}

/// The least length of a queue that is parked, where this many events wait behind this many keys.
pub fn shortest_parked(events: usize, keys: usize) -> usize {
    (events / keys.max(1)).max(2)
}
