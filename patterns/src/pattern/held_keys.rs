//! The main app's view of the Redirected topic: which events of one Source partition are parked,
//! and which keys they hold.

use dashmap::{DashMap, Entry};
use foldhash::fast::FixedState;
use uuid::Uuid;

use crate::key::KeyId;
use crate::{Map, Millis};

/// The held keys of one Source partition.
///
/// A tombstone carries only an id, so ids are kept in one set that points at their keys, and each
/// key counts its own. Being a set, it takes no harm from a marker that is read twice.
#[derive(Debug, Default)]
pub struct HeldKeys {
    keys: DashMap<KeyId, Hold, FixedState>,
    ids: Map<Uuid, Option<KeyId>>,
    /// Markers whose key could not be read. Any key may be theirs.
    unreadable: Map<Uuid, ()>,
}

/// How a key is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// How many of its events are parked.
    pub parked: u32,
    /// When one of them last finished, or 0.
    pub last_tombstone: Millis,
}

impl HeldKeys {
    /// Notes a parked event, and the key that it holds if it holds one.
    pub fn insert(&mut self, id: Uuid, key: Option<KeyId>) {
        self.unreadable.remove(&id);
        if let std::collections::hash_map::Entry::Vacant(vacant) = self.ids.entry(id) {
            vacant.insert(key);
            if let Some(key) = key {
                self.keys.entry(key).or_insert(Hold { parked: 0, last_tombstone: 0 }).parked += 1;
            }
        }
    }

    /// Notes a damaged marker. Unless an earlier version named its key, every key is held until
    /// its tombstone: the retry app knows the true key from the event itself, and keeps the order.
    pub fn insert_unreadable(&mut self, id: Uuid) {
        if !self.ids.contains_key(&id) {
            self.unreadable.insert(id, ());
        }
    }

    /// Notes that a marker which could not be read belongs to another partition.
    pub fn forget_unreadable(&mut self, id: Uuid) {
        self.unreadable.remove(&id);
    }

    /// Notes a tombstone, and returns the key that it frees.
    pub fn remove(&mut self, id: Uuid, now: Millis) -> Option<KeyId> {
        self.unreadable.remove(&id);
        let key = self.ids.remove(&id)?;
        if self.ids.is_empty() {
            self.ids.shrink_to(1024);
        }
        let Entry::Occupied(mut entry) = self.keys.entry(key?) else { return None };
        *entry.get_mut() = Hold { parked: entry.get().parked - 1, last_tombstone: now };
        (entry.get().parked == 0).then(|| entry.remove_entry().0)
    }

    /// How this key is held, unless it is free.
    pub fn hold(&self, key: KeyId) -> Option<Hold> {
        if !self.unreadable.is_empty() {
            return Some(Hold { parked: u32::MAX, last_tombstone: 0 });
        }
        if self.ids.is_empty() {
            return None;
        }
        self.keys.get(&key).map(|hold| *hold)
    }

    /// How many events are parked.
    pub fn parked(&self) -> usize {
        self.ids.len() + self.unreadable.len()
    }

    /// How many keys are held.
    pub fn held(&self) -> usize {
        self.keys.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::KeyHasher;

    #[test]
    fn a_marker_read_twice_needs_one_tombstone() {
        let (key, id) = (KeyHasher::new(1).key("t", 0, b""), Uuid::from_u128(1));
        let mut held = HeldKeys::default();
        held.insert(id, Some(key));
        held.insert(id, Some(key));
        assert_eq!((held.parked(), held.held()), (1, 1));
        assert_eq!(held.remove(id, 5), Some(key));
        assert_eq!(held.remove(id, 5), None);
        assert_eq!(held.hold(key), None);
    }

    #[test]
    fn an_unreadable_marker_holds_every_key_until_its_tombstone() {
        let (key, id) = (KeyHasher::new(1).key("t", 0, b"any"), Uuid::from_u128(1));
        let mut held = HeldKeys::default();
        held.insert_unreadable(id);
        assert!(held.hold(key).is_some());
        held.remove(id, 5);
        assert_eq!(held.hold(key), None);
    }
}
