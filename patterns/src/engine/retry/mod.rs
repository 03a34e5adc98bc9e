//! The retry app's work on one Retry partition.

mod reconciliation;
mod requests;
mod schedule;

use std::collections::BTreeMap;

use reconciliation::Reconciliation;
use requests::Request;
use tracing::error;
use uuid::Uuid;

use super::context::Context;
use super::effect::{Partition, Stop};
use super::lane::{Lane, Statistics, Turn};
use super::retry::schedule::{Entry, Schedule};
use super::settings::Load;
use super::spool::Spool;
use super::takeover::{self, Facts, Step};
use super::transaction::{Destination, Work};
use crate::event::Event;
use crate::key::KeyId;
use crate::outcome::End;
use crate::pattern::Decision;
use crate::record::Record;
use crate::store::Unreadable;
use crate::store::envelope::{Envelope, Parking};
use crate::store::marker::{self, Marker};
use crate::store::redirected::RedirectedRecord;
use crate::store::request::{self, Action, Ticket};
use crate::{Map, Millis};

/// Records are deleted only below an offset that this owner committed at least this long ago.
const TRIM_AFTER: Millis = 10 * 60_000;

pub(super) struct RetryLane {
    partition: Partition,
    stage: Stage,
    reconciliation: Reconciliation,
    /// Records from this offset on are parked whatever the restored markers say.
    fresh_from: i64,
    /// The end of the log when this owner began.
    backlog_end: i64,
    schedule: Schedule,
    spool: Box<dyn Spool>,
    /// The events in calls, by their offset in Retry, and their weight.
    called: Map<u64, Called>,
    called_bytes: usize,
    /// For each key that lost events block, how many.
    lost: Map<KeyId, usize>,
    position: i64,
    finished: Work,
    requests: BTreeMap<Ticket, Request>,
    reviewed_at: Millis,
    /// The last offset committed, and the last one trimmed to.
    committed: i64,
    trimmed: i64,
    /// The next offset to trim to, and a time when it had been committed.
    checkpoint: Option<(i64, Millis)>,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Restoring,
    /// Reading the backlog. A lost event may belong before any other, so no call is made yet.
    Indexing,
    Running,
}

struct Called {
    event: Event,
    parking: Parking,
    since: Millis,
    queue: KeyId,
    place: u64,
}

impl RetryLane {
    pub fn boxed(partition: &Partition, cx: &Context) -> Box<dyn Lane> {
        Box::new(Self {
            partition: partition.clone(),
            stage: Stage::Restoring,
            reconciliation: Reconciliation::default(),
            fresh_from: 0,
            backlog_end: 0,
            schedule: Schedule::default(),
            spool: (cx.new_spool)(),
            called: Map::default(),
            called_bytes: 0,
            lost: Map::default(),
            position: 0,
            finished: Work::default(),
            requests: BTreeMap::new(),
            reviewed_at: 0,
            committed: 0,
            trimmed: 0,
            checkpoint: None,
        })
    }

    fn index(
        &mut self,
        offset: i64,
        timestamp: Millis,
        record: Record,
        cx: &mut Context,
    ) -> Result<(), Unreadable> {
        let (event, parking) = open(record.clone(), cx)?;
        let first = (event.attempt, parking.due);
        let progress = self.reconciliation.meet(parking.id, first);
        let Some((attempts, due)) = progress.or((offset >= self.fresh_from).then_some(first))
        else {
            return Ok(());
        };
        match self.spool.put(timestamp, &record) {
            Ok(place) => {
                let queue = cx.keys.queue(parking.id, &event);
                self.schedule.push(
                    queue,
                    Entry {
                        offset,
                        place,
                        attempts,
                        due: cx.to_monotonic(due),
                    },
                );
            }
            Err(error) => self.break_down(&error, cx),
        }
        Ok(())
    }

    /// Brings a head's event back from the spool, with its calls so far.
    fn load(
        &mut self,
        queue: KeyId,
        Entry {
            place, attempts, ..
        }: Entry,
        cx: &mut Context,
    ) -> Option<Called> {
        let loaded = self
            .spool
            .get(place)
            .map_err(|error| error.to_string())
            .and_then(|(since, record)| {
                let (event, parking) = open(record, cx).map_err(|fault| fault.to_string())?;
                Ok(Called {
                    event: Event {
                        attempt: attempts,
                        ..event
                    },
                    parking,
                    since,
                    queue,
                    place,
                })
            });
        loaded.inspect_err(|error| self.break_down(error, cx)).ok()
    }

