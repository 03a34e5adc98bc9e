//! What an operator can see and change, with nothing but the broker. Every call here blocks.

mod audit_log;
mod change;
mod choice;
pub mod json;
mod letters;
mod parked;
mod pause;
mod progress;
mod status;
mod steps;
mod view;

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};

pub use audit_log::AuditLog;
pub use change::{Change, Mended, check_mending, who};
pub use choice::{Choice, LetterId};
pub use letters::{Cause, DeadLetter, LetterSource, Letters};
pub use parked::{Parked, ParkedEvent};
use siding_patterns::engine::Partition;
use siding_patterns::store::offset_metadata;
pub use status::Status;
use tracing::warn;
pub use view::View;

use crate::config::Connection;
use crate::error::{Result, refused};
use crate::format::Codec;
use crate::kafka::admin::redirected::read_manifest;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::kafka::client::topic_ids::{Doubt, TopicIds};

/// A view of one pipeline.
pub struct Operator {
    cluster: Cluster,
    lookup: Lookup,
    pub layout: Layout,
    codec: Arc<Codec>,
    progress: Mutex<progress::Progress>,
    /// The in-process cluster forgets a group's offsets, so the demo keeps its own here.
    pub demo_offset: Option<Arc<AtomicI64>>,
}

impl Operator {
    pub fn connect(connection: &Connection, group: &str, redirected: Option<&str>) -> Result<Self> {
        let cluster = Cluster::new(connection)?;
        let lookup = Lookup::connect(&cluster, group, Isolation::Uncommitted)?;
        let usual = redirected.map_or_else(|| format!("{group}-redirected"), str::to_owned);
        let missing = || {
            refused!(
                "siding has not run as group {group} on this cluster: there is no manifest in a topic {usual}; check --group and --brokers"
            )
        };
        let redirected = match lookup.count(&usual)? {
            Some(_) => usual.clone(),
            None => named_by_offsets(&lookup, group)?.ok_or_else(missing)?,
        };
        let manifest = read_manifest(&cluster, &lookup, group, &redirected)?
            .filter(|manifest| manifest.group == group);
        let manifest = manifest.ok_or_else(missing)?;
        let id = Some(lookup.description(&redirected)?.id).filter(|id| !id.is_empty());
        let topic_ids = TopicIds(id.map(|id| (redirected.clone(), id)).into_iter().collect());
        let codec = Arc::new(Codec::viewing(manifest.view.clone(), connection)?);
        if codec.lacks_registry() {
            warn!(
                "this pipeline's events are shown as bytes; to see them as JSON, add --registry URL"
            );
        }
        let layout = Layout {
            manifest,
            redirected,
            targets: Vec::new(),
            topic_ids,
            source_partitions: 0,
            batch_size: 500_000,
        };
        Ok(Self {
            cluster,
            lookup,
            layout,
            codec,
            progress: Mutex::default(),
            demo_offset: None,
        })
    }

    /// Whether its login has been renewed or its Redirected topic made anew, so that a new one is needed.
    pub fn is_outdated(&self) -> bool {
        self.cluster.files.changed().is_some()
            || matches!(
                self.lookup.verify(&self.layout.topic_ids),
                Err(Doubt::Replaced(_))
            )
    }

    pub fn group(&self) -> &str {
        &self.layout.manifest.group
    }
}

/// The Redirected topic that the group's offsets name, on whichever topic it has them.
fn named_by_offsets(lookup: &Lookup, group: &str) -> Result<Option<String>> {
    let topics = lookup.insist("Describe the topics", Lookup::topics)?;
    let firsts: Vec<_> = topics
        .into_iter()
        .map(|topic| Partition {
            topic: topic.into(),
            index: 0,
        })
        .collect();
    if firsts.is_empty() {
        return Ok(None);
    }
    let positions = lookup.insist(&format!("Describe group {group}"), |lookup| {
        lookup.committed(&firsts)
    })?;
    Ok(positions.iter().find_map(|position| {
        Some(offset_metadata::redirected_topic(&position.metadata)?.to_owned())
    }))
}
