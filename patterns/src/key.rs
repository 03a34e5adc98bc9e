//! An event's order key, which says with which other events it is handled one after another.

use std::hash::BuildHasher;
use std::num::NonZeroU64;

use foldhash::quality::FixedState;
use uuid::Uuid;

/// A digest of a Source topic, a partition and a key's bytes.
///
/// It makes a held key cost the same memory however long the key is. Two keys that shared a digest
/// would be handled as one: still once and in order, but one would wait for the other. With a
/// million keys held, that befalls one new key in 10^13. Digests are seeded anew by each process,
/// and never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(NonZeroU64);

impl KeyId {
    /// The key that all of a partition's events share.
    pub const WHOLE_PARTITION: Self = Self(NonZeroU64::MIN);

    /// A key that stands for nothing but this number.
    pub(crate) fn numbered(number: impl Into<u64>) -> Self {
        Self(NonZeroU64::MIN.saturating_add(1 + number.into()))
    }
}

/// Which events are handled one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// All of a partition's.
    Partition,
    /// Those with the same key. A parked one is overtaken.
    Key,
    /// Those with the same key. A parked one holds its key, so that the later ones wait.
    HeldKey,
    /// None: `--order-by none`.
    Unordered,
}

/// An event, or its marker.
pub trait Keyed {
    /// Its Source topic and partition, and the bytes that it is ordered by.
    fn key_parts(&self) -> (&str, i32, Option<&[u8]>);
}

/// Gives events their order keys.
#[derive(Debug)]
pub struct OrderKeys {
    order: Order,
    hasher: FixedState,
}

impl OrderKeys {
    /// Digests under different seeds are unrelated.
    pub fn new(order: Order, seed: u64) -> Self {
        Self {
            order,
            hasher: FixedState::with_seed(seed),
        }
    }

    /// The order key. An event with a null key has none, and waits for no other.
    pub fn of(&self, event: &impl Keyed) -> Option<KeyId> {
        match self.order {
            Order::Partition => return Some(KeyId::WHOLE_PARTITION),
            Order::Unordered => return None,
            Order::Key | Order::HeldKey => {}
        }
        let (topic, partition, key) = event.key_parts();
        Some(self.digest((topic, partition, key?)))
    }

    /// The key that an event holds while it is parked, if it holds one.
    pub fn held_by(&self, event: &impl Keyed) -> Option<KeyId> {
        if self.order == Order::HeldKey {
            self.of(event)
        } else {
            None
        }
    }

    /// The queue that a parked event waits in: its key's, or else one of its own.
    pub fn queue(&self, id: Uuid, event: &impl Keyed) -> KeyId {
        self.held_by(event).unwrap_or_else(|| self.digest(id))
    }

    fn digest(&self, value: impl std::hash::Hash) -> KeyId {
        KeyId(NonZeroU64::new(self.hasher.hash_one(value)).unwrap_or(NonZeroU64::MAX))
    }
}
