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
//! - **The retry app keeps one queue per key,** and only its head has a timer.
//!
//! A key that only has too many events goes the same way: see [`flood`](super::flood).
//!
//! A new owner of the partition rebuilds the held keys from Redirected before its first call.

use super::held_keys::{HeldKeys, Hold};
use super::{Rules, retry_topic};
use crate::key::{KeyId, Order};

/// This pattern's answers. An event is parked and given up on as under [`retry_topic`], but by
/// default it never runs out of attempts, since the key's later events may depend on it.
pub const RULES: Rules = Rules {
    name: "ordered-redirect",
    order: Order::HeldKey,
    dead_letters: true,
    parks: true,
    max_attempts: None,
    decide: retry_topic::decide,
};

/// What the main app does with an event whose turn has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Its key is free: call the handler.
    Call,
    /// Its key is held: park it behind the others, with no call.
    Redirect(Hold),
}

/// Decides on a new event with this key.
pub fn admit(key: KeyId, held: &HeldKeys) -> Admission {
    match held.hold(key) {
        None => Admission::Call,
        Some(hold) => Admission::Redirect(hold),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_held_until_its_last_tombstone_and_no_other_is() {
        let [a, b] = [1u8, 2].map(KeyId::numbered);
        let mut held = HeldKeys::default();

        held.add(a);
        held.add(a);
        assert_ne!(admit(a, &held), Admission::Call);
        assert_eq!(admit(b, &held), Admission::Call);

        held.remove(a, 20_000);
        assert_ne!(admit(a, &held), Admission::Call);
        held.remove(a, 20_500);
        assert_eq!(admit(a, &held), Admission::Call);
    }
}
