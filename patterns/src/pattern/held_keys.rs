//! The keys of one Source partition that have parked events.

use dashmap::{DashMap, Entry};
use foldhash::fast::FixedState;

use crate::Millis;
use crate::key::KeyId;

/// The held keys of one Source partition. The main app builds this from the Redirected topic.
#[derive(Debug, Default)]
pub struct HeldKeys {
    keys: DashMap<KeyId, Hold, FixedState>,
    /// The size of the map, which is quicker to keep than to ask for.
    count: usize,
    failing: usize,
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
    /// The first of them has failed. Otherwise the key is only busy.
    pub is_failing: bool,
}

impl HeldKeys {
    /// Notes one more parked event of a key. [`KeyId::WHOLE_PARTITION`] holds every key.
    pub fn add(&mut self, key: KeyId) {
        if key == KeyId::WHOLE_PARTITION {
            self.unreadable += 1;
            return;
        }
        let mut hold = self.keys.entry(key).or_default();
        self.count += usize::from(hold.parked == 0);
        hold.parked += 1;
    }

    /// Notes that a key's first parked event has failed.
    pub fn fail(&mut self, key: KeyId) {
        if let Some(mut hold) = self.keys.get_mut(&key) {
            self.failing += usize::from(!hold.is_failing);
            hold.is_failing = true;
        }
    }

    /// Notes that a parked event of a key has finished.
    pub fn remove(&mut self, key: KeyId, now: Millis) {
        let Entry::Occupied(mut entry) = self.keys.entry(key) else {
            self.unreadable -= 1;
            return;
        };
        let Hold {
            parked, is_failing, ..
        } = *entry.get();
        self.failing -= usize::from(is_failing);
        if parked > 1 {
            entry.insert(Hold {
                parked: parked - 1,
                last_tombstone: now,
                is_failing: false,
            });
        } else {
            entry.remove();
            self.count -= 1;
        }
    }

    /// How this key is held, unless it is free.
    pub fn hold(&self, key: KeyId) -> Option<Hold> {
        if self.unreadable > 0 {
            return Some(Hold {
                parked: u32::MAX,
                last_tombstone: 0,
                is_failing: true,
            });
        }
        if self.count == 0 {
            return None;
        }
        self.keys.get(&key).map(|hold| *hold)
    }

    /// How many keys are held.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many of them are only busy.
    pub fn busy(&self) -> usize {
        self.count - self.failing
    }
}
