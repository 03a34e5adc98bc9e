//! How a busy key gets back from the retry app to the main app.
//!
//! By the time that one event's tombstone is read, the key's next event would already be on its way
//! to Retry, and so on for ever. So when a key is nearly free, its next event lingers in memory for
//! the last tombstone. This only saves work: parking that event would be just as right.

use super::held_keys::Hold;
use crate::Millis;

/// A key is nearly free when it has at most this many parked events...
const FEW: u32 = 256;
/// ...and its last tombstone is less than this old.
const FLOWING: Millis = 1000;

/// Until when the next event of a key that is held so may linger, if it may now.
pub fn until(hold: Hold, now: Millis) -> Option<Millis> {
    let until = hold.last_tombstone + FLOWING;
    (hold.parked <= FEW && !hold.is_failing && now < until).then_some(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_lingers_only_while_the_last_few_tombstones_flow() {
        let hold = Hold {
            parked: 1,
            last_tombstone: 20_000,
            is_failing: false,
        };
        assert_eq!(until(hold, 20_500), Some(21_000));
        assert_eq!(until(hold, 21_000), None);
        assert_eq!(
            until(
                Hold {
                    parked: FEW + 1,
                    ..hold
                },
                20_500
            ),
            None
        );
        assert_eq!(
            until(
                Hold {
                    is_failing: true,
                    ..hold
                },
                20_500
            ),
            None
        );
    }
}
