//! How long an event waits between attempts.
//!
//! ```
//! use std::time::Duration;
//! use siding_patterns::dispatch::backoff::Backoff;
//!
//! let backoff: Backoff = "1s..5s".parse().unwrap();
//! let seconds = [1, 2, 3, 4, 5].map(|attempts| backoff.delay(attempts).as_secs());
//! assert_eq!(seconds, [1, 2, 4, 5, 5]);
//! ```

use std::str::FromStr;
use std::time::Duration;

/// The delay after each attempt. The last one repeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backoff {
    steps: Vec<Duration>,
}

impl Backoff {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

    /// The delay after this many calls, before jitter.
    pub fn delay(&self, attempts: u32) -> Duration {
        self.steps[(attempts.saturating_sub(1) as usize).min(self.steps.len() - 1)]
    }

    /// Every delay, in order.
    pub fn steps(&self) -> &[Duration] {
        &self.steps
    }
}

impl FromStr for Backoff {
    type Err = String;

    /// `1s..5m` doubles from the first to the second, and `1s,5s,10s` is a list.
    fn from_str(text: &str) -> Result<Self, String> {
        let Some((first, last)) = text.split_once("..") else {
            return Ok(Self {
                steps: text.split(',').map(step).collect::<Result<_, _>>()?,
            });
        };
        let (first, last) = (step(first)?, step(last)?);
        if first > last {
            return Err("the first delay is longer than the last; write it like 1s..5m".into());
        }
        let doubled = |delay: &Duration| (*delay < last).then(|| (*delay * 2).min(last));
        Ok(Self {
            steps: std::iter::successors(Some(first), doubled).collect(),
        })
    }
}

fn step(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(delay) if (Duration::from_millis(1)..=Backoff::LONGEST).contains(&delay) => Ok(delay),
        Ok(_) => Err(format!("{text:?} is not between 1ms and 365d")),
        Err(error) => Err(format!(
            "{text:?}: {error}; write it like 1s..5m or 1s,5s,10s"
        )),
    }
}

/// How far a delay may stray, as a share of itself. It keeps events that failed together from
/// coming back together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Jitter(f64);

impl Jitter {
    /// The delay at `draw`, from 0 to 1, within delay × [1 − j, 1 + j].
    pub fn apply(self, delay: Duration, draw: f64) -> Duration {
        delay.mul_f64(1.0 + self.0 * (2.0 * draw - 1.0))
    }
}

impl FromStr for Jitter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = text
            .parse()
            .ok()
            .filter(|share| (0.0..=1.0).contains(share));
        share
            .map(Self)
            .ok_or("give a number from 0 to 1, such as 0.5")
    }
}
