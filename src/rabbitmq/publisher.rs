//! Publishes to RabbitMQ so that nothing is lost.
//!
//! lapin pins a returned message on whichever publish of its channel is confirmed next, so the one
//! that was returned could pass for confirmed. A channel therefore carries one batch at a time, and a
//! return fails the whole batch.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Channel, Confirmation, Connection};
use tokio::sync::{Mutex, mpsc, oneshot};
use tracing::warn;

use super::broker::broken;
use crate::error::{Result, failed};

const CHANNELS: usize = 4;
const MAX_BATCH: usize = 256;

/// A message on its way out.
#[derive(Clone)]
pub struct Parcel {
    pub exchange: &'static str,
    pub routing_key: String,
    pub properties: BasicProperties,
    pub body: bytes::Bytes,
}

/// A parcel, and where to say whether its queue took it.
type Order = (Parcel, oneshot::Sender<Result<bool>>);

pub struct Publisher {
    orders: mpsc::UnboundedSender<Order>,
}

impl Publisher {
    pub async fn open(connection: &Connection) -> Result<Self> {
        let (orders, waiting) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..CHANNELS {
            let channel = connection.create_channel().await.map_err(broken)?;
            channel.confirm_select(ConfirmSelectOptions::default()).await.map_err(broken)?;
            tokio::spawn(carry(channel, waiting.clone()));
        }
        Ok(Self { orders })
    }

    /// Ends when a queue has the message on disk. While the broker is blocked, or the queue is
    /// full, it waits.
    pub async fn publish(&self, parcel: &Parcel) -> Result<()> {
        for refusals in 0.. {
            let (reply, taken) = oneshot::channel();
            self.orders.send((parcel.clone(), reply)).ok();
            if taken.await.map_err(|_| failed!("RabbitMQ has gone"))?? {
                break;
            }
            if refusals % 10 == 0 {
                warn!("queue {} refuses a message; is it full? It will be sent again", parcel.routing_key);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}

async fn carry(channel: Channel, waiting: Arc<Mutex<mpsc::UnboundedReceiver<Order>>>) {
    let mut batch = Vec::new();
    while waiting.lock().await.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let (parcels, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let confirms = join_all(parcels.into_iter().map(|parcel| send(&channel, parcel))).await;
        let fault = confirms.iter().find_map(|confirm| confirm.as_ref().err()).cloned();
        for (reply, confirm) in replies.into_iter().zip(confirms) {
            reply.send(fault.clone().map_or(confirm, Err)).ok();
        }
    }
}

async fn send(channel: &Channel, Parcel { exchange, routing_key, properties, body }: Parcel) -> Result<bool> {
    let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let sent = channel.basic_publish(exchange.into(), routing_key.into(), options, &body, properties);
    match sent.await.map_err(broken)?.await.map_err(broken)? {
        Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned)) => {
            Err(failed!("RabbitMQ has no queue {} any more", returned.delivery.routing_key))
        }
        confirm => Ok(confirm.is_ack()),
    }
}