    /// Writes down what became of a head that was taken.
    fn end(
        &mut self,
        Called {
            event,
            parking,
            since,
            queue,
            place,
        }: Called,
        decision: Decision,
        cx: &Context,
    ) {
        self.allow_split();
        let (work, source, here) = (&mut self.finished, event.partition(), self.partition.index);
        match decision {
            Decision::Park(failure, due) => {
                work.end(&event, End::Parked);
                work.write(
                    Destination::Redirected,
                    here,
                    Marker::new(&event, &failure, since, cx.to_wall(due)).record(parking.id),
                );
                return self.schedule.postpone(queue, event.attempt, due);
            }
            Decision::Deliver(outputs) => {
                work.end(&event, End::Target);
                for output in outputs {
                    work.write_output(&event, output);
                }
            }
            Decision::DeadLetter(failure) => {
                work.end(&event, End::DeadLetter);
                work.write(
                    Destination::DeadLetter,
                    source,
                    cx.seal(event, failure, None),
                );
            }
            Decision::Wait(..) | Decision::Halt(_) => return,
        }
        work.write(Destination::Redirected, here, marker::tombstone(parking.id));
        self.spool.free(place);
        self.schedule.finish(queue, cx.now);
    }

    /// The markers say what is parked, so any part of the work may go with the last offset again.
    fn allow_split(&mut self) {
        self.finished.allow_split(self.committed.max(self.trimmed));
    }

    /// Notes that a marker is no longer live. If its event was lost, its key may go on.
    fn forget(&mut self, id: Uuid) {
        if let Some(key) = self.reconciliation.forget(id)
            && let Some(count) = self.lost.get_mut(&key)
        {
            *count -= 1;
            if *count == 0 {
                self.lost.remove(&key);
                self.schedule.unblock(key);
            }
        }
    }

    /// The index now lacks an event, so nothing more may be called or committed.
    fn break_down(&mut self, error: &dyn std::fmt::Display, cx: &mut Context) {
        (self.stage, self.backlog_end) = (Stage::Indexing, i64::MAX);
        cx.halt(Stop::Spool(error.to_string()));
    }

    fn hold_keys_of_lost_events(&mut self) {
        self.reconciliation.close();
        if let Some((id, _)) = self.reconciliation.unmet.iter().next() {
            error!(
                "{}: {} parked events are lost, such as the one with the id {id}: their markers are live, but their records are gone or damaged; their keys stay held",
                self.partition,
                self.reconciliation.unmet.len(),
            );
        }
        for key in self.reconciliation.unmet.iter().filter_map(|(_, key)| key) {
            *self.lost.entry(key).or_default() += 1;
            self.schedule.block(key);
        }
    }
}

fn open(record: Record, cx: &Context) -> Result<(Event, Parking), Unreadable> {
    match Envelope::open(record)? {
        Envelope {
            event,
            group,
            parking: Some(parking),
            ..
        } if group == cx.settings.manifest.group => Ok((event, parking)),
        _ => Err(Unreadable::Damaged(
            "it is not a parked event of this group".into(),
        )),
    }
}

