//! The ACLs that a pipeline needs, and which of them this user lacks. Every call here blocks.

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::{Destination, Fence};
use uuid::Uuid;

use super::cluster::Cluster;
use super::layout::Layout;
use super::lookup::{self, Lookup};
use super::writer::{STEP, Writer};
use crate::config::Pipeline;
use crate::error::Result;

/// The operations that a Source needs. `Read` and `Write` each imply `Describe`.
pub const ON_SOURCE: &[&str] = &["Read"];

/// The operations that a topic which siding writes to needs.
pub fn on(role: Destination) -> &'static [&'static str] {
    match role {
        Destination::Target | Destination::DeadLetter => &["Write", "DescribeConfigs"],
        Destination::Retry | Destination::Redirected => &["Read", "Write", "DescribeConfigs"],
    }
}

/// A broker that does not say what is allowed is given the benefit of the doubt.
pub fn check_topic(lookup: &Lookup, topic: &str, needed: &[&str]) -> Result<()> {
    let allowed = lookup.insist(&format!("Describe topic {topic}"), |lookup| lookup.describe(topic))?.allowed;
    let is_missing = |operation: &&str| {
        allowed
            .as_ref()
            .is_some_and(|allowed| !allowed.iter().any(|known| known.replace('_', "").eq_ignore_ascii_case(operation)))
    };
    let missing: Vec<_> = needed.iter().copied().filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(lookup::error(&format!("{} topic {topic}", missing.join(" and ")), Code::TopicAuthorizationFailed))
}

/// Sends an offset as a member that the group does not have, in a transaction that is never
/// committed. The broker checks the ACLs before it finds that out.
pub fn check_commit(
    cluster: &Cluster,
    pipeline: &Pipeline,
    layout: &Layout,
    group: &str,
    source: Option<&String>,
) -> Result<()> {
    let writer = Writer::new(cluster, layout, Some(&format!("{}:check:{}", pipeline.group, Uuid::new_v4())))?;
    let denied = |what: String| move |error: super::native::ProducerError| lookup::error(&what, error.code);
    let producer = &writer.producer;
    producer
        .init(STEP)
        .and_then(|()| producer.begin())
        .map_err(denied(format!("Write the transactional ids that begin with {}:", pipeline.group)))?;
    let Some(source) = source else { return Ok(()) };
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(source, 0, Offset::Offset(0)).ok();
    let sent = producer.send_offsets(
        offsets,
        (group, None),
        &Fence { generation: i32::MAX, member: "siding-check".into() },
        STEP,
    );
    producer.abort(STEP).ok();
    sent.or_else(|error| if error.code == Code::GroupAuthorizationFailed { Err(error) } else { Ok(()) })
        .map_err(denied(format!("Read group {group}")))
}
