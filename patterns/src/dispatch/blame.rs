//! Whose fault it is when a call is refused or times out.
//!
//! It is the event's own only when it recurs there while other calls mostly succeed. Without that
//! rule, such an event would either hold its key for good, or an outage would make dead letters.

use crate::Millis;

/// An event is blamed for refusals once they have gone on for this long, outages aside.
const BLAME_AFTER: Millis = 10_000;
/// A call that times out has been overtaken if this many later events succeeded meanwhile.
const OVERTAKEN_BY: u64 = 8;

/// Running counts of all events, which in batches are many to a call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub successes: u64,
    /// Events that have been refused or have timed out, each counted once.
    pub suspects: u64,
}

impl Tally {
    /// The tally that only calls which begin from now on can get past, where this many events are in flight.
    pub fn baseline(self, in_flight: usize) -> Self {
        Self {
            successes: self.successes + in_flight as u64,
            ..self
        }
    }
}

/// What is remembered of an event that has been refused or has timed out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Suspicion {
    /// How often in a row.
    pub times: u32,
    /// It was called again after others had mostly succeeded, and fared no better.
    pub is_singled_out: bool,
    baseline: Tally,
    uptime: Millis,
}

impl Suspicion {
    /// The first time. `at_begin` is the baseline from when a call that timed out began.
    pub fn new(
        tally: &mut Tally,
        in_flight: usize,
        at_begin: Option<Tally>,
        uptime: Millis,
    ) -> Self {
        let overtaken = at_begin.filter(|begin| tally.successes >= begin.successes + OVERTAKEN_BY);
        let mut baseline = overtaken.unwrap_or(tally.baseline(in_flight));
        // The event itself is not one of the others.
        tally.suspects += 1;
        baseline.suspects += 1;
        Self {
            times: 1,
            is_singled_out: false,
            baseline,
            uptime,
        }
    }

    /// It has happened again.
    pub fn recurred(self, tally: Tally) -> Self {
        Self {
            times: self.times.saturating_add(1),
            is_singled_out: self.others_succeed(tally),
            ..self
        }
    }

    /// Whether other calls have mostly succeeded since.
    pub fn others_succeed(&self, tally: Tally) -> bool {
        let successes = tally.successes.saturating_sub(self.baseline.successes);
        successes > tally.suspects - self.baseline.suspects
    }

    /// Whether the event is to blame.
    pub fn is_proven(&self, tally: Tally, has_timed_out: bool, uptime: Millis) -> bool {
        let recurs = if has_timed_out {
            self.times >= 2
        } else {
            self.times >= 3 && uptime - self.uptime >= BLAME_AFTER
        };
        recurs && self.others_succeed(tally)
    }
}