impl Lane for RetryLane {
    fn takeover(&self) -> &'static [Step] {
        takeover::RETRY
    }

    fn redirected(&self, _: &Context) -> i32 {
        self.partition.index
    }

    fn read_redirected(&mut self, record: &RedirectedRecord, cx: &mut Context) {
        if self.stage == Stage::Restoring {
            self.reconciliation.restore(record, &cx.keys);
        }
        match (record, &self.stage) {
            (RedirectedRecord::Tombstone(id), Stage::Indexing | Stage::Running) => self.forget(*id),
            (RedirectedRecord::Request(ticket, Ok(marker)), _) => {
                self.requests.insert(
                    *ticket,
                    Request {
                        marker: marker.clone(),
                        first_missed: None,
                    },
                );
            }
            (RedirectedRecord::Closed(ticket), _) => drop(self.requests.remove(ticket)),
            _ => {}
        }
    }

    fn restored(&mut self) {
        (self.stage, self.backlog_end) = (Stage::Indexing, i64::MAX);
    }

    /// The committed offset plays no part, so resetting it loses nothing.
    fn begin(&mut self, facts: &Facts, cx: &mut Context) -> Result<i64, Stop> {
        (self.fresh_from, self.backlog_end) = (facts.last_stable, facts.high_watermark);
        self.trimmed = facts.log_start;
        self.reached(facts.log_start, cx);
        Ok(facts.log_start)
    }

    fn read(&mut self, offset: i64, timestamp: Millis, record: Record, cx: &mut Context) {
        if let Err(fault) = self.index(offset, timestamp, record, cx) {
            error!("cannot read {} offset {offset}: {fault}", self.partition);
        }
        self.reached(offset + 1, cx);
    }

    fn reached(&mut self, position: i64, _: &mut Context) {
        self.position = position;
        if self.stage == Stage::Indexing && position >= self.backlog_end {
            self.hold_keys_of_lost_events();
            self.stage = Stage::Running;
        }
    }

    fn advance(&mut self, room: Load, cx: &mut Context) -> bool {
        self.review_requests(room, cx);
        self.wakes().is_some_and(|due| due <= cx.now)
            && self.called_bytes < cx.settings.window.bytes
            && !self.finished.load().reaches(room)
            && !self.finished.load().reaches(cx.finished_room())
    }

    fn take_turn(&mut self, cx: &mut Context) -> Option<Turn> {
        let (queue, entry) = self.schedule.take_due(cx.now)?;
        let mut called = self.load(queue, entry, cx)?;
        let event = &mut called.event;
        event.attempt = event.attempt.saturating_add(1);
        let key = cx.keys.of(event);
        self.called_bytes += event.record.weight();
        self.called.insert(entry.offset as u64, called);
        Some(Turn {
            slot: entry.offset as u64,
            key,
        })
    }

    fn event(&mut self, slot: u64) -> &mut Event {
        &mut self
            .called
            .get_mut(&slot)
            .expect("an event is kept until it is settled")
            .event
    }

    fn settle(&mut self, slot: u64, decision: Decision, cx: &mut Context) {
        if let Some(called) = self.called.remove(&slot) {
            self.called_bytes -= called.event.record.weight();
            self.end(called, decision, cx);
        }
    }

    fn withdraw(&mut self, slot: u64, cx: &mut Context) -> bool {
        let ticket = Ticket {
            action: Action::Skip,
            id: self.called[&slot].parking.id,
        };
        let Some(request) = self.requests.remove(&ticket) else {
            return false;
        };
        self.event(slot).attempt -= 1;
        self.settle(
            slot,
            Decision::DeadLetter(request::skipped(&request.marker)),
            cx,
        );
        self.finished.write(
            Destination::Redirected,
            self.partition.index,
            ticket.tombstone(),
        );
        true
    }

    /// Content is on the spool, so there is always room to read ahead.
    fn unfinished(&self) -> Load {
        Load::default()
    }

    fn finished(&self) -> &Work {
        &self.finished
    }

    fn offset(&self) -> Option<i64> {
        (self.stage == Stage::Running).then(|| {
            self.schedule
                .oldest()
                .map_or(self.position, |(offset, _)| offset)
        })
    }

    fn finished_mut(&mut self) -> &mut Work {
        &mut self.finished
    }

    fn committed(&mut self, offset: i64, _: &Context) {
        self.committed = offset;
    }

    fn take_trim(&mut self, cx: &Context) -> Option<i64> {
        // A damaged record is all that is left of a lost event.
        if self.committed <= self.trimmed || !self.reconciliation.unmet.is_empty() {
            return None;
        }
        self.checkpoint.get_or_insert((self.committed, cx.now));
        (self.trimmed, _) = self
            .checkpoint
            .take_if(|(_, at)| cx.now - *at >= TRIM_AFTER)?;
        Some(self.trimmed)
    }

    fn wakes(&self) -> Option<Millis> {
        self.schedule
            .next_due()
            .filter(|_| self.stage == Stage::Running)
    }

    fn statistics(&self) -> Statistics {
        let lost = if self.stage == Stage::Running {
            self.reconciliation.unmet.len()
        } else {
            0
        };
        let oldest_parked = self
            .schedule
            .oldest()
            .and_then(|(_, place)| Some(self.spool.get(place).ok()?.0));
        Statistics {
            lost,
            oldest_parked,
            ..Statistics::default()
        }
    }
}
