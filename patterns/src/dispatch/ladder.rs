//! The fixed delays of a RabbitMQ backoff ladder.
//!
//! A queue has one TTL, so each step of the backoff is several queues, spread over the range that
//! the jitter allows. A wait is rounded up to the next of them, so no retry is early.
//!
//! ```
//! use siding_patterns::dispatch::ladder::Ladder;
//!
//! let ladder = Ladder::new(&"3s".parse().unwrap(), "0.5".parse().unwrap());
//! assert_eq!(ladder.rungs(), [1, 2000, 2500, 3000, 3500, 4000, 4500]);
//! assert_eq!([2, 2000, 2001, 60_000].map(|wait| ladder.rung_for(wait)), [2000, 2000, 2500, 4500]);
//! ```

use super::backoff::{Backoff, Jitter};
use crate::{Millis, millis};

const RUNGS_PER_STEP: u32 = 6;

/// The delays that there are queues for.
#[derive(Clone, Debug)]
pub struct Ladder {
    rungs: Vec<Millis>,
}

impl Ladder {
    /// The ladder for a schedule.
    pub fn new(backoff: &Backoff, jitter: Jitter) -> Self {
        let draws = (1..=RUNGS_PER_STEP).map(|rung| f64::from(rung) / f64::from(RUNGS_PER_STEP));
        let spread = |step| {
            draws
                .clone()
                .map(move |draw| millis(jitter.apply(step, draw)).max(1))
        };
        let mut rungs: Vec<_> = backoff.steps().iter().copied().flat_map(spread).collect();
        // For a message that only has to become a new one.
        rungs.push(1);
        rungs.sort_unstable();
        rungs.dedup();
        Self { rungs }
    }

    /// Shortest first.
    pub fn rungs(&self) -> &[Millis] {
        &self.rungs
    }

    /// The shortest rung that covers a wait. If none does it is the longest, and the message has to
    /// wait again when it comes back.
    pub fn rung_for(&self, wait: Millis) -> Millis {
        self.rungs[self
            .rungs
            .partition_point(|rung| *rung < wait)
            .min(self.rungs.len() - 1)]
    }
}
