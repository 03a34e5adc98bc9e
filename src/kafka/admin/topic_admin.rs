//! Describes, creates and trims topics. Every call here blocks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigEntry, ConfigResource, NewTopic, OwnedResourceSpecifier,
    ResourceSpecifier, TopicReplication,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::{Destination, Partition};
use tracing::info;

use super::rights;
use super::topics::{self, Durability, MIN_IN_SYNC, Topic};
use crate::error::{Result, refused};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::context::Context;
use crate::kafka::client::lookup::{self, Lookup};
use crate::kafka::client::native::Queue;

const TIMEOUT: Duration = Duration::from_secs(10);

/// How one of siding's own topics is laid out.
#[derive(Clone, Copy)]
pub struct Shape {
    pub partitions: i32,
    /// Without it, the broker's defaults apply.
    pub durability: Option<Durability>,
}

pub struct Admin {
    client: Arc<AdminClient<Context>>,
    options: AdminOptions,
}

impl Admin {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let options = AdminOptions::new()
            .request_timeout(Some(TIMEOUT))
            .operation_timeout(Some(TIMEOUT));
        let client: Arc<AdminClient<_>> = Arc::new(cluster.client(&[], &[])?);
        // It is never polled, and does not outlive its first token.
        Queue::new(&client, AdminClient::inner, &cluster.context);
        Ok(Self { client, options })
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
                self.client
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
            block_on(self.client.describe_configs(&topics, &self.options)).unwrap_or_default();
        let fitting = |resource: ConfigResource| {
            let OwnedResourceSpecifier::Topic(name) = resource.specifier else {
                return None;
            };
            let topic = Topic {
                settings: settings(resource.entries),
                ..Topic::default()
            };
            (!topic.settings.is_empty() && topic.faults(Destination::Redirected).is_empty())
                .then_some(name)
        };
        described
            .into_iter()
            .flatten()
            .filter_map(fitting)
            .collect()
    }

    /// Creates one of siding's own topics, or finds that another instance just has.
    pub fn create(
        &self,
        lookup: &Lookup,
        name: &str,
        role: Destination,
        shape: Shape,
    ) -> Result<Topic> {
        if self.request(lookup, name, role, shape, &self.options)? {
            info!("created topic {name} with {} partitions", shape.partitions);
        }
        loop {
            let exists = |lookup: &Lookup| {
                lookup
                    .partitions(name)?
                    .ok_or(Code::UnknownTopicOrPartition)
            };
            lookup.insist(&format!("Describe topic {name}"), exists)?;
            // The next broker that is asked may not have heard of it yet.
            if let Some(topic) = self.describe(lookup, name)? {
                return Ok(topic);
            }
        }
    }

    /// Asks whether the broker would create one of siding's own topics.
    pub fn rehearse(
        &self,
        lookup: &Lookup,
        name: &str,
        role: Destination,
        shape: Shape,
    ) -> Result<()> {
        let options = AdminOptions::new()
            .request_timeout(Some(TIMEOUT))
            .validate_only(true);
        self.request(lookup, name, role, shape, &options).map(drop)
    }

    /// Returns whether the topic is new.
    fn request(
        &self,
        lookup: &Lookup,
        name: &str,
        role: Destination,
        Shape {
            partitions,
            durability,
        }: Shape,
        options: &AdminOptions,
    ) -> Result<bool> {
        let replicas = durability.map_or(-1, |durability| durability.replicas as i32);
        let min_in_sync = durability.map(|durability| durability.min_in_sync.to_string());
        let mut new = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
        new.config = topics::settings(role);
        new.config
            .extend(min_in_sync.as_deref().map(|count| (MIN_IN_SYNC, count)));
        let created = lookup.insist(&format!("Create topic {name}"), |_| {
            block_on(self.client.create_topics([&new], options))
                .map_err(lookup::code)?
                .pop()
                .ok_or(Code::Fail)
        })?;
        match created {
            Ok(_) => Ok(true),
            Err((_, Code::TopicAlreadyExists)) => Ok(false),
            Err((_, code)) => Err(refused!(
                "cannot Create topic {name}: {code}; have it made beforehand, as `siding plan` prints"
            )),
        }
    }

    /// Deletes a partition's records below an offset.
    pub fn trim(&self, partition: &Partition, below: i64) -> Result<(), Code> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&partition.topic, partition.index, Offset::Offset(below))
            .map_err(lookup::code)?;
        let trimmed =
            block_on(self.client.delete_records(&list, &self.options)).map_err(lookup::code)?;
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
