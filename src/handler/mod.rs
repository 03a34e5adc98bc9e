//! The user's logic, and the ways to reach it.

mod exec;
mod forward;
mod http;
mod json;
mod line;
mod schema;
pub(crate) mod traced;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub use exec::Exec;
pub use forward::Forward;
use futures_util::FutureExt;
pub(crate) use http::Renewing;
pub use http::{Http, PassHeaders};
pub use json::Json;
pub use schema::{Checked, Schema};
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome};

/// Handles events. An async closure or function from [`Event`] to [`Outcome`] is a handler too.
///
/// Calls for different keys run side by side. After a crash the uncommitted ones are made again,
/// with the same [idempotency key](Event::idempotency_key). A panic counts as
/// [`Failed`](Outcome::Failed).
pub trait Handler: Send + Sync + 'static {
    /// Handles one event.
    fn handle(&self, event: Event) -> impl Future<Output = Outcome> + Send;

    /// Answers on the spot, where that takes microseconds and no I/O. This spares the call a task,
    /// but holds up the whole pipeline while it runs. `None` leaves the event to
    /// [`handle`](Self::handle).
    fn handle_now(&self, _: &Event) -> Option<Outcome> {
        None
    }

    /// Handles one event within `--handler-timeout`. Override it where a call may have to queue.
    fn handle_within(&self, event: Event, limit: Duration) -> impl Future<Output = Outcome> + Send {
        async move { tokio::time::timeout(limit, self.handle(event)).await.unwrap_or_else(|_| timed_out(limit)) }
    }
}

impl<F, Reply> Handler for F
where
    F: Fn(Event) -> Reply + Send + Sync + 'static,
    Reply: Future<Output = Outcome> + Send,
{
    fn handle(&self, event: Event) -> impl Future<Output = Outcome> + Send {
        self(event)
    }
}

pub(crate) fn call_now(handler: &impl Handler, event: &Event) -> Option<Outcome> {
    catch_unwind(AssertUnwindSafe(|| handler.handle_now(event))).unwrap_or_else(|panic| Some(panicked(&*panic)))
}

pub(crate) async fn call(handler: &impl Handler, event: Event, limit: Duration) -> Outcome {
    let call = AssertUnwindSafe(async { handler.handle_within(event, limit).await });
    call.catch_unwind().await.unwrap_or_else(|panic| panicked(&*panic))
}

fn panicked(panic: &(dyn std::any::Any + Send)) -> Outcome {
    let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    Outcome::failed("panic", message.unwrap_or("the handler panicked"))
}

fn timed_out(limit: Duration) -> Outcome {
    Outcome::Failed(Failure::logged("timeout", format!("no reply within {}", humantime::format_duration(limit))))
}

/// One of the handlers that the command line can name.
pub(crate) enum Builtin {
    Forward,
    Http(Renewing),
    Exec(Exec),
}

impl Builtin {
    /// Tries the way to the handler, without giving it an event.
    pub async fn reach(&self) -> crate::error::Result<()> {
        match self {
            Self::Forward => Ok(()),
            Self::Http(http) => http.current().probe().await,
            Self::Exec(exec) => exec.reach().await,
        }
    }
}

impl Handler for Builtin {
    async fn handle(&self, event: Event) -> Outcome {
        self.handle_within(event, Duration::MAX).await
    }

    fn handle_now(&self, event: &Event) -> Option<Outcome> {
        if let Self::Forward = self { Forward.handle_now(event) } else { None }
    }

    async fn handle_within(&self, event: Event, limit: Duration) -> Outcome {
        match self {
            Self::Forward => Forward.handle(event).await,
            Self::Http(http) => http.current().handle_within(event, limit).await,
            Self::Exec(exec) => exec.handle_within(event, limit).await,
        }
    }
}
