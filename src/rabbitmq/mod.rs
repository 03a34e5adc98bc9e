//! Retries with backoff on RabbitMQ. Delivery is at least once, and order is not kept.
//!
//! The handlers and the dispatcher are those of the Kafka side, under the rules of retry-topic. To
//! park a message is to send it up the ladder of delay queues.
//!
//! ```no_run
//! use siding::rabbitmq::Queues;
//! use siding::{Event, Outcome};
//!
//! # #[tokio::main] async fn main() -> Result<(), siding::Error> {
//! let mut queues = Queues::new("jobs");
//! queues.address.url = "amqp://rabbit.internal".into();
//! queues.run(async |_: Event| Outcome::done()).await
//! # }
//! ```

mod backlog;
mod broker;
mod keepalive;
#[cfg(feature = "cli")]
mod letters;
mod message;
mod policies;
mod properties;
mod publisher;
mod queues;
mod round;
mod session;
mod topology;
mod transport;
mod worker;

pub use broker::Address;
#[cfg(feature = "cli")]
pub(crate) use letters::DeadLetterQueue;
pub use queues::Queues;

use crate::error::Result;
use crate::handler::callee::{Batches, Callee};
use crate::handler::caller::Caller;
use crate::handler::{BatchHandler, Handler};
use crate::process::termination;
use crate::telemetry::monitor::Monitor;
use crate::telemetry::traces::Exporter;

impl Queues {
    /// Runs until SIGTERM or SIGINT, and then settles the messages whose calls end in time.
    pub async fn run(self, handler: impl Handler) -> Result<()> {
        self.run_until(handler, termination()?).await
    }

    /// The same, until `stop` ends.
    pub async fn run_until(
        self,
        handler: impl Handler,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.run_callee(handler, stop).await
    }

    /// The same, with a handler of batches.
    pub async fn run_batches_until(
        self,
        handler: impl BatchHandler,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.run_callee(Batches(handler), stop).await
    }

    /// The same, until SIGTERM or SIGINT.
    pub async fn run_batches(self, handler: impl BatchHandler) -> Result<()> {
        self.run_batches_until(handler, termination()?).await
    }

    pub(crate) async fn run_callee(
        self,
        callee: impl Callee,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.validate()?;
        let exporter = Exporter::start(self.calls.otlp_endpoint.as_deref())?;
        let caller = Caller::new(callee, &self.calls, exporter.spans(None))?;
        let monitor = Monitor::new(("queue", &self.queue.join(",")));
        let _server = monitor.serve(self.listen.as_deref()).await?;
        worker::run(&self, caller, monitor, stop).await
    }
}
