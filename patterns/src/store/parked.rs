//! Folds the records of Redirected into the set of events that are parked.
//!
//! Both apps and the operator's commands work that out here. Each keeps its own view of a marker:
//! the main app only the key that it holds, and an operator all of it.

use uuid::Uuid;

use super::Unreadable;
use super::marker::Marker;
use super::redirected::RedirectedRecord;
use crate::Map;

const SHARDS: u8 = 32;

/// The parked events, each with a view `V` of its latest marker.
#[derive(Debug)]
pub struct ParkedSet<V> {
    /// A hash table that grows or shrinks is in memory twice, and holds up its thread meanwhile. So
    /// there are many small ones.
    shards: [Map<Uuid, V>; SHARDS as usize],
    len: usize,
}

/// What a record did to one event of a [`ParkedSet`].
#[derive(Debug)]
pub struct Change<V> {
    /// The event's id.
    pub id: Uuid,
    /// Its view until now, if it was in the set.
    pub before: Option<V>,
    /// Its view from now on, if it is in the set.
    pub after: Option<V>,
}

impl<V> Default for ParkedSet<V> {
    fn default() -> Self {
        Self {
            shards: Default::default(),
            len: 0,
        }
    }
}

impl<V: Clone> ParkedSet<V> {
    /// Takes in a record. `view` says what to keep of a marker, or `None` if its event is of no
    /// interest. Reading a record twice does no harm.
    pub fn apply(
        &mut self,
        record: &RedirectedRecord,
        view: impl FnOnce(Uuid, Result<&Marker, &Unreadable>) -> Option<V>,
    ) -> Option<Change<V>> {
        match record {
            // The event is still parked, and the earlier version says more about it.
            RedirectedRecord::Marker(id, Err(_)) if self.contains(*id) => None,
            RedirectedRecord::Marker(id, marker) => Some(self.set(*id, view(*id, marker.as_ref()))),
            RedirectedRecord::Tombstone(id) => Some(self.set(*id, None)),
            _ => None,
        }
    }

    /// Adds, replaces or removes an event.
    pub fn set(&mut self, id: Uuid, after: Option<V>) -> Change<V> {
        let views = &mut self.shards[shard_of(id)];
        let before = match after.clone() {
            Some(view) => views.insert(id, view),
            None => views.remove(&id),
        };
        if views.capacity() > 64 && views.len() < views.capacity() / 4 {
            views.shrink_to_fit();
        }
        self.len = self.len + usize::from(after.is_some()) - usize::from(before.is_some());
        Change { id, before, after }
    }

    /// The view of an event, if it is parked.
    pub fn get_mut(&mut self, id: Uuid) -> Option<&mut V> {
        self.shards[shard_of(id)].get_mut(&id)
    }

    /// Whether this event is parked.
    pub fn contains(&self, id: Uuid) -> bool {
        self.shards[shard_of(id)].contains_key(&id)
    }

    /// How many events are parked.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Each event, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Uuid, V)> {
        let views = self.shards.iter().flatten();
        views.map(|(id, view)| (*id, view.clone()))
    }
}

/// An id's last byte is random.
fn shard_of(id: Uuid) -> usize {
    usize::from(id.as_bytes()[15] % SHARDS)
}
