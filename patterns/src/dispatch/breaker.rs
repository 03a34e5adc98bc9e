//! Whether the handler may be called now.
//!
//! While the handler works, the breaker only counts calls against `--concurrency`. When it looks
//! down, calls slow to single probes. The breaker also tells a handler that is down from an event
//! that only ever gets `unavailable`, which must not block its partition for good.

use crate::Millis;
use crate::key::KeyId;
use crate::outcome::Outcome;

/// This many `failed` in a row, on different keys, look like an outage.
const STREAK: usize = 10;
/// The pause before a probe doubles from the first of these to the second.
const PROBE_PAUSE: (Millis, Millis) = (25, 2000);
/// An event that is `unavailable` for this long while the handler works counts as `failed`.
const BLAME_AFTER: Millis = 10_000;

/// Admits calls, and watches their outcomes.
#[derive(Debug)]
pub struct Breaker {
    concurrency: usize,
    in_flight: usize,
    /// Calls are numbered from 1 as they begin.
    begun: u64,
    /// The highest number of a call that succeeded.
    succeeded: u64,
    failing_keys: Vec<Option<KeyId>>,
    outage: Option<Outage>,
    /// The length of all past outages together.
    downtime: Millis,
}

#[derive(Debug)]
struct Outage {
    since: Millis,
    /// Calls up to this number began before the outage was seen, and say nothing of its end.
    last_call_before: u64,
    pause: Millis,
    next_probe: Millis,
}

/// A call that the breaker let through.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    number: u64,
    /// [`Breaker::succeeded`] when the call began.
    succeeded_before: u64,
}

/// What the breaker remembers of an event that has been `unavailable`.
#[derive(Clone, Copy, Debug)]
pub struct Suspicion {
    last_call_before: u64,
    uptime: Millis,
}

/// Whose fault an `unavailable` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The handler's: nothing has succeeded since the event first had this outcome.
    Handler,
    /// Perhaps the event's: others have succeeded meanwhile.
    Unclear,
    /// The event's: it has gone on so for too long.
    Event,
}

impl Breaker {
    /// A breaker that admits this many calls at a time.
    pub fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            in_flight: 0,
            begun: 0,
            succeeded: 0,
            failing_keys: Vec::new(),
            outage: None,
            downtime: 0,
        }
    }

    /// When the next call may begin, or `None` while one has to end first.
    pub fn opens(&self) -> Option<Millis> {
        (self.in_flight < self.concurrency).then(|| {
            self.outage
                .as_ref()
                .map_or(Millis::MIN, |outage| outage.next_probe)
        })
    }

    /// How many calls are in flight.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether calls have slowed to probes.
    pub fn is_probing(&self) -> bool {
        self.outage.is_some()
    }

    /// Notes that a call begins.
    pub fn begin(&mut self, now: Millis) -> Pass {
        self.in_flight += 1;
        self.begun += 1;
        if let Some(outage) = &mut self.outage {
            // A probe that hangs does not put off the next for longer than this.
            outage.next_probe = now + PROBE_PAUSE.1;
        }
        Pass {
            number: self.begun,
            succeeded_before: self.succeeded,
        }
    }

    /// Notes that a call has ended. For `unavailable`, it says who is to blame.
    pub fn end(
        &mut self,
        pass: Pass,
        key: Option<KeyId>,
        outcome: &Outcome,
        suspicion: &mut Option<Suspicion>,
        now: Millis,
    ) -> Option<Blame> {
        self.in_flight -= 1;
        match outcome {
            Outcome::Unavailable(_) => return Some(self.blame(pass, suspicion, now)),
            Outcome::Failed(_) => {
                let known = key.is_some() && self.failing_keys.contains(&key);
                if !known && self.failing_keys.len() < STREAK {
                    self.failing_keys.push(key);
                }
            }
            Outcome::Ok(_) => {
                self.succeeded = self.succeeded.max(pass.number);
                self.failing_keys.clear();
            }
            Outcome::Retry(_) | Outcome::Reject(_) => self.failing_keys.clear(),
        }
        *suspicion = None;
        if self.failing_keys.len() == STREAK {
            self.slow_down(pass, now);
        } else if let Some(ended) = self.outage.take_if(|o| pass.number > o.last_call_before) {
            self.downtime += now - ended.since;
        }
        None
    }

    fn blame(&mut self, pass: Pass, suspicion: &mut Option<Suspicion>, now: Millis) -> Blame {
        let uptime = self.outage.as_ref().map_or(now, |outage| outage.since) - self.downtime;
        let first = *suspicion.get_or_insert(Suspicion {
            last_call_before: self.begun,
            uptime,
        });
        let others_succeeded = pass.succeeded_before > first.last_call_before;
        if !others_succeeded || self.is_probing() {
            self.slow_down(pass, now);
            Blame::Handler
        } else if uptime - first.uptime < BLAME_AFTER {
            Blame::Unclear
        } else {
            Blame::Event
        }
    }

    fn slow_down(&mut self, pass: Pass, now: Millis) {
        match &mut self.outage {
            None => {
                let last_call_before = self.begun;
                self.outage = Some(Outage {
                    since: now,
                    last_call_before,
                    pause: 0,
                    next_probe: now,
                });
            }
            Some(outage) if pass.number > outage.last_call_before => {
                outage.pause = (outage.pause * 2).clamp(PROBE_PAUSE.0, PROBE_PAUSE.1);
                outage.next_probe = now + outage.pause;
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unavailable(breaker: &mut Breaker, event: &mut Option<Suspicion>, now: Millis) -> Blame {
        let pass = breaker.begin(now);
        breaker
            .end(pass, None, &Outcome::unavailable("down", ""), event, now)
            .unwrap()
    }

    fn answer(breaker: &mut Breaker, key: u8, outcome: Outcome, now: Millis) {
        let pass = breaker.begin(now);
        breaker.end(pass, Some(KeyId::numbered(key)), &outcome, &mut None, now);
    }

    #[test]
    fn an_outage_is_never_the_events_fault_and_probes_stay_two_seconds_apart() {
        let (mut breaker, mut event, mut now) = (Breaker::new(4), None, 0);
        while now < 60_000 {
            assert_eq!(unavailable(&mut breaker, &mut event, now), Blame::Handler);
            assert!(breaker.opens().unwrap() <= now + 2000);
            now = breaker.opens().unwrap();
        }
        answer(&mut breaker, 1, Outcome::done(), now);
        assert!(!breaker.is_probing());
        assert_eq!(
            unavailable(&mut breaker, &mut event, now + 9_999),
            Blame::Unclear
        );
        assert_eq!(
            unavailable(&mut breaker, &mut event, now + 10_000),
            Blame::Event
        );
        assert!(!breaker.is_probing());
    }

    #[test]
    fn a_success_that_began_before_the_outage_does_not_end_it() {
        let mut breaker = Breaker::new(4);
        let early = breaker.begin(0);
        unavailable(&mut breaker, &mut None, 1);
        breaker.end(early, None, &Outcome::done(), &mut None, 2);
        assert!(breaker.is_probing());
    }

    #[test]
    fn ten_failures_slow_calls_down_only_on_different_keys() {
        let mut breaker = Breaker::new(4);
        for key in [0; 20].into_iter().chain(1..9) {
            answer(&mut breaker, key, Outcome::failed("500", ""), 0);
        }
        assert!(!breaker.is_probing());
        answer(&mut breaker, 9, Outcome::failed("500", ""), 0);
        assert!(breaker.is_probing());
        answer(&mut breaker, 9, Outcome::retry("409", ""), 0);
        assert!(!breaker.is_probing());
    }
}
