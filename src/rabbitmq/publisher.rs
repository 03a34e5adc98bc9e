//! Publishes to RabbitMQ so that nothing is lost.
//!
//! lapin pins a returned message on whichever publish of its channel is confirmed next, so the one
//! that was returned could pass for confirmed. A channel therefore carries one batch at a time, and a
//! return fails the whole batch.
//!
//! The broker refuses a body that is too large by closing the channel, and does not say its limit
//! beforehand. So a body larger than any that it has taken goes by itself.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{Channel, Confirmation, Connection};
use tokio::sync::{Mutex, mpsc, oneshot};
use tracing::warn;

use super::broker::{broken, reply_code};
use super::transport;
use crate::error::{Error, Result, failed};

const MAX_BATCH: usize = 256;

/// A message on its way out.
#[derive(Clone)]
pub struct Parcel {
    pub exchange: &'static str,
    pub routing_key: String,
    /// As they are on the wire.
    pub properties: Vec<u8>,
    pub body: bytes::Bytes,
}

/// Why a message was not published.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The broker will never take it, for the size of its body or of its headers.
    TooLarge(String),
    /// This user may not write there.
    Denied(String),
    /// The connection is of no more use.
    Broken(Error),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::TooLarge(cause) | Refusal::Denied(cause) => {
                Self::Refused(format!("RabbitMQ refuses a message: {cause}"))
            }
            Refusal::Broken(error) => error,
        }
    }
}

impl From<lapin::Error> for Refusal {
    fn from(error: lapin::Error) -> Self {
        match reply_code(&error) {
            Some(403) => Self::Denied(error.to_string()),
            _ => Self::Broken(broken(error)),
        }
    }
}

/// A parcel, and where to say whether its queue took it.
type Order = (Parcel, oneshot::Sender<Result<bool, Refusal>>);

pub struct Publisher {
    orders: mpsc::UnboundedSender<Order>,
    frame_max: usize,
}

impl Publisher {
    /// On one channel, messages that are published together keep their order.
    pub async fn open(connection: &Arc<Connection>, channels: usize) -> Result<Self> {
        let (orders, waiting) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..channels {
            let channel = confirming_channel(connection).await.map_err(broken)?;
            let carrier = Carrier {
                connection: connection.clone(),
                channel,
                largest_taken: 0,
            };
            tokio::spawn(carrier.run(waiting.clone()));
        }
        Ok(Self {
            orders,
            frame_max: connection.configuration().frame_max() as usize,
        })
    }

    /// Ends when a queue has the message on disk. While the broker is blocked, or the queue is
    /// full, it waits.
    pub async fn publish(&self, parcel: &Parcel) -> Result<(), Refusal> {
        // The broker would close the connection.
        if parcel.properties.len() + transport::FRAME_OVERHEAD > self.frame_max {
            return Err(Refusal::TooLarge(format!(
                "its headers do not fit a frame of {} bytes",
                self.frame_max
            )));
        }
        for refusals in 0.. {
            let (reply, taken) = oneshot::channel();
            self.orders.send((parcel.clone(), reply)).ok();
            if taken
                .await
                .map_err(|_| Refusal::Broken(failed!("RabbitMQ has gone")))??
            {
                break;
            }
            if refusals % 10 == 0 {
                warn!(
                    "queue {} refuses a message; is it full? It will be sent again",
                    parcel.routing_key
                );
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}

pub async fn confirming_channel(connection: &Connection) -> lapin::Result<Channel> {
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    Ok(channel)
}

/// Publishes on one channel.
struct Carrier {
    connection: Arc<Connection>,
    channel: Channel,
    largest_taken: usize,
}

impl Carrier {
    async fn run(mut self, waiting: Arc<Mutex<mpsc::UnboundedReceiver<Order>>>) {
        let mut batch = Vec::new();
        while waiting.lock().await.recv_many(&mut batch, MAX_BATCH).await > 0 {
            while let Some(index) = batch
                .iter()
                .position(|(parcel, _)| parcel.body.len() > self.largest_taken)
            {
                self.send_together(batch.drain(..index)).await;
                let (parcel, reply) = batch.remove(0);
                reply.send(self.send_alone(parcel).await).ok();
            }
            self.send_together(batch.drain(..)).await;
        }
    }

    async fn send_alone(&mut self, parcel: Parcel) -> Result<bool, Refusal> {
        let size = parcel.body.len();
        match send(&self.channel, parcel).await {
            Err(error) if reply_code(&error) == Some(406) => {
                self.channel = confirming_channel(&self.connection).await?;
                Err(Refusal::TooLarge(error.to_string()))
            }
            confirmation => {
                let is_taken = is_taken(confirmation?)?;
                self.largest_taken = size;
                Ok(is_taken)
            }
        }
    }

    async fn send_together(&self, batch: impl Iterator<Item = Order>) {
        let (parcels, replies): (Vec<_>, Vec<_>) = batch.unzip();
        let sends = parcels
            .into_iter()
            .map(async |parcel| is_taken(send(&self.channel, parcel).await?));
        let results = join_all(sends).await;
        let fault = results
            .iter()
            .find_map(|result| result.as_ref().err())
            .cloned();
        for (reply, result) in replies.into_iter().zip(results) {
            reply.send(fault.clone().map_or(result, Err)).ok();
        }
    }
}

async fn send(
    channel: &Channel,
    Parcel {
        exchange,
        routing_key,
        properties,
        body,
    }: Parcel,
) -> lapin::Result<Confirmation> {
    let options = BasicPublishOptions {
        mandatory: true,
        ..BasicPublishOptions::default()
    };
    channel
        .basic_publish(
            exchange.into(),
            routing_key.into(),
            options,
            &body,
            transport::wrap(properties),
        )
        .await?
        .await
}

fn is_taken(confirmation: Confirmation) -> Result<bool, Refusal> {
    match confirmation {
        Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned)) => {
            Err(Refusal::Broken(failed!(
                "RabbitMQ has no queue {} any more",
                returned.delivery.routing_key
            )))
        }
        other => Ok(other.is_ack()),
    }
}
