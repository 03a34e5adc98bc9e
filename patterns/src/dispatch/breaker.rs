//! The circuit breaker. When nothing succeeds it opens, and calls slow to single probes.

use std::time::Duration;

use crate::key::KeyId;
use crate::outcome::{FailureKind, Outcome};
use crate::{Millis, millis};

/// This many different keys in a row that fail or are refused look like an outage.
pub(super) const MANY_KEYS: usize = 10;
/// So do this many that are refused, once nothing has succeeded for [`QUIET`]. Fewer may well be
/// throttled or poisoned by themselves.
pub(super) const FEW_KEYS: usize = 3;
const QUIET: Millis = 1000;
/// The pause before a probe doubles from the first of these to the second.
pub(super) const PROBE_PAUSE: (Millis, Millis) = (25, 2000);
/// A `Retry-After` binds all calls for this long at first, and twice as long after each probe that
/// is refused. So a few throttled keys can't stop the others for an hour.
const FIRST_BINDING: Millis = 5000;

#[derive(Debug)]
pub(super) struct Breaker {
    /// The different keys that have failed or been refused since the handler last answered.
    keys: Vec<KeyId>,
    /// The last call was refused, with this `Retry-After`.
    refusal: Option<Duration>,
    succeeded_at: Millis,
    /// Rejections by a bare status since the last success, and how many are too many.
    rejects: u32,
    max_rejects: Option<u32>,
    outage: Option<Outage>,
    /// The length of all past outages together.
    downtime: Millis,
}

#[derive(Debug)]
struct Outage {
    since: Millis,
    pause: Millis,
    binding: Millis,
    next_probe: Millis,
}

/// What the breaker is told of a call that has ended.
pub(super) struct Ended<'a> {
    pub outcome: &'a Outcome,
    pub key: KeyId,
    pub was_probe: bool,
    pub others_in_flight: usize,
}

impl Breaker {
    pub fn new(max_rejects: Option<u32>) -> Self {
        Self {
            keys: Vec::new(),
            refusal: None,
            succeeded_at: 0,
            rejects: 0,
            max_rejects,
            outage: None,
            downtime: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.outage.is_some()
    }

    /// When the next probe may begin, while it is open.
    pub fn next_probe(&self) -> Option<Millis> {
        Some(self.outage.as_ref()?.next_probe)
    }

    /// When it will open, unless a call succeeds first.
    pub fn opens_at(&self) -> Option<Millis> {
        let is_refused = self.refusal.is_some() && self.keys.len() >= FEW_KEYS;
        (is_refused && !self.is_open()).then_some(self.succeeded_at + QUIET)
    }

    pub fn failing_keys(&self) -> usize {
        self.keys.len()
    }

    /// Whether `--max-rejects` is reached.
    pub fn has_too_many_rejects(&self) -> bool {
        self.max_rejects.is_some_and(|most| self.rejects >= most)
    }

    /// A clock that stands still during outages.
    pub fn uptime(&self, now: Millis) -> Millis {
        self.outage.as_ref().map_or(now, |outage| outage.since) - self.downtime
    }

    pub fn tick(&mut self, now: Millis) {
        if self.opens_at().is_some_and(|time| time <= now) {
            self.open(now);
        }
    }

    pub fn begin(&mut self, now: Millis) {
        if let Some(outage) = &mut self.outage {
            // A probe that hangs does not put off the next for longer than this.
            outage.next_probe = now + PROBE_PAUSE.1;
        }
    }

    pub fn end(&mut self, call: &Ended<'_>, now: Millis) {
        self.refusal = None;
        match call.outcome {
            Outcome::Ok(_) => {
                self.succeeded_at = now;
                self.rejects = 0;
                self.keys.clear();
            }
            Outcome::Retry(failure) | Outcome::Reject(failure) => {
                self.rejects = self
                    .rejects
                    .saturating_add((failure.kind() == FailureKind::BareStatus).into());
                self.keys.clear();
            }
            Outcome::Failed(_) => self.count(call.key),
            Outcome::Unavailable(failure) => {
                self.refusal = Some(failure.least_delay());
                self.count(call.key);
            }
        }

        // Refusals beside calls that are still in flight may be overload, which the limit deals with.
        let may_be_overload = self.refusal.is_some() && call.others_in_flight > 0;
        if self.keys.is_empty() && !self.has_too_many_rejects() {
            self.close(now);
        } else if self.is_open() {
            self.put_off_probe(call.was_probe, now);
        } else if self.has_too_many_rejects() || (self.keys.len() == MANY_KEYS && !may_be_overload)
        {
            self.open(now);
        }
        self.tick(now);
    }

    fn count(&mut self, key: KeyId) {
        if self.keys.len() < MANY_KEYS && !self.keys.contains(&key) {
            self.keys.push(key);
        }
    }

    fn open(&mut self, now: Millis) {
        self.outage = Some(Outage {
            since: now,
            pause: 0,
            binding: FIRST_BINDING,
            next_probe: now,
        });
        self.put_off_probe(false, now);
    }

    fn put_off_probe(&mut self, was_probe: bool, now: Millis) {
        let Some(outage) = &mut self.outage else {
            return;
        };
        if was_probe {
            outage.pause = (outage.pause * 2).clamp(PROBE_PAUSE.0, PROBE_PAUSE.1);
            outage.binding = outage.binding.saturating_mul(2);
            outage.next_probe = now + outage.pause;
        }
        if let Some(retry_after) = self.refusal.filter(|delay| !delay.is_zero()) {
            outage.next_probe = outage
                .next_probe
                .max(now + 1 + millis(retry_after).min(outage.binding));
        }
    }

    fn close(&mut self, now: Millis) {
        if let Some(ended) = self.outage.take() {
            self.downtime += now - ended.since;
        }
    }
}
