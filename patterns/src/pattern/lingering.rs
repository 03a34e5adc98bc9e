//! How a busy key gets back from the retry app to the main app.
//!
//! By the time that one event's tombstone is read, the key's next event would already be on its way
//! to Retry, and so on for ever. So when a key is nearly free, its next event lingers in memory for
//! the last tombstone. This only saves work: parking that event would be just as right.

use super::held_keys::Hold;
use crate::Millis;

/// A key is nearly free when it has at most this many parked events...
const FEW: u32 = 256;
/// ...and its last tombstone is at most this old.
const FLOWING: Millis = 1000;

/// A partition's time for lingering. A lingering event keeps the partition's later results from
/// being committed, so each period of lingering is followed by a longer one with none.
#[derive(Debug, Default)]
pub struct LingerBudget {
    period_ends: Option<Millis>,
    /// The last period ended while an event still lingered, so the next one is longer.
    was_too_short: bool,
}

impl LingerBudget {
    const PERIOD: Millis = 400;
    const LONG_PERIOD: Millis = 1000;
    const REST: Millis = 1200;

    /// Whether the next event of a key that is held so may linger.
    pub fn allows(&mut self, hold: Hold, now: Millis) -> bool {
        if hold.parked > FEW || now - hold.last_tombstone > FLOWING {
            return false;
        }
        if self.period_ends.is_none_or(|end| now >= end + Self::REST) {
            self.period_ends = Some(
                now + if self.was_too_short {
                    Self::LONG_PERIOD
                } else {
                    Self::PERIOD
                },
            );
        }
        self.was_too_short = self.period_ends <= Some(now);
        !self.was_too_short
    }

    /// When lingering events must be parked after all.
    pub fn ends(&self) -> Option<Millis> {
        self.period_ends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_lingers_only_briefly_and_while_tombstones_flow() {
        let mut budget = LingerBudget::default();
        let hold = Hold {
            parked: 1,
            last_tombstone: 20_000,
        };
        assert!(!budget.allows(
            Hold {
                last_tombstone: 0,
                ..hold
            },
            10_000
        ));
        assert!(budget.allows(hold, 20_000));
        assert!(!budget.allows(hold, 20_000 + LingerBudget::PERIOD));
    }
}
