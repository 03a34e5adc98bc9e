//! Makes Kafka clients: siding's defaults, then the user's properties, then what the guarantees
//! depend on.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;

use super::context::Context;
use super::oauth::Tokens;
use crate::config::Connection;
use crate::error::{Error, Result, refused};

pub type Properties<'a> = &'a [(&'a str, &'a str)];

/// Users may override these.
const DEFAULTS: Properties = &[
    ("client.id", "siding"),
    // A dead member's partitions move after the session timeout.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    // An open transaction stalls every read_committed reader.
    ("transaction.timeout.ms", "10000"),
    // New partitions are seen at a refresh.
    ("topic.metadata.refresh.interval.ms", "10000"),
    // Back-to-back transactions meet CONCURRENT_TRANSACTIONS, and wait this long.
    ("retry.backoff.ms", "5"),
    ("reconnect.backoff.max.ms", "1000"),
    // A partition that is resumed waits for the fetch in flight.
    ("fetch.wait.max.ms", "200"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
    ("socket.nagle.disable", "true"),
    ("socket.keepalive.enable", "true"),
    // Every transaction ends with a flush, so lingering costs no latency.
    ("linger.ms", "100"),
];

/// The guarantees depend on these. A user may repeat one, but not change it.
const FIXED: Properties = &[
    ("acks", "all"),
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "error"),
    ("delivery.report.only.error", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.idempotence", "true"),
    ("enable.partition.eof", "true"),
    ("group.protocol", "classic"),
    ("isolation.level", "read_committed"),
    // The default makes transactions hang after all brokers have been down.
    ("metadata.recovery.strategy", "none"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("partitioner", "murmur2"),
    // The engine bounds what is queued.
    ("queue.buffering.max.kbytes", "2147483647"),
    ("queue.buffering.max.messages", "0"),
    ("sticky.partitioning.linger.ms", "0"),
];

/// Properties that siding sets from a flag of its own.
const FLAGS: Properties = &[
    ("group.id", "--group"),
    ("group.instance.id", "--instance-id"),
    ("transactional.id", "--instance-id"),
    ("auto.offset.reset", "--start-from"),
];

/// The way to one Kafka cluster.
#[derive(Clone)]
pub struct Cluster {
    properties: BTreeMap<String, String>,
    pub context: Context,
    /// It is the in-process cluster, which has no controller to ask for a topic's id.
    pub is_mock: bool,
}

impl Cluster {
    pub fn new(connection: &Connection) -> Result<Self> {
        let mut properties = connection.resolve()?;
        for (name, value) in &properties {
            check(name, value)?;
        }
        let is_secret = |name: &str| {
            ["password", "secret", "key.pem", "passphrase", "oauthbearer.config"].iter().any(|word| name.contains(word))
        };
        // Striking out a very short one would garble every message, and so give it away.
        let secrets = (properties.iter())
            .filter(|(name, value)| is_secret(name) && value.len() >= 6)
            .map(|(_, value)| value.clone());
        let context = Context::new(secrets.collect(), Tokens::start(&mut properties)?);
        let cluster = Self { context, properties, is_mock: connection.is_mock };
        cluster.config(&[], &[]).create_native_config().map_err(|error| cluster.refusal(error))?;
        Ok(cluster)
    }

    pub fn brokers(&self) -> &str {
        &self.properties["bootstrap.servers"]
    }

    /// The name that it logs in with, under PLAIN or SCRAM.
    pub fn user(&self) -> Option<&str> {
        self.properties.get("sasl.username").map(String::as_str)
    }

    /// `defaults` give way to the user's properties, and `fixed` do not.
    pub fn config(&self, defaults: Properties, fixed: Properties) -> ClientConfig {
        let users = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        let layers = (DEFAULTS.iter().chain(defaults).copied()).chain(users).chain(FIXED.iter().chain(fixed).copied());
        for (name, value) in layers {
            config.set(name, value);
        }
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    pub fn client<T: FromClientConfigAndContext<Context>>(&self, defaults: Properties, fixed: Properties) -> Result<T> {
        self.config(defaults, fixed).create_with_context(self.context.clone()).map_err(|error| self.refusal(error))
    }

    /// The error for a client that could not be made. It leaves out the value that was refused,
    /// which may be a secret under a misspelt name.
    pub fn refusal(&self, error: KafkaError) -> Error {
        let cause = match error {
            KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause,
            other => other.to_string(),
        };
        refused!("bad Kafka properties: {}; see librdkafka's CONFIGURATION.md", self.context.redact(&cause))
    }
}

fn check(name: &str, value: &str) -> Result<()> {
    let find = |table: Properties<'static>| table.iter().find(|(known, _)| *known == name).map(|(_, found)| *found);
    if let Some(flag) = find(FLAGS) {
        return Err(refused!("the Kafka property {name} can't be set; use {flag}"));
    }
    // OpenSSL's own error names neither the file nor the cause.
    if name.ends_with(".location") && name.starts_with("ssl.") && !matches!(value, "" | "probe") {
        std::fs::File::open(value).map_err(|error| refused!("cannot read {name} {value}: {error}"))?;
    }
    match find(FIXED) {
        Some("all") if value == "-1" => Ok(()),
        Some(fixed) if !fixed.eq_ignore_ascii_case(value) => Err(refused!(
            "the Kafka property {name}={value} would break a guarantee; siding needs {name}={fixed}, so remove it"
        )),
        _ => Ok(()),
    }
}
