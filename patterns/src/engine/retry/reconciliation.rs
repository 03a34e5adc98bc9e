//! Matches the records of a Retry partition with the markers restored from Redirected.
//!
//! Events finish out of offset order, so an offset can't say which are still parked. The markers
//! can: a record without a live one is finished, and a live one without a record is lost.

use uuid::Uuid;

use crate::key::KeyId;
use crate::{Map, Millis};

/// Calls so far, and the time of the next.
pub(super) type Progress = (u32, Millis);

#[derive(Debug, Default)]
pub(super) struct Reconciliation {
    /// Live markers whose record has not been met, with the keys that they hold.
    unmet: Map<Uuid, Option<KeyId>>,
    /// Kept only for those that have been called, which under a long backlog are few.
    progress: Map<Uuid, Progress>,
}

impl Reconciliation {
    pub fn marker(&mut self, id: Uuid, key: Option<KeyId>, progress: Progress) {
        self.unmet.insert(id, key);
        if progress.0 > 0 {
            self.progress.insert(id, progress);
        }
    }

    /// The event is parked all the same. An earlier version of the marker says most about it, and
    /// failing that its own headers do.
    pub fn unreadable_marker(&mut self, id: Uuid) {
        self.unmet.entry(id).or_default();
    }

    /// Returns the key that the marker held, if it was unmet and held one.
    pub fn tombstone(&mut self, id: Uuid) -> Option<KeyId> {
        self.progress.remove(&id);
        self.unmet.remove(&id).flatten()
    }

    /// The progress of a record's event, if its marker is live. `first` is what its headers say.
    pub fn meet(&mut self, id: Uuid, first: Progress) -> Option<Progress> {
        self.unmet.remove(&id)?;
        // The schedule grows by each event that is met, and can use the memory.
        if self.unmet.len() < self.unmet.capacity() / 4 {
            self.unmet.shrink_to_fit();
        }
        Some(self.progress.remove(&id).unwrap_or(first))
    }

    /// Once every record has been met, those left are lost.
    pub fn close(&mut self) {
        self.progress = Map::default();
        self.unmet.shrink_to_fit();
    }

    pub fn is_unmet(&self, id: Uuid) -> bool {
        self.unmet.contains_key(&id)
    }

    pub fn unmet(&self) -> impl ExactSizeIterator<Item = (Uuid, Option<KeyId>)> {
        self.unmet.iter().map(|(id, key)| (*id, *key))
    }
}
