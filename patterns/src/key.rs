//! Keys as the engine compares them.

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
    /// The key that all of a partition's events share when it is handled in order as a whole.
    pub const WHOLE_PARTITION: Self = Self(NonZeroU64::MIN);
}

/// Makes [`KeyId`]s.
#[derive(Debug)]
pub struct KeyHasher(FixedState);

impl KeyHasher {
    /// Digests from hashers with different seeds are unrelated.
    pub fn new(seed: u64) -> Self {
        Self(FixedState::with_seed(seed))
    }

    /// The id of a key.
    pub fn key(&self, topic: &str, partition: i32, key: &[u8]) -> KeyId {
        self.digest((topic, partition, key))
    }

    /// A key of its own for a parked event that waits for no other.
    pub fn alone(&self, id: Uuid) -> KeyId {
        self.digest(id)
    }

    fn digest(&self, value: impl std::hash::Hash) -> KeyId {
        KeyId(NonZeroU64::new(self.0.hash_one(value)).unwrap_or(NonZeroU64::MAX))
    }
}
