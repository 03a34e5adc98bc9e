//! **Ordered redirect:** a parked event takes its key's later events with it, and all other keys
//! go on.
//!
//! For events whose order matters, such as the sales and restocks of an item. It keeps order,
//! progress and exactly-once. Say that Source has A1, B1, A2, A3, and A1 fails for a while:
//!
//! | step | who | does | Retry | Redirected | A is |
//! |---|---|---|---|---|---|
//! | 1 | main app | calls A1, which fails, and parks it with the new id `x` | A1 | marker `x` | held |
//! | 2 | main app | calls B1, which goes to Target | | | held |
//! | 3 | main app | parks A2 with the id `y`, **with no call** | A2 | marker `y` | held |
//! | 4 | retry app | calls A1 after each delay, until it goes to Target | | tombstone `x` | held |
//! | 5 | retry app | calls A2 at once, which goes to Target | | tombstone `y` | held |
//! | 6 | main app | reads both tombstones, so it calls A3 itself | | | free |
//!
//! Four things make this safe:
//!
//! - **Each row is atomic.** An event's record in Retry, its marker and the Source offset commit
//!   in one transaction. So do its output and its tombstone.
//! - **A key is held from the decision,** before anything is written, and is free only once the
//!   last tombstone has been read back. See [`HeldKeys`].
//! - **Markers are keyed by id.** Were they keyed by A, the tombstone of step 4 would free A while
//!   A2 still waited.
//! - **The retry app keeps one queue per key,** and only its head has a timer. See
//!   [`Schedule`](crate::engine::retry::schedule::Schedule).
//!
//! A new owner of the partition rebuilds the held keys from Redirected before its first call.

use super::held_keys::HeldKeys;
use super::{Order, Rules, retry_topic};
use crate::Millis;
use crate::key::KeyId;

/// This pattern's answers. An event is parked and given up on as under [`retry_topic`], but by
/// default it never runs out of attempts, since the key's later events may depend on it.
pub const RULES: Rules = Rules {
    name: "ordered-redirect",
    order: Order::Key,
    dead_letters: true,
    parks: true,
    holds_keys: true,
    max_attempts: None,
    decide: retry_topic::decide,
};

/// What the main app does with an event whose turn has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Its key is free: call the handler.
    Call,
    /// Its key is held: park it behind the others.
    Park,
    /// Its key is nearly free: keep it in memory, and ask again at the last tombstone or when the
    /// [`LingerBudget`] ends.
    Linger,
}

/// A key is nearly free when it has at most this many parked events...
const FEW: u32 = 256;
/// ...and its last tombstone is at most this old.
const FLOWING: Millis = 1000;

/// Decides on a new event with this key.
///
/// Without lingering, a busy key would never come back: by the time one event's tombstone is read,
/// the next is already on its way to Retry.
pub fn admit(key: KeyId, held: &HeldKeys, linger_budget: &mut LingerBudget, now: Millis) -> Admission {
    match held.hold(key) {
        None => Admission::Call,
        Some(hold) if hold.parked <= FEW && now - hold.last_tombstone <= FLOWING => {
            if linger_budget.spend(now) {
                Admission::Linger
            } else {
                Admission::Park
            }
        }
        Some(_) => Admission::Park,
    }
}

/// A partition's time budget for lingering. A lingering event keeps the partition's later results
/// from being committed, so each short spell is followed by a longer rest.
#[derive(Debug, Default)]
pub struct LingerBudget {
    spell_ends: Option<Millis>,
    /// The last spell ran out on a lingering event, so on this cluster it was too short.
    ran_out: bool,
}

impl LingerBudget {
    const SPELL: Millis = 400;
    const LONG_SPELL: Millis = 1000;
    const REST: Millis = 1200;

    /// When lingering events must be parked after all.
    pub fn ends(&self) -> Option<Millis> {
        self.spell_ends
    }

    fn spend(&mut self, now: Millis) -> bool {
        if self.spell_ends.is_none_or(|end| now >= end + Self::REST) {
            self.spell_ends = Some(now + if self.ran_out { Self::LONG_SPELL } else { Self::SPELL });
        }
        self.ran_out = self.spell_ends <= Some(now);
        !self.ran_out
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::key::KeyHasher;

    #[test]
    fn a_key_is_held_until_its_last_tombstone_and_lingers_only_briefly() {
        let [a, b] = [b"A", b"B"].map(|key| KeyHasher::new(1).key("orders", 0, key));
        let [x, y] = [1, 2].map(Uuid::from_u128);
        let (mut held, mut linger_budget) = (HeldKeys::default(), LingerBudget::default());
        let mut ask = |key, held: &HeldKeys, now| admit(key, held, &mut linger_budget, now);

        held.insert(x, Some(a));
        held.insert(y, Some(a));
        assert_eq!(ask(a, &held, 10_000), Admission::Park);
        assert_eq!(ask(b, &held, 10_000), Admission::Call);

        held.remove(x, 20_000);
        assert_eq!(ask(a, &held, 20_000), Admission::Linger);
        assert_eq!(ask(a, &held, 20_000 + LingerBudget::SPELL), Admission::Park);

        held.remove(y, 20_500);
        assert_eq!(ask(a, &held, 20_500), Admission::Call);
    }
}
