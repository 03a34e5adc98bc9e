//! Connects to RabbitMQ, and publishes so that nothing is lost. No error here shows the password.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::tcp::OwnedTLSConfig;
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Confirmation, Connection, DefaultConnectionBuilder, ErrorKind};
use tokio::sync::{Mutex, Semaphore};
use tracing::warn;

use crate::config::{read_text, reveal};
use crate::error::{Error, Result, failed, refused};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "RabbitMQ")]
pub struct Address {
    /// The broker: amqp:// or amqps://, then USER:PASSWORD@HOST:PORT/VHOST
    #[arg(long, default_value = "amqp://localhost")]
    url: String,

    /// Certificates in PEM to trust for amqps://, beside the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Address {
    pub async fn connect(&self) -> Result<Connection> {
        let mut uri: AMQPUri = reveal(&self.url)?.parse().map_err(|_| {
            refused!("--url must be like amqp://USER:PASSWORD@HOST:5672/VHOST, with special characters percent-encoded")
        })?;
        // People write a last slash for the default virtual host.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let (user, vhost) = (uri.authority.userinfo.username.clone(), uri.vhost.clone());
        let place = format!("{}:{}", uri.authority.host, uri.authority.port);
        let tls = OwnedTLSConfig {
            cert_chain: self.ca_file.as_deref().map(read_text).transpose()?,
            ..OwnedTLSConfig::default()
        };
        let builder = DefaultConnectionBuilder::new().map_err(broken)?.with_uri(uri).with_tls_config(tls);
        match tokio::time::timeout(Duration::from_secs(10), builder.connect()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) if matches!(reply_code(&error), Some(403 | 530)) => Err(refused!(
                "RabbitMQ at {place} refuses user {user:?} on virtual host {vhost:?}: {error}; check the login and the virtual host in --url"
            )),
            Ok(Err(error)) => {
                Err(failed!("cannot reach RabbitMQ at {place}: {error}; check --url, and for amqps:// --ca-file"))
            }
            Err(_) => Err(failed!("cannot reach RabbitMQ at {place}: no answer; check --url")),
        }
    }
}

/// The code with which the broker closed a channel or a connection.
pub fn reply_code(error: &lapin::Error) -> Option<u16> {
    if let ErrorKind::ProtocolError(error) = error.kind() { Some(error.get_id()) } else { None }
}

pub fn broken(error: lapin::Error) -> Error {
    if reply_code(&error) == Some(403) { refused!("RabbitMQ refuses: {error}") } else { failed!("RabbitMQ: {error}") }
}

/// A message on its way out.
pub struct Parcel {
    pub exchange: &'static str,
    pub routing_key: String,
    pub properties: BasicProperties,
    pub body: bytes::Bytes,
}

/// lapin pins a returned message on whichever publish of its channel is confirmed next. So each
/// channel has one publish in flight, or one that was returned could pass for confirmed.
pub struct Publisher {
    connection: Arc<Connection>,
    idle: Mutex<Vec<Channel>>,
    channels: Semaphore,
}

impl Publisher {
    const MAX_CHANNELS: usize = 256;

    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, idle: Mutex::default(), channels: Semaphore::new(Self::MAX_CHANNELS) }
    }

    async fn channel(&self) -> lapin::Result<Channel> {
        if let Some(channel) = self.idle.lock().await.pop() {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await.map(|()| channel)
    }

    /// Ends when a queue has the message on disk. While the broker is blocked, or the queue is
    /// full, it waits.
    pub async fn publish(&self, Parcel { exchange, routing_key, properties, body }: &Parcel) -> Result<()> {
        let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
        let _permit = self.channels.acquire().await;
        let channel = self.channel().await.map_err(broken)?;
        for refusals in 0.. {
            let sent = channel.basic_publish(
                (*exchange).into(),
                routing_key.as_str().into(),
                options,
                body,
                properties.clone(),
            );
            match sent.await.map_err(broken)?.await.map_err(broken)? {
                Confirmation::Ack(None) => break,
                Confirmation::Ack(Some(_)) => return Err(failed!("RabbitMQ has no queue {routing_key} any more")),
                _ if refusals % 10 == 0 => {
                    warn!("queue {routing_key} refuses a message; is it full? It will be sent again")
                }
                _ => {}
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.idle.lock().await.push(channel);
        Ok(())
    }
}
