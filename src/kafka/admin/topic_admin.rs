//! Describes and trims topics. Every call here blocks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigEntry, ConfigResource, OwnedResourceSpecifier,
    ResourceSpecifier,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::{Destination, Partition};

use super::rights;
use super::topics::{Purpose, Topic};
use crate::error::Result;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::context::Context;
use crate::kafka::client::lookup::{self, Lookup};
use crate::kafka::client::native::Queue;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Admin {
    queue: Mutex<Queue>,
    client: Arc<AdminClient<Context>>,
    options: AdminOptions,
}

impl Admin {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let options = AdminOptions::new()
            .request_timeout(Some(TIMEOUT))
            .operation_timeout(Some(TIMEOUT));
        let client: Arc<AdminClient<_>> = Arc::new(cluster.client(&[], &[])?);
        let queue = Mutex::new(Queue::new(&client, AdminClient::inner, &cluster.context));
        Ok(Self {
            queue,
            client,
            options,
        })
    }

    /// The client, with the latest OAUTHBEARER token. It is never polled, so it gets none otherwise.
    pub(super) fn client(&self) -> &AdminClient<Context> {
        self.queue
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .renew_token();
        &self.client
    }

    /// A topic, unless it does not exist.
    pub fn describe(&self, lookup: &Lookup, name: &str) -> Result<Option<Topic>> {
        let Some(partitions) = lookup.count(name)? else {
            return Ok(None);
        };
        let description = lookup.description(name)?;
        let may_see_settings = rights::allows(&description, "DescribeConfigs");
        let topic = Topic {
            partitions,
            id: description.id,
            replicas: description.replicas,
            settings: HashMap::new(),
        };
        if !may_see_settings {
            return Ok(Some(topic));
        }
        let settings = lookup.insist(&format!("DescribeConfigs topic {name}"), |_| {
            let described = block_on(
                self.client()
                    .describe_configs(&[ResourceSpecifier::Topic(name)], &self.options),
            );
            let entries = described
                .map_err(lookup::code)?
                .pop()
                .ok_or(Code::UnknownTopic)??
                .entries;
            // The crate drops the error of a resource. A broker that has yet to hear of a new topic
            // gives none of its settings, and so does one that may not show them.
            if entries.is_empty() {
                return Err(Code::UnknownTopicOrPartition);
            }
            Ok(settings(entries))
        })?;
        Ok(Some(Topic { settings, ..topic }))
    }

    /// Those of these topics that have the settings of a Redirected topic, as far as this user may see them.
    pub fn set_up_as_redirected(&self, names: &[String]) -> Vec<String> {
        let topics: Vec<_> = names
            .iter()
            .map(|name| ResourceSpecifier::Topic(name))
            .collect();
        let described =
            block_on(self.client().describe_configs(&topics, &self.options)).unwrap_or_default();
        let fitting = |resource: ConfigResource| {
            let OwnedResourceSpecifier::Topic(name) = resource.specifier else {
                return None;
            };
            let topic = Topic {
                settings: settings(resource.entries),
                ..Topic::default()
            };
            let purpose = Purpose {
                role: Destination::Redirected,
                holds_keys: true,
            };
            (!topic.settings.is_empty() && topic.faults(purpose).is_empty()).then_some(name)
        };
        described
            .into_iter()
            .flatten()
            .filter_map(fitting)
            .collect()
    }

    /// Deletes a partition's records below an offset.
    pub fn trim(&self, partition: &Partition, below: i64) -> Result<(), Code> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&partition.topic, partition.index, Offset::Offset(below))
            .map_err(lookup::code)?;
        let trimmed =
            block_on(self.client().delete_records(&list, &self.options)).map_err(lookup::code)?;
        trimmed
            .elements()
            .iter()
            .try_for_each(|element| element.error().map_err(lookup::code))
    }
}

fn settings(entries: Vec<ConfigEntry>) -> HashMap<String, String> {
    entries
        .into_iter()
        .filter_map(|entry| Some((entry.name, entry.value?)))
        .collect()
}
