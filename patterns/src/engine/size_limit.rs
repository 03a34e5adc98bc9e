//! How large the next transaction may be.
//!
//! Under a producer quota the broker holds back its answers, and a transaction that outlasts its
//! timeout is aborted however often it is tried. So transactions start small, grow while they are
//! quick, and shrink when they are not.

use crate::Millis;

const FIRST: usize = 256 << 10;
const LEAST: usize = 8 << 10;
/// A full transaction that takes less than this lets the next be larger.
const QUICK: Millis = 1000;
/// One that takes longer than this makes the next smaller. The timeout is 10 s.
const SLOW: Millis = 2500;

/// A limit on the bytes in a transaction.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimit {
    bytes: usize,
    most: usize,
}

impl SizeLimit {
    /// A limit that never grows past `most`.
    pub fn new(most: usize) -> Self {
        Self {
            bytes: FIRST.min(most),
            most,
        }
    }

    /// The limit. A transaction may go past it by its last event.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// Notes that a transaction of this size was committed, and how long it took.
    pub fn committed(&mut self, bytes: usize, took: Millis) {
        if took > SLOW {
            self.set(
                self.bytes
                    .min(bytes * QUICK as usize / took as usize)
                    .max(self.bytes / 4),
            );
        } else if took < QUICK && bytes >= self.bytes / 2 {
            // A quota lets some seconds' worth through before it acts. Faster growth would by then
            // have reached a size that times out.
            self.set(self.bytes + self.bytes / 4);
        }
    }

    /// Notes that a transaction failed, perhaps by its timeout.
    pub fn failed(&mut self) {
        self.set(FIRST.min(self.bytes / 4));
    }

    fn set(&mut self, bytes: usize) {
        self.bytes = bytes.max(LEAST).min(self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Commits full transactions at `rate` bytes a millisecond, and gives the longest of the last ten.
    fn settle(limit: &mut SizeLimit, rate: usize) -> Millis {
        let mut times = Vec::new();
        for _ in 0..60 {
            let took = (limit.bytes() / rate) as Millis;
            if took > 10_000 {
                limit.failed();
            } else {
                limit.committed(limit.bytes(), took);
            }
            times.push(took);
        }
        times[50..].iter().copied().max().unwrap()
    }

    #[test]
    fn transactions_follow_a_quota_down_and_up_again() {
        let mut limit = SizeLimit::new(12 << 20);
        for rate in [1_000_000, 200, 10, 2000] {
            assert!(
                settle(&mut limit, rate) <= SLOW,
                "{rate} bytes a millisecond"
            );
        }
        settle(&mut limit, 1_000_000);
        assert_eq!(limit.bytes(), 12 << 20);
    }
}
