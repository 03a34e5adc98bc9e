//! Copies long-stuck events to the end of Retry, so that they do not pin all that came after them.
//!
//! A round begins when twice as much has finished as is parked, and copies the queues that were
//! there when the round before began. So copying adds at most a half to what passes through Retry.
//!
//! The main app may park more of a key's events in between the copies. Each copy therefore names the
//! offset of its event's first record, and a new owner sorts the queue by that.

use super::RetryLane;
use super::schedule::Entry;
use crate::engine::context::Context;
use crate::engine::settings::Load;
use crate::engine::transaction::Destination;
use crate::event::Event;
use crate::key::KeyId;
use crate::store::envelope::{Envelope, FirstRecord, Parking};

/// About what siding's headers add to an event on Retry, in bytes.
const HEADERS: usize = 300;

#[derive(Default)]
pub(super) struct Relocation {
    parked_bytes: usize,
    /// What has finished since the last round began.
    finished_bytes: usize,
    /// How far Retry had been read when the last round began.
    round_began_at: i64,
    /// During a round, queues with an event below this offset are copied.
    stuck_below: i64,
    /// The copies that a new owner has read.
    copies: Vec<(KeyId, Version)>,
}

/// One of an event's records.
struct Version {
    first_offset: i64,
    entry: Entry,
    /// It is the first that was read for a live marker.
    is_live: bool,
}

impl Relocation {
    pub fn count_read(&mut self, event: &Event, is_live: bool) {
        let count = if is_live {
            &mut self.parked_bytes
        } else {
            &mut self.finished_bytes
        };
        *count += event.record.size() + HEADERS;
    }

    pub fn count_finished(&mut self, event: &Event) {
        let bytes = event.record.size() + HEADERS;
        self.parked_bytes = self.parked_bytes.saturating_sub(bytes);
        self.finished_bytes += bytes;
    }

    pub fn add_copy(&mut self, queue: KeyId, first_offset: i64, entry: Entry, is_live: bool) {
        self.copies.push((
            queue,
            Version {
                first_offset,
                entry,
                is_live,
            },
        ));
    }
}

impl RetryLane {
    pub(super) fn relocate(&mut self, room: Load, cx: &mut Context) {
        let state = &mut self.relocation;
        if state.finished_bytes >= cx.settings.window.bytes.max(2 * state.parked_bytes) {
            state.stuck_below = std::mem::replace(&mut state.round_began_at, self.position);
            state.finished_bytes = 0;
        }

        // Retries keep half of the room. A queue is copied from its end, so its offsets never fall.
        while let Some((offset, queue)) = self.schedule.oldest()
            && offset < self.relocation.stuck_below
            && self.has_room(room.share(2), cx)
            && let Some(index) = self
                .schedule
                .last_below(queue, self.relocation.round_began_at)
        {
            self.copy(queue, index, self.relocation.round_began_at, cx, |_| {});
        }
    }

    /// Writes an event to Retry again, changed so. That record will be at `offset` or later.
    pub(super) fn copy(
        &mut self,
        queue: KeyId,
        index: usize,
        offset: i64,
        cx: &mut Context,
        change: impl FnOnce(&mut Event),
    ) -> Option<()> {
        let entry = self.schedule.get(queue, index)?;
        let (since, mut envelope, parking) = self.load_envelope(entry, cx)?;
        let first = parking.first.unwrap_or(FirstRecord {
            offset: entry.offset,
            timestamp: since,
        });
        change(&mut envelope.event);
        let record = Envelope {
            parking: Some(Parking {
                first: Some(first),
                ..parking
            }),
            ..envelope
        }
        .seal();

        let spooled = self.spool.put(since, &record);
        let place = self.or_break_down(spooled, cx)?;
        self.spool.free(entry.place);
        self.schedule.relocate(queue, index, offset, place);
        self.finished.allow_split();
        self.finished
            .write(Destination::Retry, self.partition.index, record);
        Some(())
    }

    /// Puts the copies that a new owner has read in their places. An event's last record counts.
    pub(super) fn merge_copies(&mut self) {
        self.relocation.round_began_at = self.position;
        let mut copies = std::mem::take(&mut self.relocation.copies);
        copies.sort_by_key(|(queue, _)| *queue);

        while let Some(&(queue, _)) = copies.last() {
            let originals = self.schedule.take_queue(queue).into_iter();
            let mut versions: Vec<_> = originals
                .map(|entry| Version {
                    first_offset: entry.offset,
                    entry,
                    is_live: true,
                })
                .collect();
            let start = copies.partition_point(|(other, _)| *other < queue);
            versions.extend(copies.drain(start..).map(|(_, version)| version));
            versions.sort_by_key(|version| version.first_offset);
            self.merge(queue, &versions);
        }
    }

    fn merge(&mut self, queue: KeyId, versions: &[Version]) {
        let mut entries = Vec::new();
        for event in versions.chunk_by(|a, b| a.first_offset == b.first_offset) {
            let Entry { offset, place, .. } = event[event.len() - 1].entry;
            let live = event.iter().find(|version| version.is_live);
            let unused = &event[..event.len() - usize::from(live.is_some())];
            unused
                .iter()
                .for_each(|version| self.spool.free(version.entry.place));
            entries.extend(live.map(|live| Entry {
                offset,
                place,
                ..live.entry
            }));
        }

        // Only a copy's offset can be above a later event's, so an original keeps its own.
        let mut lowest = i64::MAX;
        for entry in entries.iter_mut().rev() {
            lowest = lowest.min(entry.offset);
            entry.offset = lowest;
        }
        entries
            .into_iter()
            .for_each(|entry| self.schedule.push(queue, entry));
    }
}
