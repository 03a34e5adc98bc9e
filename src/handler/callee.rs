//! What is at the other end of a call: a Rust handler, or one that the command line names.

use std::time::Duration;

use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, FailureKind, Outcome};

use super::{Exec, Handler, Renewing};
use crate::error::Result;

pub trait Callee: Send + Sync + 'static {
    /// Handles one event within `--handler-timeout`.
    fn call(&self, event: Event, limit: Duration) -> impl Future<Output = Outcome> + Send;

    /// Answers on the spot, where that takes microseconds and no I/O. This spares the call a task.
    fn call_now(&self, _: &Event) -> Option<Outcome> {
        None
    }
}

impl<H: Handler> Callee for H {
    async fn call(&self, event: Event, limit: Duration) -> Outcome {
        let outcome = tokio::time::timeout(limit, self.handle(event)).await;
        outcome.unwrap_or_else(|_| timed_out(limit))
    }
}

pub fn timed_out(limit: Duration) -> Outcome {
    let reason = format!("no reply within {}", humantime::format_duration(limit));
    Outcome::Failed(Failure::logged("timeout", reason).of_kind(FailureKind::TimedOut))
}

/// One of the handlers that the command line can name.
pub enum Builtin {
    Forward,
    Http(Renewing),
    Exec(Exec),
}

impl Builtin {
    /// Tries the way to the handler, without giving it an event.
    pub async fn reach(&self) -> Result<()> {
        match self {
            Self::Forward => Ok(()),
            Self::Http(http) => http.current().probe().await,
            Self::Exec(exec) => exec.reach().await,
        }
    }
}

impl Callee for Builtin {
    async fn call(&self, event: Event, limit: Duration) -> Outcome {
        match self {
            Self::Forward => Outcome::output(event.record),
            Self::Http(http) => http.current().call(event, limit).await,
            Self::Exec(exec) => exec.handle_within(event, limit).await,
        }
    }

    fn call_now(&self, event: &Event) -> Option<Outcome> {
        matches!(self, Self::Forward).then(|| Outcome::output(event.record.clone()))
    }
}
