//! How to reach Kafka.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{java, read_text, reveal};
use crate::error::{Result, refused};

/// librdkafka's other names for a property. With two names set, chance would decide between them.
const ALIASES: &[(&str, &str)] = &[
    ("metadata.broker.list", "bootstrap.servers"),
    ("request.required.acks", "acks"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("compression.codec", "compression.type"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("message.send.max.retries", "retries"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
    ("auto.commit.enable", "enable.auto.commit"),
];

/// How to reach Kafka.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct Connection {
    /// Bootstrap servers [default: localhost:9092]
    #[arg(short, long, value_name = "HOST:PORT,...")]
    pub brokers: Option<String>,

    /// A librdkafka property; may be repeated. One that would break a guarantee is refused
    #[arg(short = 'X', long = "property", id = "property", value_name = "NAME=VALUE")]
    pub properties: Vec<String>,

    /// A file of such properties, or a Java client.properties; -X wins over it
    #[arg(short = 'F', long, value_name = "FILE")]
    pub properties_file: Option<PathBuf>,

    #[arg(skip)]
    pub(crate) is_mock: bool,
}

impl Connection {
    /// The user's properties from all three settings.
    pub(crate) fn resolve(&self) -> Result<BTreeMap<String, String>> {
        let mut flags = BTreeMap::new();
        for property in &self.properties {
            let (name, value) = property.split_once('=').ok_or_else(|| refused!("-X must be written NAME=VALUE"))?;
            flags.insert(canonical(name.trim()), value.to_owned());
        }
        if let Some(brokers) = &self.brokers
            && flags.insert("bootstrap.servers".to_owned(), brokers.clone()).is_some_and(|other| other != *brokers)
        {
            return Err(refused!("--brokers and -X bootstrap.servers name different brokers; give only one of them"));
        }
        let mut file = BTreeMap::from([("bootstrap.servers".to_owned(), "localhost:9092".to_owned())]);
        if let Some(path) = &self.properties_file {
            let text = read_text(path)?;
            java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
                .read_into(|name, value| _ = file.insert(canonical(&name), value.trim_end().to_owned()))
                .map_err(|error| refused!("cannot read {}: {error}", path.display()))?;
        }
        let file = java::translate(file, |name| flags.contains_key(name))?;
        file.into_iter().chain(flags).map(|(name, value)| Ok((name, reveal(&value)?))).collect()
    }
}

/// One name for each property, so that no other spelling gets past the checks.
fn canonical(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let name = name
        .strip_prefix("topic.")
        .filter(|rest| !rest.starts_with("metadata.") && *rest != "blacklist")
        .unwrap_or(&name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical).to_owned()
}
