//! The parked events, as Redirected and Retry show them. Their markers are on a spool, so a million
//! take little memory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use siding_patterns::NEVER;
use siding_patterns::engine::Spool;
use siding_patterns::key::{KeyId, OrderKeys};
use siding_patterns::record::Record;
use siding_patterns::store::Unreadable;
use siding_patterns::store::envelope::{self, Envelope};
use siding_patterns::store::marker::Marker;
use siding_patterns::store::parked::ParkedSet;
use siding_patterns::store::redirected::RedirectedRecord;
use uuid::Uuid;

use super::view::{self, View};
use super::{AuditLog, Operator};
use crate::error::{Error, Result, failed};
use crate::format::Codec;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::kafka::client::scan::Scan;
use crate::spool::FileSpool;

pub struct ParkedEvent {
    pub id: Uuid,
    /// The partition of Retry and Redirected.
    pub partition: i32,
    pub marker: Marker,
    /// Its record is gone from Retry.
    pub lost: bool,
    pub view: View,
}

#[derive(Clone, Copy)]
struct Entry {
    queue: KeyId,
    /// Rises with the marker's offset.
    place: u64,
    since_seconds: u32,
    holds_key: bool,
    /// Only the head of a queue has been called, and only its marker is ever written again.
    was_called: bool,
    waits_for_operator: bool,
    lost: bool,
}

impl Entry {
    fn new(id: Uuid, marker: Result<&Marker, &Unreadable>, keys: &OrderKeys) -> Self {
        let marker =
            marker.map_or_else(|fault| Cow::Owned(Marker::unreadable(fault)), Cow::Borrowed);
        Self {
            queue: keys.queue(id, &*marker),
            place: 0,
            since_seconds: (marker.since / 1000) as u32,
            holds_key: keys.held_by(&*marker).is_some(),
            was_called: !marker.is_queued(),
            waits_for_operator: marker.due == NEVER,
            lost: true,
        }
    }
}

/// The live markers, before they are put in order. By partition, since smaller maps grow gently.
pub struct Markers {
    live: Vec<ParkedSet<Entry>>,
    retry_starts: BTreeMap<i32, i64>,
    spool: FileSpool,
}

/// The parked events in queues, the oldest queue first.
pub struct Parked {
    entries: Vec<(Uuid, i32, Entry)>,
    queues: Vec<Range<u32>>,
    spool: FileSpool,
    codec: Arc<Codec>,
}

impl Operator {
    pub fn parked(&self) -> Result<Parked> {
        self.find_lost(self.markers()?.0)
    }

    /// Reads all of Redirected.
    pub(super) fn markers(&self) -> Result<(Markers, AuditLog)> {
        let manifest = &self.layout.manifest;
        let keys = OrderKeys::new(manifest.order(), fastrand::u64(..));
        let mut live: Vec<_> = (0..manifest.partitions)
            .map(|_| ParkedSet::default())
            .collect();
        let mut spool = FileSpool::default();
        let mut audit_log = AuditLog::default();
        let retry_starts = self.retry_starts();

        self.read_redirected(0..manifest.partitions, |mut fetched| {
            let record = RedirectedRecord::read(fetched.message.key(), fetched.message.value());
            let live = &mut live[fetched.partition.index as usize];
            let change = live.apply(&record, |id, marker| Some(Entry::new(id, marker, &keys)));
            let Some(change) = change else {
                return audit_log.take(record);
            };
            if let Some(entry) = live.get_mut(change.id) {
                entry.place = spool.put(0, &fetched.record()?).map_err(broken)?;
            }
            if let Some(replaced) = change.before {
                spool.free(replaced.place);
            }
            Ok(())
        })?;
        Ok((
            Markers {
                live,
                spool,
                retry_starts,
            },
            audit_log,
        ))
    }

