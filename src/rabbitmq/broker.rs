//! Connects to RabbitMQ. No error here shows the password.

use std::path::PathBuf;
use std::time::Duration;

use lapin::tcp::OwnedTLSConfig;
use lapin::uri::AMQPUri;
use lapin::{Connection, DefaultConnectionBuilder, ErrorKind};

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
