//! Which handler is called, and how.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use siding_patterns::dispatch::backoff::{Backoff, Jitter};
use siding_patterns::dispatch::policy::Policy;
use siding_patterns::pattern::Pattern;

/// How the handler is called, and called again.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Calls")]
#[non_exhaustive]
pub struct Calls {
    /// Delays between attempts: 1s..5m doubles from the first to the second; 1s,5s,10s is a list
    /// whose last entry repeats
    #[arg(long, default_value = "1s..5m", value_name = "DELAYS")]
    pub backoff: Backoff,

    /// Each delay is drawn anew from delay × [1 − J, 1 + J]
    #[arg(long, default_value = "0.5", value_name = "J")]
    pub jitter: Jitter,

    /// Handler calls per event, the first included [default: unlimited under ordered-redirect,
    /// else 20]
    #[arg(long, value_name = "N|unlimited")]
    pub max_attempts: Option<MaxAttempts>,

    /// The most handler calls in flight; retries take at most half while new events wait
    #[arg(long, default_value = "16", value_name = "N")]
    pub concurrency: NonZeroUsize,

    /// The time allowed for one call
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = timeout)]
    pub handler_timeout: Duration,

    /// A JSON Schema; a value that fails it is rejected before the handler is called
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,

    /// Send a span for each call to this collector, by OTLP over HTTP, such as http://localhost:4318.
    /// The OTEL_* variables work too
    #[arg(long, value_name = "URL")]
    pub otlp_endpoint: Option<String>,
}

impl Calls {
    pub(crate) fn policy(&self, pattern: Pattern) -> Policy {
        let max_attempts = match self.max_attempts {
            None => pattern.rules().max_attempts,
            Some(MaxAttempts::Unlimited) => None,
            Some(MaxAttempts::Most(most)) => Some(most.get()),
        };
        Policy {
            pattern,
            backoff: self.backoff.clone(),
            jitter: self.jitter,
            max_attempts,
        }
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 10s"))?;
    if time.is_zero() {
        Err("it must be more than zero".into())
    } else {
        Ok(time)
    }
}

/// A limit on handler calls per event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxAttempts {
    /// None.
    Unlimited,
    /// This many, the first included.
    Most(NonZeroU32),
}

impl FromStr for MaxAttempts {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        text.parse()
            .map(Self::Most)
            .map_err(|_| "give a number from 1 on, or unlimited")
    }
}
