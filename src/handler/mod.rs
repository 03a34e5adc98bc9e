//! The user's logic, and the ways to reach it.

pub(crate) mod callee;
pub(crate) mod caller;
mod exec;
mod forward;
mod http;
mod json;
mod line;
mod schema;
pub(crate) mod spans;

pub use exec::Exec;
pub use forward::Forward;
pub(crate) use http::Renewing;
pub use http::{Http, PassHeaders};
pub use json::Json;
pub(crate) use schema::Schema;
use siding_patterns::event::Event;
use siding_patterns::outcome::Outcome;

/// Handles events. An async closure or function from [`Event`] to [`Outcome`] is a handler too.
///
/// Calls for different keys run side by side. After a crash the uncommitted ones are made again,
/// with the same [idempotency key](Event::idempotency_key). A panic counts as
/// [`Failed`](Outcome::Failed).
pub trait Handler: Send + Sync + 'static {
    /// Handles one event.
    fn handle(&self, event: Event) -> impl Future<Output = Outcome> + Send;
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