    /// Reads Retry until each marker has met its record.
    pub(super) fn find_lost(
        &self,
        Markers {
            mut live,
            spool,
            retry_starts,
        }: Markers,
    ) -> Result<Parked> {
        let mut unmet: usize = live.iter().map(ParkedSet::len).sum();
        let mut entries = Vec::with_capacity(unmet);
        let partitions: Vec<_> = (0..)
            .zip(&live)
            .filter(|(_, live)| !live.is_empty())
            .map(|(index, _)| index)
            .collect();
        self.read_retry(partitions, retry_starts, |index, id, _| {
            if let Some(entry) = live[index as usize].get_mut(id).filter(|entry| entry.lost) {
                entry.lost = false;
                unmet -= 1;
            }
            Ok(if unmet == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        for (index, live) in (0..).zip(live) {
            entries.extend(live.iter().map(|(id, entry)| (id, index, entry)));
        }
        entries.sort_unstable_by_key(|(.., entry)| (entry.queue, !entry.was_called, entry.place));
        let mut queues: Vec<Range<u32>> = Vec::new();
        for queue in entries.chunk_by(|a, b| a.2.queue == b.2.queue) {
            let start = queues.last().map_or(0, |last| last.end);
            queues.push(start..start + queue.len() as u32);
        }
        queues.sort_unstable_by_key(|queue| {
            (
                entries[queue.start as usize].2.since_seconds,
                entries[queue.start as usize].2.place,
            )
        });
        Ok(Parked {
            entries,
            queues,
            spool,
            codec: self.codec.clone(),
        })
    }

    /// Where a marker is damaged, the event's own record says whose key it holds.
    pub(super) fn made_readable(&self, event: ParkedEvent) -> Result<ParkedEvent> {
        let envelope = if event.marker.offset < 0 {
            self.content(&event)?
        } else {
            None
        };
        let marker = envelope.map_or(event.marker, |envelope| {
            Marker::new(&envelope.event, &envelope.failure, 0, 0)
        });
        Ok(ParkedEvent { marker, ..event })
    }

    /// A parked event's last record in Retry. An earlier one may be from before it was mended.
    pub fn content(&self, event: &ParkedEvent) -> Result<Option<Envelope>> {
        let mut found = None;
        self.read_retry(
            vec![event.partition],
            self.retry_starts(),
            |_, id, fetched| {
                if id == event.id {
                    found = Envelope::open(fetched.record()?).ok();
                }
                Ok(ControlFlow::Continue(()))
            },
        )?;
        Ok(found)
    }

    /// A parked event with its value decoded too, and its record unless that is lost.
    pub fn whole(&self, event: ParkedEvent) -> Result<(ParkedEvent, Option<Record>)> {
        let envelope = if event.lost {
            None
        } else {
            self.content(&event)?
        };
        let Some(record) = envelope.map(|envelope| envelope.event.record) else {
            return Ok((event, None));
        };
        Ok((
            ParkedEvent {
                view: View::of(&self.codec, &event.marker.topic, &record),
                ..event
            },
            Some(record),
        ))
    }

    /// For each partition of Retry, an offset below which no parked event needs a record. Markers that
    /// are read after this have their records from there on.
    fn retry_starts(&self) -> BTreeMap<i32, i64> {
        let group = self.layout.manifest.retry_group();
        let positions = self.layout.manifest.retry_topic.as_ref().and_then(|topic| {
            Lookup::connect(&self.cluster, &group, Isolation::Uncommitted)
                .ok()?
                .positions(&group, topic)
                .ok()
        });
        positions
            .into_iter()
            .flatten()
            .filter_map(|(partition, _, listed)| Some((partition.index, listed?.offset)))
            .collect()
    }

    fn read_retry(
        &self,
        partitions: Vec<i32>,
        starts: BTreeMap<i32, i64>,
        mut visit: impl FnMut(
            i32,
            Uuid,
            &mut crate::kafka::client::reader::Fetched<'_>,
        ) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Some(topic) = self
            .layout
            .manifest
            .retry_topic
            .as_deref()
            .filter(|_| !partitions.is_empty())
        else {
            return Ok(());
        };
        let count = self.lookup.count(topic)?.unwrap_or(0);
        let mut scan = Scan::of(
            &self.lookup,
            topic,
            partitions.into_iter().filter(|index| *index < count),
        )?;
        for (index, start) in &starts {
            scan.ranges
                .entry(*index)
                .and_modify(|range| range.start = range.start.max(*start));
        }
        scan.read(
            &self.cluster,
            self.group(),
            Isolation::Committed,
            |mut fetched| match fetched
                .message
                .header(envelope::ID)
                .and_then(|id| Uuid::try_parse_ascii(id).ok())
            {
                Some(id) => visit(fetched.partition.index, id, &mut fetched),
                None => Ok(ControlFlow::Continue(())),
            },
        )
    }
}

impl Parked {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn held_keys(&self) -> usize {
        self.queues
            .iter()
            .filter(|queue| self.entries[queue.start as usize].2.holds_key)
            .count()
    }

    /// Held keys whose first event has not failed.
    pub fn busy_keys(&self) -> usize {
        let heads = self
            .queues
            .iter()
            .map(|queue| &self.entries[queue.start as usize].2);
        heads
            .filter(|head| head.holds_key && !head.was_called && !head.lost)
            .count()
    }

    /// The first event of the oldest queue that is not only busy.
    pub fn oldest_failing(&self) -> Result<Option<ParkedEvent>> {
        let mut heads = self.queues.iter().map(|queue| queue.start);
        heads
            .find(|index| self.entries[*index as usize].2.was_called)
            .map(|index| self.event(index))
            .transpose()
    }

    pub fn waiting_for_operator(&self) -> usize {
        self.entries
            .iter()
            .filter(|(.., entry)| entry.waits_for_operator)
            .count()
    }

    pub fn lost(&self) -> usize {
        self.entries.iter().filter(|(.., entry)| entry.lost).count()
    }

    /// Each queue, as the indexes of its events in order.
    pub fn queues(&self) -> &[Range<u32>] {
        &self.queues
    }

    /// The queue that has the event with this id or place on Source, and the event's index.
    pub fn find(&self, id: &str) -> Result<Option<(&Range<u32>, u32)>> {
        let choice = super::Choice::of_id(id);
        let uuid = id.parse::<Uuid>().ok();
        for (index, (known, ..)) in (0..).zip(&self.entries) {
            if uuid.map_or_else(
                || self.event(index).map(|event| choice.takes_parked(&event)),
                |uuid| Ok(uuid == *known),
            )? {
                return Ok(self
                    .queues
                    .iter()
                    .find(|queue| queue.contains(&index))
                    .map(|queue| (queue, index)));
            }
        }
        Ok(None)
    }

    pub fn event(&self, index: u32) -> Result<ParkedEvent> {
        let (id, partition, entry) = &self.entries[index as usize];
        let (_, record) = self.spool.get(entry.place).map_err(broken)?;
        let RedirectedRecord::Marker(_, marker) =
            RedirectedRecord::read(record.key.as_deref(), record.value.as_deref())
        else {
            return Err(broken("it has changed"));
        };
        let marker = marker.unwrap_or_else(|fault| Marker::unreadable(&fault));
        let view = View::of_key(
            &self.codec,
            &marker.topic,
            &Record {
                key: marker.key.clone(),
                ..Record::default()
            },
        );
        Ok(ParkedEvent {
            id: *id,
            partition: *partition,
            marker,
            lost: entry.lost,
            view,
        })
    }
}

impl super::Choice {
    pub fn takes_parked(
        &self,
        ParkedEvent {
            id, marker, view, ..
        }: &ParkedEvent,
    ) -> bool {
        let keys = view::spellings(
            &marker.key,
            [
                view.key.as_deref(),
                marker.ordered_by.as_ref().map(String::as_bytes),
            ],
        );
        // An event is also known by its place on Source.
        let place = format!("{}:{}:{}", marker.topic, marker.partition, marker.offset);
        let id: &dyn std::fmt::Display = if self.id.contains(&place) { &place } else { id };
        self.takes(id, &keys, &[&marker.code], marker.since)
    }
}

fn broken(error: impl std::fmt::Display) -> Error {
    failed!("cannot use a spool file: {error}; point TMPDIR at a writable disk")
}
