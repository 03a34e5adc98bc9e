//! One life of the connections to RabbitMQ.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, select_all};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Acker, Connection};
use siding_patterns::ladder::Ladder;

use super::broker::broken;
use super::message::Message;
use super::publisher::{Parcel, Publisher};
use super::{Queues, topology};
use crate::error::{Result, failed};

/// Unacknowledged messages per call that may be in flight. Most of them wait for a confirm.
const PREFETCH_PER_CALL: usize = 8;

pub type Messages = BoxStream<'static, Result<Message>>;

/// A broker that is short of memory stops reading from a connection that publishes, so
/// acknowledgements have one of their own.
pub struct Session {
    connections: [Connection; 2],
    publisher: Publisher,
}

impl Session {
    /// The messages end with an error as soon as any consumer does.
    pub async fn open(queues: &Queues, ladder: &Ladder) -> Result<(Arc<Self>, Messages)> {
        let connections = [queues.address.connect().await?, queues.address.connect().await?];
        let channel = connections[0].create_channel().await.map_err(broken)?;
        for queue in queues.queue.iter().chain(&queues.target) {
            topology::length(&channel, queue).await?;
        }
        topology::declare(&channel, &queues.queue, ladder).await?;
        let prefetch = queues.calls.concurrency.get().saturating_mul(PREFETCH_PER_CALL).try_into().unwrap_or(u16::MAX);
        channel.basic_qos(prefetch, BasicQosOptions::default()).await.map_err(broken)?;
        let mut consumers = Vec::new();
        for queue in &queues.queue {
            let consumer = channel.basic_consume(
                queue.as_str().into(),
                "".into(),
                BasicConsumeOptions::default(),
                FieldTable::default(),
            );
            let (name, end) =
                (Arc::from(queue.as_str()), Err(failed!("RabbitMQ has cancelled the consumer of queue {queue}")));
            let messages = consumer
                .await
                .map_err(broken)?
                .map(move |delivery| Ok(Message::read(delivery.map_err(broken)?, &name)));
            consumers.push(messages.chain(futures_util::stream::iter([end])).boxed());
        }
        let publisher = Publisher::open(&connections[1]).await?;
        Ok((Arc::new(Self { connections, publisher }), select_all(consumers).boxed()))
    }

    /// Acknowledges a message once its copies or outputs are safe.
    pub async fn settle(&self, parcels: &[Parcel], acker: &Acker) -> Result<()> {
        for parcel in parcels {
            self.publisher.publish(parcel).await?;
        }
        acker.ack(BasicAckOptions::default()).await.map(drop).map_err(broken)
    }

    /// The broker takes back what is not acknowledged.
    pub async fn close(&self) {
        futures_util::future::join_all(self.connections.iter().map(|connection| connection.close(200, "".into())))
            .await;
    }
}
