//! Which handler is called, and how.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use siding_patterns::backoff::{Backoff, Jitter};
use siding_patterns::judge::Policy;
use siding_patterns::pattern::Pattern;

use tracing::warn;

use super::{WatchedFiles, reveal};
use crate::error::{Result, refused};
use crate::handler::{Builtin, Checked, Exec, Http, PassHeaders, Renewing, Schema};

/// How the handler is called, and called again.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Calls")]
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
}

impl Calls {
    pub(crate) fn policy(&self, pattern: Pattern) -> Policy {
        let max_attempts = match self.max_attempts {
            None => pattern.rules().max_attempts,
            Some(MaxAttempts::Unlimited) => None,
            Some(MaxAttempts::Most(most)) => Some(most.get()),
        };
        Policy { pattern, backoff: self.backoff.clone(), jitter: self.jitter, max_attempts }
    }

    /// Puts the schema, if there is one, in front of a handler.
    pub(crate) fn checked<H>(&self, handler: H) -> Result<Checked<H>> {
        Ok(Checked { schema: self.schema.as_deref().map(Schema::read).transpose()?, handler })
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 10s"))?;
    if time.is_zero() { Err("it must be more than zero".into()) } else { Ok(time) }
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
        text.parse().map(Self::Most).map_err(|_| "give a number from 1 on, or unlimited")
    }
}

/// The handler that the command line names.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Handler")]
pub(crate) struct HandlerChoice {
    /// An http:// or https:// URL to POST each event to, or forward, which copies the event
    #[arg(long, value_name = "URL|forward", conflicts_with = "exec")]
    handler: Option<String>,

    /// A header for each HTTP call, such as a token; may be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    handler_header: Vec<String>,

    /// Certificates in PEM to trust for an https:// handler, beside the system's
    #[arg(long, value_name = "FILE")]
    handler_ca: Option<PathBuf>,

    /// Which of a record's headers an HTTP handler gets, as Siding-Header [default: all]
    #[arg(long, value_name = "all|none|NAME,...")]
    pass_headers: Option<PassHeaders>,

    /// A command line to run as a child process, which reads and writes lines of JSON
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
}

impl HandlerChoice {
    pub fn is_given(&self) -> bool {
        self.handler.is_some() || self.exec.is_some()
    }

    pub async fn start(&self, calls: &Calls, keeps_outputs: bool) -> Result<Builtin> {
        let url = self.handler.clone().filter(|name| !name.eq_ignore_ascii_case("forward"));
        let has_http_settings =
            !self.handler_header.is_empty() || self.handler_ca.is_some() || self.pass_headers.is_some();
        if url.is_none() && has_http_settings {
            warn!("--handler-header, --handler-ca and --pass-headers are ignored, since the handler is no URL");
        }
        if let Some(url) = url {
            let (choice, timeout) = (self.clone(), calls.handler_timeout);
            let http = Renewing::new(move |files| choice.http(&url, timeout, keeps_outputs, files))?;
            return Ok(Builtin::Http(http));
        }
        match (&self.handler, &self.exec) {
            (Some(_), _) => Ok(Builtin::Forward),
            (None, Some(command)) => Exec::start(command).await.map(Builtin::Exec),
            (None, None) => Err(refused!("name a handler: --handler URL, --handler forward or --exec COMMAND")),
        }
    }

    fn http(&self, url: &str, timeout: Duration, keeps_outputs: bool, files: &mut WatchedFiles) -> Result<Http> {
        let headers: Vec<_> = self.handler_header.iter().map(|header| reveal(header, files)).collect::<Result<_>>()?;
        let roots = self.handler_ca.as_deref().map(|path| files.read_text(path)).transpose()?;
        let http = Http::new(&reveal(url, files)?, &headers, roots.as_deref(), timeout)?;
        let http = http.passing_headers(self.pass_headers.clone().unwrap_or_default());
        Ok(if keeps_outputs { http } else { http.discarding_outputs() })
    }
}
