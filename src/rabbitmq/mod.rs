//! Retries with backoff on RabbitMQ. Delivery is at least once, and order is not kept.
//!
//! The handlers and the dispatcher are those of the Kafka side, under the rules of
//! retry-topic. To park a message is to send it up the ladder of delay queues.

mod backlog;
mod broker;
mod keepalive;
mod letters;
mod message;
mod policies;
mod properties;
mod publisher;
mod session;
mod topology;
mod transport;
mod worker;

pub use broker::Address;
use clap::Args;
pub use letters::DeadLetterQueue;

use crate::config::Calls;
use crate::error::{Result, refused};
use crate::handler::{Checked, Handler};
use crate::telemetry::monitor::Monitor;

/// Work queues, and what to do with their messages.
#[derive(Args)]
#[command(next_help_heading = "Queues")]
pub struct Queues {
    /// A work queue, which must exist; may be repeated
    #[arg(long, required = true, value_delimiter = ',')]
    queue: Vec<String>,

    /// The queue for the handler's outputs
    #[arg(long, value_name = "QUEUE", required_unless_present = "no_target")]
    pub target: Option<String>,

    /// There are no outputs
    #[arg(long, conflicts_with = "target")]
    no_target: bool,

    /// The address for /livez, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,

    /// The management API, which shows whether a policy would delete messages [default: port 15672 or
    /// 15671 of a broker on its usual port]
    #[arg(long, value_name = "URL")]
    management_url: Option<String>,

    #[command(flatten)]
    address: Address,

    #[command(flatten)]
    pub calls: Calls,
}

impl Queues {
    /// Checks what can be checked without a broker.
    pub fn validate(&self) -> Result<()> {
        self.queue.iter().chain(&self.target).try_for_each(|name| topology::check_name(name))?;
        if let Some(both) = self.target.as_ref().filter(|target| self.queue.contains(target)) {
            return Err(refused!("--queue and --target both name {both}, so each output would be handled again"));
        }
        Ok(())
    }

    /// Runs until `stop` ends, and then settles the messages whose calls end in time.
    pub async fn run_until(&self, handler: impl Handler, stop: impl Future<Output = ()>) -> Result<()> {
        let monitor = Monitor::new(("queue", &self.queue.join(",")));
        let _server = monitor.serve(self.listen.as_deref()).await?;
        worker::run(self, Checked::new(&self.calls, handler)?, monitor, stop).await
    }
}
