//! When the next transaction may begin.
//!
//! A transaction costs the broker about the same whatever it holds. So a quiet app commits at once,
//! for latency, and a busy one lets work gather, for throughput.

use crate::Millis;

/// Each this many events in a transaction put the next one off by a millisecond...
const EVENTS_PER_MILLISECOND: usize = 4;
/// ...up to this long. An offset with no work to go with it always waits so.
const LONGEST: Millis = 100;
/// A refused transaction waits this long, unless a new generation begins first.
const AFTER_REFUSAL: Millis = 1000;

#[derive(Debug, Default)]
pub(super) struct Pace {
    began: Millis,
    events: usize,
    refused: Option<Millis>,
    /// Refusals in a row within this generation.
    refusals: u32,
}

impl Pace {
    pub fn due(&self, urgent: bool, has_work: bool) -> Millis {
        match (self.refused, urgent, has_work) {
            (Some(at), ..) => at + AFTER_REFUSAL,
            (None, true, _) => self.began,
            (None, false, true) => {
                self.began + LONGEST.min((self.events / EVENTS_PER_MILLISECOND) as Millis)
            }
            (None, false, false) => self.began + LONGEST,
        }
    }

    pub fn began(&mut self, events: usize, now: Millis) {
        *self = Self {
            began: now,
            events,
            refused: None,
            ..*self
        };
    }

    /// How long ago the last transaction began.
    pub fn elapsed(&self, now: Millis) -> Millis {
        now - self.began
    }

    pub fn refused(&mut self, now: Millis) {
        self.refused = Some(now);
        self.refusals += 1;
    }

    /// Whether the group has refused so often that waiting for a commit is of no use.
    pub fn is_shut_out(&self) -> bool {
        self.refusals >= 3
    }

    /// Notes a commit, or a new generation.
    pub fn renewed(&mut self) {
        self.refused = None;
        self.refusals = 0;
    }
}
