//! What goes with every call, whatever the handler: the schema's check, spans, a time limit, and a
//! guard against panics.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use opentelemetry::context::FutureExt as _;
use siding_patterns::event::Event;
use siding_patterns::outcome::{Outcome, Reply};

use super::Schema;
use super::callee::{Callee, Terms};
use super::line::Wire;
use super::spans::{self, Spans};
use crate::config::Calls;
use crate::error::{Result, refused};

/// The events of one call, each with whether it follows one of its own key.
pub type Batch = Vec<(Event, bool)>;

pub struct Caller<C> {
    callee: C,
    schema: Option<Schema>,
    spans: Option<Spans>,
    terms: Terms,
}

impl<C: Callee> Caller<C> {
    pub fn new(callee: C, calls: &Calls, spans: Option<Spans>) -> Result<Self> {
        let is_batch = calls.batch_size.is_some();
        if is_batch && !C::TAKES_BATCHES {
            return Err(refused!(
                "this handler takes one event at a time; leave out --batch-size, or use run_batches"
            ));
        }
        if !is_batch && calls.batch_per_key.get() > 1 {
            return Err(refused!("--batch-per-key needs --batch-size"));
        }
        let schema = calls.schema.as_deref().map(Schema::read).transpose()?;
        let terms = Terms {
            limit: calls.handler_timeout,
            wire: Wire {
                is_batch,
                ..Wire::default()
            },
        };
        Ok(Self {
            callee,
            schema,
            spans,
            terms,
        })
    }

    /// The outcome of a call with one event, if it is known at once.
    pub fn call_now(&self, event: &Event) -> Option<Outcome> {
        if self.schema.is_some() || self.spans.is_some() {
            return None;
        }
        self.callee.call_now(event)
    }

    pub async fn call(&self, batch: Batch) -> Reply {
        // For each event, its outcome if it does not reach the handler.
        let mut early: Vec<Option<Outcome>> = Vec::with_capacity(batch.len());
        let mut events = Vec::with_capacity(batch.len());
        for (event, follows) in batch {
            // The rest of a run counts as not called, so it is not.
            let outcome = early
                .last()
                .filter(|_| follows)
                .cloned()
                .flatten()
                .or_else(|| self.check(&event));
            events.extend(outcome.is_none().then_some(event));
            early.push(outcome);
        }
        if events.len() == early.len() {
            return self.call_traced(events).await;
        }

        let reply = if events.is_empty() {
            Reply::Each(Vec::new())
        } else {
            self.call_traced(events).await
        };
        let mut called = match reply {
            Reply::Each(outcomes) => outcomes.into_iter(),
            Reply::Whole(outcome @ Outcome::Ok(_)) => vec![outcome; early.len()].into_iter(),
            failure => return failure,
        };
        Reply::Each(
            early
                .into_iter()
                .map_while(|outcome| outcome.or_else(|| called.next()))
                .collect(),
        )
    }

    fn check(&self, event: &Event) -> Option<Outcome> {
        self.schema.as_ref()?.rejection(event.value())
    }

    /// Each event has a span. A call of one event runs within it.
    async fn call_traced(&self, events: Vec<Event>) -> Reply {
        let Some(spans) = &self.spans else {
            return self.call_guarded(events).await;
        };
        let contexts: Vec<_> = events.iter().map(|event| spans.begin(event)).collect();
        let reply = self
            .call_guarded(events)
            .with_context(contexts[0].clone())
            .await;
        for (context, outcome) in contexts.iter().zip(reply.outcomes().iter().cycle()) {
            spans::end(context, outcome);
        }
        reply
    }

    async fn call_guarded(&self, events: Vec<Event>) -> Reply {
        let call = AssertUnwindSafe(async { self.callee.call(events, self.terms).await });
        call.catch_unwind()
            .await
            .unwrap_or_else(|panic| Reply::Whole(panicked(&*panic)))
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Outcome {
    let message = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    Outcome::failed("panic", message.unwrap_or("the handler panicked"))
}
