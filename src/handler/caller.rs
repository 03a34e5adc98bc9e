//! What goes with every call, whatever the handler: the schema's check, a span, a time limit, and
//! a guard against panics.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use opentelemetry::context::FutureExt as _;
use siding_patterns::event::Event;
use siding_patterns::outcome::Outcome;

use super::Schema;
use super::callee::Callee;
use super::spans::{self, Spans};
use crate::config::Calls;
use crate::error::Result;

pub struct Caller<C> {
    callee: C,
    schema: Option<Schema>,
    spans: Option<Spans>,
    limit: Duration,
}

impl<C: Callee> Caller<C> {
    pub fn new(callee: C, calls: &Calls, spans: Option<Spans>) -> Result<Self> {
        let schema = calls.schema.as_deref().map(Schema::read).transpose()?;
        Ok(Self {
            callee,
            schema,
            spans,
            limit: calls.handler_timeout,
        })
    }

    /// The outcome, if it is known at once.
    pub fn call_now(&self, event: &Event) -> Option<Outcome> {
        if self.schema.is_some() || self.spans.is_some() {
            return None;
        }
        self.callee.call_now(event)
    }

    pub async fn call(&self, event: Event) -> Outcome {
        if let Some(rejection) = self
            .schema
            .as_ref()
            .and_then(|schema| schema.rejection(event.value()))
        {
            return rejection;
        }
        let Some(spans) = &self.spans else {
            return self.call_guarded(event).await;
        };

        let context = spans.begin(&event);
        let outcome = self.call_guarded(event).with_context(context.clone()).await;
        spans::end(&context, &outcome);
        outcome
    }

    async fn call_guarded(&self, event: Event) -> Outcome {
        let call = AssertUnwindSafe(async { self.callee.call(event, self.limit).await });
        call.catch_unwind()
            .await
            .unwrap_or_else(|panic| panicked(&*panic))
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Outcome {
    let message = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    Outcome::failed("panic", message.unwrap_or("the handler panicked"))
}
