//! Whether a call may begin now, by all that limits calls: the breaker, the limit, the rate and the
//! shares. It also gathers the evidence on whose fault a failure is.

use super::blame::{Suspicion, Tally};
use super::breaker::{Breaker, Ended, FEW_KEYS, MANY_KEYS};
use super::limit::Limit;
use super::policy::Evidence;
use super::rate::RateLimiter;
use super::shares::Shares;
use super::{Job, Limits, Role};
use crate::Millis;
use crate::outcome::{FailureKind, Outcome};

/// For this long after an event that was singled out is refused again, it takes more to lower the limit.
const REMEMBER_OWN_REFUSAL: Millis = 1000;

pub(super) struct Throttle {
    breaker: Breaker,
    limit: Limit,
    rate: Option<RateLimiter>,
    shares: Shares,
    tally: Tally,
    /// Calls in a row that found the handler unavailable, throttled ones aside.
    refusals: u32,
    /// Refusals in a row, leaving out those of events that have been singled out.
    sheds: usize,
    /// When such an event was last refused.
    own_refusal_at: Option<Millis>,
    events_in_flight: usize,
}

/// A call that was let through.
#[derive(Clone, Copy, Debug)]
pub(super) struct Permit {
    role: Role,
    events: usize,
    is_probe: bool,
    baseline: Tally,
}

impl Throttle {
    pub fn new(limits: Limits, max_rejects: Option<u32>, now: Millis) -> Self {
        Self {
            breaker: Breaker::new(max_rejects),
            limit: Limit::new(limits.concurrency),
            rate: limits.rate.map(RateLimiter::new),
            shares: Shares::new(limits.has_main_app, now),
            tally: Tally::default(),
            refusals: 0,
            sheds: 0,
            own_refusal_at: None,
            events_in_flight: 0,
        }
    }

    pub fn set_rate_share(&mut self, share: f64) {
        if let Some(rate) = &mut self.rate {
            rate.share = share;
        }
    }

    /// When the next call may begin, or `None` while one has to end first.
    fn next_call(&self) -> Option<Millis> {
        let (limit, probe) = match self.breaker.next_probe() {
            Some(probe) => (self.limit.most(), probe),
            None => (self.limit.current(), Millis::MIN),
        };
        let by_rate = self
            .rate
            .as_ref()
            .map_or(Millis::MIN, RateLimiter::next_call);
        (self.in_flight() < limit).then_some(probe.max(by_rate))
    }

