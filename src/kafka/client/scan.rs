//! Reads a topic once, from start to end. Every call here blocks.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use siding_patterns::engine::Partition;

use super::cluster::Cluster;
use super::lookup::{Isolation, Lookup};
use super::reader::{Fetched, Read, Reader, SMALL_FETCHES};
use crate::error::{Result, failed};
use crate::progress;

/// Longer than any of siding's transactions stays open.
const STALLED: Duration = Duration::from_secs(45);

/// What there is of a topic at one moment.
#[derive(Clone)]
pub struct Scan {
    topic: String,
    pub ranges: BTreeMap<i32, Range<i64>>,
}

impl Scan {
    /// `lookup` must be [`Isolation::Uncommitted`], so that no committed record is left out.
    pub fn of(
        lookup: &Lookup,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<Self> {
        let what = format!("Describe topic {topic}");
        let range = |index| {
            lookup
                .insist(&what, |lookup| lookup.offsets(topic, index))
                .map(|(start, end)| (index, start..end))
        };
        Ok(Self {
            topic: topic.to_owned(),
            ranges: partitions.into_iter().map(range).collect::<Result<_>>()?,
        })
    }

    /// Shows `visit` each record, until it breaks off. Partitions are read side by side.
    pub fn read(
        &self,
        cluster: &Cluster,
        group: &str,
        isolation: Isolation,
        mut visit: impl FnMut(Fetched<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut ends: BTreeMap<i32, i64> =
            (self.ranges.iter().filter(|(_, range)| !range.is_empty()))
                .map(|(index, range)| (*index, range.end))
                .collect();
        if ends.is_empty() {
            return Ok(());
        }
        let partition = |index| Partition {
            topic: self.topic.as_str().into(),
            index,
        };
        let fetches = [SMALL_FETCHES, &[("fetch.wait.max.ms", "10")]].concat();
        let mut reader = Reader::new(cluster, group, isolation, &fetches, &[&self.topic], None)?;
        for index in ends.keys() {
            reader.start(partition(*index), Offset::Offset(self.ranges[index].start))?;
        }
        let length = self
            .ranges
            .values()
            .map(|range| (range.end - range.start).max(0) as u64)
            .sum();
        let (bar, mut idle_since) = (
            progress::bar(format!("reading {}", self.topic), length),
            None,
        );
        while !ends.is_empty() {
            let polled = reader.poll(Duration::from_millis(500), |read| match read {
                Read::Record(fetched) => {
                    let (index, offset) = (fetched.partition.index, fetched.message.offset());
                    let flow = if ends.get(&index).is_some_and(|end| offset < *end) {
                        visit(fetched)?
                    } else {
                        ControlFlow::Continue(())
                    };
                    Ok(flow.map_continue(|()| (index, Some(offset + 1))))
                }
                Read::End(partition, offset) => {
                    Ok(ControlFlow::Continue((partition.index, Some(offset))))
                }
                Read::OutOfRange(partition) => Ok(ControlFlow::Continue((partition.index, None))),
            })?;
            match polled {
                Some(ControlFlow::Break(())) => break,
                Some(ControlFlow::Continue((index, Some(position)))) => {
                    idle_since = None;
                    bar.inc(1);
                    if ends.get(&index).is_some_and(|end| position >= *end) {
                        ends.remove(&index);
                        reader.stop(&partition(index))?;
                    }
                }
                // Retention has overtaken the scan.
                Some(ControlFlow::Continue((index, None))) => {
                    reader.start(partition(index), Offset::Beginning)?
                }
                None if idle_since.get_or_insert_with(Instant::now).elapsed() >= STALLED => {
                    return Err(failed!(
                        "cannot read topic {} to its end: its leader is down, or a transaction is stuck there",
                        self.topic
                    ));
                }
                None => {}
            }
        }
        Ok(())
    }
}
