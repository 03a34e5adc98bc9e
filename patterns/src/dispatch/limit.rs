//! The limit on calls in flight. It falls when the handler sheds calls, and successes raise it again
//! up to `--concurrency`.

use crate::Millis;

/// On a quiet stream, time raises the limit too. It doubles this often after an outage...
const DOUBLE_EVERY: Millis = 1000;
/// ...and grows by one this often after overload.
const GROW_EVERY: Millis = 30_000;

/// The limit passes the level at which calls were last shed only after this many successes. Each
/// such try may cost three more calls.
const SUCCESSES_BEFORE_A_TRY: usize = 100;

#[derive(Debug)]
pub(super) struct Limit {
    most: usize,
    current: usize,
    /// How many calls the handler held when it last shed. It is 0 if the handler was simply down.
    capacity: usize,
    /// Successes since the limit last changed.
    successes: usize,
    /// When a call was last shed, or time last raised the limit.
    reviewed_at: Millis,
}

impl Limit {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            current: most,
            capacity: 0,
            successes: 0,
            reviewed_at: 0,
        }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn most(&self) -> usize {
        self.most
    }

    /// Notes that a call was shed while the handler held this many others. The limit is halved, but
    /// not below what the handler evidently takes.
    pub fn shed(&mut self, held: usize, now: Millis) {
        self.reviewed_at = now;
        self.current = held.max(self.current / 2).clamp(1, self.current);
        self.capacity = held;
        self.successes = 0;
    }

    /// Whether a call beside this many others is more than the handler has lately taken.
    pub fn is_over_capacity(&self, others: usize) -> bool {
        self.current < self.most && (1..=others).contains(&self.capacity)
    }

    pub fn tick(&mut self, now: Millis) {
        let (period, step) = if self.capacity == 0 {
            (DOUBLE_EVERY, self.current)
        } else {
            (GROW_EVERY, 1)
        };
        if self.current < self.most && now >= self.reviewed_at + period {
            self.current = self.current.saturating_add(step).min(self.most);
            self.reviewed_at = now;
        }
    }

    /// Notes a success beside this many other calls.
    pub fn succeeded(&mut self, others: usize) {
        if self.current == self.most {
            return;
        }
        let needed = match self.capacity {
            0 => 1,
            capacity if capacity == self.current => SUCCESSES_BEFORE_A_TRY.max(self.current),
            _ => self.current,
        };
        self.successes += 1;
        if self.successes >= needed {
            self.current += 1;
            self.successes = 0;
        }
        // Calls that hang must not use up the whole limit.
        self.current = self.current.max(others + 1).min(self.most);
    }
}
