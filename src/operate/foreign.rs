//! Another tool's dead-letter topic. A replay writes each event back to its original topic.
//!
//! There is no Redirected topic, so the audit trail gets a compacted topic of its own at the first
//! change. An event is written back in the transaction that closes its dead letter there.

use std::collections::{BTreeMap, BTreeSet};

use siding_patterns::engine::{Destination, Write};
use siding_patterns::pattern::Pattern;
use siding_patterns::store::letter::Letter;
use siding_patterns::store::manifest::{Manifest, View};
use siding_patterns::store::request::Action;

use super::letter_topic::lacks_its_event;
use super::summary::Id;
use super::words::shown;
use super::{LetterPlan, Mended, NO_GROUP, Operator};
use crate::config::Connection;
use crate::error::{Result, refused};
use crate::kafka::admin::creation::Shape;
use crate::kafka::admin::rights;
use crate::kafka::admin::topic_admin::Admin;
use crate::kafka::admin::topics::{Purpose, Topic};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::{Isolation, Lookup};

/// The topic of the audit trail is named as the dead-letter topic, and then this.
pub const AUDIT_SUFFIX: &str = "-siding-audit";

impl Operator {
    /// A view of any dead-letter topic, with no pipeline.
    pub fn on_topic(cluster: Cluster, connection: &Connection, topic: &str) -> Result<Self> {
        let lookup = Lookup::connect(&cluster, NO_GROUP, Isolation::Uncommitted)?;
        let manifest = Manifest {
            group: NO_GROUP.into(),
            pattern: Pattern::DeadLetter,
            partitions: 1,
            sources: BTreeMap::new(),
            target: None,
            retry_topic: None,
            dead_letter_topic: Some(topic.to_owned()),
            more_targets: Vec::new(),
            view: View::default(),
        };
        let operator = Self::new(
            cluster,
            lookup,
            connection,
            manifest,
            format!("{topic}{AUDIT_SUFFIX}"),
        )?;
        operator.letter_scan()?;
        Ok(Self {
            is_foreign: true,
            ..operator
        })
    }

    pub(super) fn check_write_back(&self, plan: &LetterPlan) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for topic in original_topics(plan)? {
            if self.lookup.count(topic)?.is_none() {
                return Err(refused!(
                    "the original topic {} does not exist; choose other dead letters with --source",
                    shown(topic, 300)
                ));
            }
            rights::check_topic(&self.lookup, topic, &["Write"])?;
            notes.push(format!("Every reader of topic {topic} will see these events again, and not only the one that failed."));
        }
        Ok(notes)
    }

    /// Makes sure of the topic for the audit trail, and gives the topics that the plan writes to.
    pub(super) fn prepare_foreign(&self, plan: &LetterPlan) -> Result<Layout> {
        let mut layout = Layout {
            keeps_partitions: true,
            ..self.layout.clone()
        };
        let admin = Admin::new(&self.cluster)?;
        let name = &layout.redirected;
        let purpose = Purpose::new(Destination::Redirected, layout.manifest.pattern);
        let audit = match admin.describe(&self.lookup, name)? {
            Some(topic) => topic,
            None => {
                let letters = admin.describe(&self.lookup, name.trim_end_matches(AUDIT_SUFFIX))?;
                let shape = Shape {
                    partitions: 1,
                    durability: letters.as_ref().map(Topic::durability),
                    model: letters.as_ref(),
                };
                admin.create(
                    &self.lookup,
                    admin.negotiate(&self.lookup, name, purpose, shape)?,
                )?
            }
        };
        if let Some((setting, value)) = audit.faults(purpose).first() {
            return Err(refused!(
                "topic {name} records which dead letters are closed, and needs {setting}={value}"
            ));
        }

        if plan.action == Action::Replay {
            for topic in original_topics(plan)? {
                layout
                    .manifest
                    .sources
                    .insert(topic.to_owned(), self.lookup.count(topic)?.unwrap_or(0));
                layout.manifest.more_targets.push(topic.to_owned());
            }
        }
        Ok(layout)
    }

    /// The event goes to the partition that it came from, since its producer may not partition by key.
    pub(super) fn write_back(
        &self,
        layout: &Layout,
        id: &Id,
        mut letter: Letter,
        mended: &Mended,
    ) -> Result<Write> {
        let topic = letter.topic.clone().unwrap_or_default();
        if lacks_its_event(&letter) {
            let gone = || {
                refused!(
                    "dead letter {id} has only its event's origin, and topic {topic} no longer has the event; archive it, or choose others"
                )
            };
            letter.record = self.original(&letter)?.ok_or_else(gone)?;
        }
        let partitions = 0..layout.manifest.sources.get(&topic).copied().unwrap_or(0);
        let partition = letter
            .partition
            .filter(|index| partitions.contains(index))
            .unwrap_or(-1);
        let target = layout
            .manifest
            .targets()
            .position(|target| target == topic)
            .unwrap_or(usize::MAX);
        Ok(Write::new(
            Destination::Target(target),
            partition,
            self.mend(&topic, letter.into_original(), mended)?,
        ))
    }
}

fn original_topics(plan: &LetterPlan) -> Result<BTreeSet<&str>> {
    let mut topics = BTreeSet::new();
    for letter in &plan.events {
        let (id, label) = (&letter.summary.id, &letter.summary.label);
        if !label.is_foreign {
            return Err(refused!(
                "dead letter {id} is siding's own; replay it with --group, so that only its pipeline gets it"
            ));
        }
        let is_name = |topic: &&str| {
            !topic.is_empty()
                && topic
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let topic = label.topic.as_deref().filter(is_name);
        topics.insert(topic.ok_or_else(|| {
            refused!("dead letter {id} names no original topic; archive it, or choose others")
        })?);
    }
    Ok(topics)
}
