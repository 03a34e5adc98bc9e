//! Folds the records of Redirected into the set of events that are parked.
//!
//! Both apps and the operator's commands work that out here. Each keeps its own view of a marker:
//! the main app only the key that it holds, and an operator all of it.

use uuid::Uuid;

use super::Unreadable;
use super::marker::Marker;
use super::redirected::RedirectedRecord;
use crate::Map;

/// The parked events, each with a view `V` of its latest marker.
#[derive(Debug)]
pub struct ParkedSet<V> {
    views: Map<Uuid, V>,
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
            views: Map::default(),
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
            RedirectedRecord::Marker(id, Err(_)) if self.views.contains_key(id) => None,
            RedirectedRecord::Marker(id, marker) => Some(self.set(*id, view(*id, marker.as_ref()))),
            RedirectedRecord::Tombstone(id) => Some(self.set(*id, None)),
            _ => None,
        }
    }

    /// Adds, replaces or removes an event.
    pub fn set(&mut self, id: Uuid, after: Option<V>) -> Change<V> {
        let before = match after.clone() {
            Some(view) => self.views.insert(id, view),
            None => self.views.remove(&id),
        };
        if self.views.capacity() > 1024 && self.views.len() < self.views.capacity() / 4 {
            self.views.shrink_to_fit();
        }
        Change { id, before, after }
    }

    /// The view of an event, if it is parked.
    pub fn get_mut(&mut self, id: Uuid) -> Option<&mut V> {
        self.views.get_mut(&id)
    }

    /// Whether this event is parked.
    pub fn contains(&self, id: Uuid) -> bool {
        self.views.contains_key(&id)
    }

    /// How many events are parked.
    pub fn len(&self) -> usize {
        self.views.len()
    }

    /// Whether none is.
    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    /// Each event, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Uuid, V)> {
        self.views.iter().map(|(id, view)| (*id, view.clone()))
    }
}
