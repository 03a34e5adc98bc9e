//! The pipeline at a glance, and what needs attention.

use std::sync::atomic::Ordering;

use serde::Serialize;
use siding_patterns::Millis;
use siding_patterns::engine::Partition;
use siding_patterns::format::manifest::Manifest;

use super::{Cause, Choice, Operator, Parked};
use crate::clock;
use crate::error::{Result, failed};
use crate::kafka::admin::Admin;

/// Longer than a slow call, or a rebalance, keeps an event waiting under the defaults.
const OVERDUE: Millis = 30_000;

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// Members of the main app's group and of the retry app's, unless the broker won't say.
    pub main_instances: Option<usize>,
    pub retry_instances: Option<usize>,
    pub lag: i64,
    /// Each partition's next event, as `TOPIC:PARTITION:OFFSET`, if it is older than 30 s.
    pub overdue: Vec<String>,
    pub parked: usize,
    pub held_keys: usize,
    pub lost: usize,
    pub oldest_parked: Option<Millis>,
    /// The code of that event.
    pub oldest_code: Option<String>,
    /// The open ones.
    pub dead_letters: usize,
    /// When retention may delete the oldest of them.
    pub dead_letters_expire: Option<Millis>,
    /// Operators' requests that no instance has carried out yet.
    pub requests: usize,
}

impl Operator {
    /// Reads each of the pipeline's own topics once, and returns what else that has found.
    pub fn status(&self) -> Result<(Status, Parked, Vec<Cause>)> {
        let (markers, books) = self.markers()?;
        let (parked, causes) = std::thread::scope(|threads| {
            let causes = threads.spawn(|| Cause::all(&self.letters(&books)?, &Choice::default()));
            (self.find_lost(markers), causes.join().unwrap_or_else(|_| Err(failed!("a thread panicked"))))
        });
        let (parked, causes, manifest) = (parked?, causes?, self.layout.manifest.clone());
        let oldest =
            parked.queues().first().map(|queue| parked.event(queue.start)).transpose()?.map(|event| event.marker);
        let first_letter = causes.iter().map(|cause| cause.first).min();
        let (lag, overdue) = self.lag()?;
        let status = Status {
            main_instances: self.lookup.members(&manifest.group),
            retry_instances: manifest.retry_topic.as_ref().and_then(|_| self.lookup.members(&manifest.retry_group())),
            lag,
            overdue,
            parked: parked.len(),
            held_keys: parked.held_keys(),
            lost: parked.lost(),
            oldest_parked: oldest.as_ref().map(|marker| marker.since),
            oldest_code: oldest.map(|marker| marker.code),
            dead_letters: causes.iter().map(|cause| cause.count).sum(),
            dead_letters_expire: first_letter.and_then(|first| first.checked_add(self.retention()?)),
            requests: books.waiting.len(),
            manifest,
        };
        Ok((status, parked, causes))
    }

    fn lag(&self) -> Result<(i64, Vec<String>)> {
        let (mut lag, mut overdue) = (0, Vec::new());
        for topic in self.layout.manifest.sources.keys() {
            let count = self.lookup.count(topic)?.unwrap_or(0);
            let partitions: Vec<_> =
                (0..count).map(|index| Partition { topic: topic.as_str().into(), index }).collect();
            if partitions.is_empty() {
                continue;
            }
            let positions = self
                .lookup
                .insist(&format!("Describe group {}", self.group()), |lookup| lookup.committed(&partitions))?;
            for (partition, position) in partitions.iter().zip(positions) {
                let what = format!("Describe topic {topic}");
                let (start, end) = self.lookup.insist(&what, |lookup| lookup.offsets(topic, partition.index))?;
                let offset = position.offset.or(self.demo_offset.as_ref().map(|offset| offset.load(Ordering::Relaxed)));
                let offset = offset.unwrap_or(start).clamp(start, end);
                lag += end - offset;
                if offset < end {
                    let recent =
                        self.lookup.insist(&what, |lookup| lookup.first_since(partition, clock::now() - OVERDUE))?;
                    if offset < recent.unwrap_or(end) {
                        overdue.push(format!("{topic}:{}:{offset}", partition.index));
                    }
                }
            }
        }
        Ok((lag, overdue))
    }

    /// How long the dead-letter topic keeps its records, if that is limited and may be known.
    fn retention(&self) -> Option<Millis> {
        let topic = self.layout.manifest.dead_letter_topic.as_ref().filter(|_| !self.cluster.is_mock)?;
        let described = Admin::new(&self.cluster).ok()?.describe(&self.lookup, topic).ok()??;
        described.number("retention.ms").filter(|retention| *retention >= 0)
    }
}
