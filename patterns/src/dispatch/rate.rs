//! `--rate-limit`: calls are evenly spaced. Each process takes the share of the rate that it has of
//! the partitions, so the instances need no coordination.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use crate::Millis;

/// Calls are spaced this much wider than the rate allows, since they do not all take equally long to
/// reach the handler.
const MARGIN: f64 = 1.03;
/// Timers are late by about this many milliseconds, which the next call may make up for.
const TIMER_SLACK: f64 = 2.0;

/// A number of calls per second, minute or hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    calls: NonZeroU32,
    period: Millis,
}

impl Rate {
    /// The time from one call to the next.
    pub fn spacing(self) -> Duration {
        Duration::from_millis(self.period as u64) / self.calls.get()
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write it like 20/s, 600/m or 5000/h";
        let (calls, unit) = text.split_once('/').ok_or(HINT)?;
        let period = match unit.trim().to_ascii_lowercase().as_str() {
            "s" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            _ => return Err(HINT),
        };
        Ok(Self {
            calls: calls.trim().parse().map_err(|_| HINT)?,
            period,
        })
    }
}

#[derive(Debug)]
pub(super) struct RateLimiter {
    rate: Rate,
    /// This process's part of the rate, from 0 to 1.
    pub share: f64,
    /// When the last call was due.
    last: f64,
}

impl RateLimiter {
    pub fn new(rate: Rate) -> Self {
        Self {
            rate,
            share: 1.0,
            last: f64::MIN,
        }
    }

    fn next(&self) -> f64 {
        self.last
            + MARGIN * self.rate.period as f64 / (f64::from(self.rate.calls.get()) * self.share)
    }

    pub fn next_call(&self) -> Millis {
        self.next().ceil() as Millis
    }

    pub fn begin(&mut self, now: Millis) {
        self.last = self.next().max(now as f64 - TIMER_SLACK);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn no_second_has_more_than_the_share_and_little_is_unused(share in 1..20_000u32, parts in 1..5u32) {
            let mut limiter = RateLimiter::new(format!("{}/s", share * parts).parse().unwrap());
            limiter.share = 1.0 / f64::from(parts);
            let mut calls = Vec::new();
            for now in 0..10_000 {
                while limiter.next_call() <= now {
                    limiter.begin(now);
                    calls.push(now);
                }
            }
            prop_assert!(calls.windows(share as usize + 1).all(|run| run[share as usize] - run[0] >= 1000));
            prop_assert!(calls.len() as u32 >= share * 9);
        }
    }
}