    /// The apps that may begin a call now, the one whose turn it is first.
    pub fn turns(&mut self, now: Millis) -> &'static [Role] {
        self.breaker.tick(now);
        self.limit.tick(now);
        if self.next_call().is_none_or(|time| time > now) {
            return &[];
        }
        self.shares.turns(self.limit.current(), now)
    }

    /// When [`turns`](Self::turns) may change with no new input.
    pub fn wakes(&self) -> impl Iterator<Item = Millis> {
        [
            self.next_call(),
            self.breaker.opens_at(),
            self.shares.idle_at(),
        ]
        .into_iter()
        .flatten()
    }

    pub fn begin(&mut self, role: Role, events: usize, now: Millis) -> Permit {
        let permit = Permit {
            role,
            events,
            is_probe: self.is_probing(),
            baseline: self.tally.baseline(self.events_in_flight),
        };
        self.events_in_flight += events;
        self.shares.begin(role);
        self.breaker.begin(now);
        if let Some(rate) = &mut self.rate {
            rate.begin(now);
        }
        permit
    }

    pub fn release(&mut self, permit: Permit, now: Millis) {
        self.events_in_flight -= permit.events;
        self.shares.end(permit.role, now);
    }

    /// Learns from the outcome of a call that has been released.
    pub fn observe<Id>(&mut self, permit: Permit, job: &Job<Id>, outcome: &Outcome, now: Millis) {
        let others_in_flight = self.in_flight();
        self.breaker.end(
            &Ended {
                outcome,
                key: job.key,
                was_probe: permit.is_probe,
                others_in_flight,
            },
            now,
        );

        let refusals = std::mem::take(&mut self.refusals);
        let sheds = std::mem::take(&mut self.sheds);
        match outcome {
            Outcome::Ok(_) => self.limit.succeeded(others_in_flight),
            Outcome::Unavailable(failure) => {
                self.refusals =
                    refusals.saturating_add((failure.kind() != FailureKind::Throttled).into());
                if job.is_singled_out() && !self.is_over_capacity(outcome) {
                    self.sheds = sheds;
                    self.own_refusal_at = Some(now);
                } else {
                    self.sheds = sheds + 1;
                    if self.is_overloaded(now) {
                        self.limit.shed(others_in_flight, now);
                    }
                }
            }
            _ => {}
        }
    }

    /// Some keys may be throttled by themselves, which must not slow the others. Where that has just
    /// been seen, a few refusals in a row may well be chance.
    fn is_overloaded(&self, now: Millis) -> bool {
        let has_own_refusals = self
            .own_refusal_at
            .is_some_and(|at| now < at + REMEMBER_OWN_REFUSAL);
        let in_a_row = if has_own_refusals {
            MANY_KEYS
        } else {
            FEW_KEYS
        };
        self.sheds.min(self.breaker.failing_keys()) >= in_a_row
    }

    /// Whether a call was refused beside as many as the handler takes. That says nothing against its
    /// event, whatever went before. A 429 needs no such excuse, since it is never blamed.
    fn is_over_capacity(&self, outcome: &Outcome) -> bool {
        matches!(outcome, Outcome::Unavailable(failure) if failure.kind() != FailureKind::Throttled)
            && self.limit.is_over_capacity(self.in_flight())
    }

    /// Counts an event whose call has just ended so, and gives what is known about it.
    pub fn evidence(
        &mut self,
        permit: Permit,
        outcome: &Outcome,
        suspicion: &mut Option<Suspicion>,
        now: Millis,
    ) -> Evidence {
        self.tally.successes += u64::from(outcome.failure().is_none());
        let has_timed_out = outcome
            .failure()
            .is_some_and(|failure| failure.kind() == FailureKind::TimedOut);
        let uptime = self.breaker.uptime(now);
        *suspicion = match suspicion.filter(|_| !self.is_over_capacity(outcome)) {
            _ if !has_timed_out && !matches!(outcome, Outcome::Unavailable(_)) => None,
            Some(known) => Some(known.recurred(self.tally)),
            None => {
                let at_begin = has_timed_out.then_some(permit.baseline);
                Some(Suspicion::new(
                    &mut self.tally,
                    self.events_in_flight,
                    at_begin,
                    uptime,
                ))
            }
        };

        let is_outage = self.is_probing();
        let suspect = suspicion.filter(|_| !is_outage);
        Evidence {
            is_outage,
            has_too_many_rejects: self.breaker.has_too_many_rejects(),
            times: suspicion.map_or(0, |suspicion| suspicion.times),
            others_succeed: suspect.is_some_and(|suspicion| suspicion.others_succeed(self.tally)),
            is_to_blame: suspect
                .is_some_and(|suspicion| suspicion.is_proven(self.tally, has_timed_out, uptime)),
        }
    }

    pub fn is_probing(&self) -> bool {
        self.breaker.is_open()
    }

    /// With only a key or two to call for, the breaker never opens, but the handler may well be down.
    pub fn is_handler_down(&self) -> bool {
        self.is_probing() || (self.refusals >= 2 && self.in_flight() <= 1)
    }

    /// Whether at least half of the calls that new events could have are free.
    pub fn has_free_calls(&self, now: Millis) -> bool {
        let may_call = self.next_call().is_some_and(|time| time <= now);
        may_call && !self.is_probing() && self.shares.is_main_half_idle(self.limit.current())
    }

    pub fn in_flight(&self) -> usize {
        self.shares.in_flight()
    }

    /// `--concurrency`.
    pub fn most_calls(&self) -> usize {
        self.limit.most()
    }

    pub fn limit(&self) -> usize {
        self.limit.current()
    }
}
