//! librdkafka's in-process cluster. It speaks Kafka's protocol, but it fences nobody and hides no
//! aborted record, so it serves a trial and proves no guarantee.

use rdkafka::ClientConfig;
use rdkafka::client::Client;
use rdkafka::types::RDKafkaType;

use super::context::Context;
use super::native;
use crate::config::Connection;
use crate::error::{Result, failed};

pub struct Mock {
    owner: Client<Context>,
}

impl Mock {
    /// A cluster with these topics, of one partition each.
    pub fn start<'a>(topics: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let broken = |error| failed!("cannot start the in-process cluster: {error}");
        let mut config = ClientConfig::new();
        config.set("test.mock.num.brokers", "1");
        let native_config = config.create_native_config().map_err(broken)?;
        let owner = Client::new(
            &config,
            native_config,
            RDKafkaType::RD_KAFKA_PRODUCER,
            Context::default(),
        )
        .map_err(broken)?;
        native::join_without_delay(&owner);
        if let Some(cluster) = owner.mock_cluster() {
            topics
                .into_iter()
                .try_for_each(|topic| cluster.create_topic(topic, 1, 1))
                .map_err(broken)?;
        }
        Ok(Self { owner })
    }

    pub fn connection(&self) -> Connection {
        Connection {
            brokers: self
                .owner
                .mock_cluster()
                .map(|cluster| cluster.bootstrap_servers()),
            // This cluster answers a fetch only when its wait is over, and its control records have no checksum.
            properties: vec!["fetch.wait.max.ms=10".into(), "check.crcs=false".into()],
            is_mock: true,
            ..Connection::default()
        }
    }
}
