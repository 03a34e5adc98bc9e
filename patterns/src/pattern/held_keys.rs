//! The keys of one Source partition that have parked events.

use dashmap::{DashMap, Entry};
use foldhash::fast::FixedState;

use crate::Millis;
use crate::key::KeyId;

/// The held keys of one Source partition. The main app builds this from the Redirected topic.
#[derive(Debug, Default)]
pub struct HeldKeys {
    keys: DashMap<KeyId, Hold, FixedState>,
    /// Parked events of all keys together. While it is 0, the map need not be asked.
    parked: usize,
    /// Parked events whose marker could not be read. Any key may be theirs.
    unreadable: usize,
}

/// How a key is held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    /// How many of its events are parked.
    pub parked: u32,
    /// When one of them last finished, or 0.
    pub last_tombstone: Millis,
}

impl HeldKeys {
    /// Notes one more parked event of a key. [`KeyId::WHOLE_PARTITION`] holds every key.
    pub fn add(&mut self, key: KeyId) {
        self.parked += 1;
        if key == KeyId::WHOLE_PARTITION {
            self.unreadable += 1;
        } else {
            self.keys.entry(key).or_default().parked += 1;
        }
    }

    /// Notes that a parked event of a key has finished.
    pub fn remove(&mut self, key: KeyId, now: Millis) {
        self.parked -= 1;
        let Entry::Occupied(mut entry) = self.keys.entry(key) else {
            self.unreadable -= 1;
            return;
        };
        let hold = entry.get_mut();
        hold.parked -= 1;
        hold.last_tombstone = now;
        if hold.parked == 0 {
            entry.remove();
        }
    }

    /// How this key is held, unless it is free.
    pub fn hold(&self, key: KeyId) -> Option<Hold> {
        if self.unreadable > 0 {
            return Some(Hold {
                parked: u32::MAX,
                ..Hold::default()
            });
        }
        if self.parked == 0 {
            return None;
        }
        self.keys.get(&key).map(|hold| *hold)
    }

    /// How many keys are held.
    pub fn count(&self) -> usize {
        self.keys.len()
    }
}
