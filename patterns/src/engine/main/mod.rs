//! The main app's work on one Source partition.

mod replays;
mod start;
mod window;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use replays::Replays;
use uuid::Uuid;
use window::Window;

use super::context::Context;
use super::effect::{Partition, Stop};
use super::lane::{Lane, Statistics, Turn};
use super::settings::Load;
use super::takeover::{self, Facts, Step};
use super::transaction::{Destination, Work};
use crate::dispatch::policy::Move;
use crate::event::{Event, Idempotency, Origin};
use crate::key::KeyId;
use crate::outcome::End;
use crate::outcome::Failure;
use crate::pattern::Order;
use crate::pattern::held_keys::HeldKeys;
use crate::pattern::ordered_redirect::{self, Admission, LingerBudget};
use crate::record::Record;
use crate::store::claim::Claim;
use crate::store::envelope::Parking;
use crate::store::marker::Marker;
use crate::store::redirected::RedirectedRecord;
use crate::store::request::{Action, Ticket};
use crate::{Map, Millis};

pub(super) struct MainLane {
    partition: Partition,
    /// Known once the partition is taken over.
    origin: Option<Arc<Origin>>,
    /// The id of the topic on which the group has committed before.
    claimed: Option<String>,
    is_restored: bool,
    /// No call is made before the starting position is committed.
    anchored: bool,
    held: HeldKeys,
    window: Window<Event, Ended>,
    /// The weight of the window's events, and of the outputs among them.
    event_bytes: usize,
    output_bytes: usize,
    callable: BinaryHeap<Reverse<u64>>,
    lingering: Map<KeyId, u64>,
    linger_budget: LingerBudget,
    replays: Replays,
    /// The replays in the window: the slot, the request, and the Source offset that follows it.
    replaying: VecDeque<(u64, Uuid, i64)>,
    position: i64,
    finished: Work,
}

/// How an event has ended, while it waits for those before it.
enum Ended {
    Delivered(Vec<Record>),
    Parked(Box<(Failure, Parking)>),
    DeadLetter(Box<Failure>),
}

impl MainLane {
    pub fn boxed(partition: &Partition, cx: &Context) -> Box<dyn Lane> {
        Box::new(Self {
            partition: partition.clone(),
            origin: None,
            claimed: None,
            is_restored: false,
            anchored: false,
            held: HeldKeys::default(),
            window: Window::default(),
            event_bytes: 0,
            output_bytes: 0,
            callable: BinaryHeap::new(),
            lingering: Map::default(),
            linger_budget: LingerBudget::default(),
            replays: Replays::new((cx.new_spool)()),
            replaying: VecDeque::new(),
            position: 0,
            finished: Work::default(),
        })
    }

    fn is_ours(&self, topic: &str, partition: i32) -> bool {
        partition == self.partition.index && topic == &*self.partition.topic
    }

    fn push(&mut self, event: Event, cx: &Context) -> u64 {
        let key = match cx.rules().order {
            Order::Partition => Some(KeyId::WHOLE_PARTITION),
            Order::Key => event.key().map(|key| cx.hasher.key(event.topic(), event.partition(), key)),
        };
        self.event_bytes += event.record.weight();
        self.window.push(event, key)
    }

    /// Decides on an event whose turn has come.
    fn admit(&mut self, slot: u64, cx: &mut Context) {
        let Some(key) = self.window.key(slot).filter(|_| cx.rules().holds_keys) else {
            return self.callable.push(Reverse(slot));
        };
        match ordered_redirect::admit(key, &self.held, &mut self.linger_budget, cx.now) {
            Admission::Call => self.callable.push(Reverse(slot)),
            Admission::Linger => drop(self.lingering.insert(key, slot)),
            Admission::Park => {
                let failure = Failure::new("held", "an earlier event of this key is parked");
                self.settle(Turn { slot, key: Some(key) }, Move::Park(failure, cx.now), cx);
            }
        }
    }

    /// Turns an event that has ended, with all before it, into records to write.
    fn write(&mut self, event: Event, end: Ended, cx: &Context) {
        let (work, source) = (&mut self.finished, self.partition.index);
        self.event_bytes -= event.record.weight();
        match end {
            Ended::Delivered(outputs) => {
                work.end(&event, End::Target);
                for output in outputs {
                    self.output_bytes -= output.weight();
                    work.write_output(&event, output);
                }
            }
            Ended::Parked(parked) => {
                let ((failure, parking), index) = (*parked, cx.settings.manifest.partition_for(source));
                work.end(&event, End::Parked);
                let marker = Marker::new(&event, &failure, cx.to_wall(cx.now), parking.due);
                work.write(Destination::Redirected, index, marker.record(parking.id));
                work.write(Destination::Retry, index, cx.seal(event, failure, Some(parking)));
            }
            Ended::DeadLetter(failure) => {
                work.end(&event, End::DeadLetter);
                work.write(Destination::DeadLetter, source, cx.seal(event, *failure, None));
            }
        }
    }

    /// With too many outputs in memory, only the call that lets them out may be made.
    fn may_call(&self, slot: u64, room: Load) -> bool {
        self.output_bytes < room.bytes || self.window.front().is_some_and(|(first, _)| first == slot)
    }
}

impl Lane for MainLane {
    fn takeover(&self) -> &'static [Step] {
        takeover::MAIN
    }

    fn redirected(&self, cx: &Context) -> i32 {
        cx.settings.manifest.partition_for(self.partition.index)
    }

    fn read_redirected(&mut self, record: &RedirectedRecord, cx: &mut Context) {
        match record {
            RedirectedRecord::Marker(id, Ok(marker)) if self.is_ours(&marker.topic, marker.partition) => {
                self.held.insert(*id, cx.held_key(&marker.topic, marker.partition, marker.key.as_deref()));
            }
            RedirectedRecord::Marker(id, Ok(_)) => self.held.forget_unreadable(*id),
            RedirectedRecord::Marker(id, Err(_)) => self.held.insert_unreadable(*id),
            RedirectedRecord::Tombstone(id) => {
                if let Some(slot) = self.held.remove(*id, cx.now).and_then(|key| self.lingering.remove(&key)) {
                    self.admit(slot, cx);
                }
            }
            // A later claim may be newer than the committed offset that it is compared with.
            RedirectedRecord::Claim(Ok(claim)) if !self.is_restored && self.is_ours(&claim.topic, claim.partition) => {
                self.claimed = Some(claim.topic_id.clone());
            }
            RedirectedRecord::Replay(id, Ok(event)) if self.is_ours(event.topic(), event.partition()) => {
                self.replays.request(*id, event).unwrap_or_else(|stop| cx.halt(stop));
            }
            RedirectedRecord::Closed(Ticket { action: Action::Replay, id }) => self.replays.close(*id),
            _ => {}
        }
    }

    fn restored(&mut self) {
        self.is_restored = true;
    }

    fn begin(&mut self, facts: &Facts, cx: &mut Context) -> Result<i64, Stop> {
        let Partition { topic, index } = self.partition.clone();
        if self.held.parked() > 0 && !cx.rules().parks {
            return Err(Stop::Refused(format!(
                "{} has parked events, which --pattern {} would orphan; run the pattern that parked them until they are finished",
                self.partition,
                cx.rules().name
            )));
        }
        let claimed = self.claimed.as_ref() == Some(&facts.topic_id);
        self.position = start::position(&self.partition, facts, claimed, &cx.settings)?;
        self.anchored = claimed;
        if !claimed {
            let claim = Claim { topic: topic.to_string(), partition: index, topic_id: facts.topic_id.clone() };
            self.finished.write(Destination::Redirected, self.redirected(cx), claim.record());
        }
        let scope = format!("{}\0{topic}\0{}", cx.settings.manifest.group, facts.topic_id);
        let prefix = format!("{}-{index}", Uuid::new_v5(&Uuid::NAMESPACE_OID, scope.as_bytes()).simple());
        self.origin = Some(Arc::new(Origin { topic, partition: index, idempotency: Idempotency::Prefix(prefix) }));
        Ok(self.position)
    }

    fn reads(&self, cx: &Context) -> bool {
        cx.settings.reads_source
    }

    fn read(&mut self, offset: i64, timestamp: Millis, record: Record, cx: &mut Context) {
        let origin = self.origin.clone().expect("a lane reads only after it has begun");
        self.position = offset + 1;
        self.push(Event { origin, offset, timestamp, attempt: 0, record }, cx);
    }

    fn reached(&mut self, position: i64, _: &mut Context) {
        self.position = position;
    }

    fn advance(&mut self, room: Load, cx: &mut Context) -> bool {
        if self.wakes().is_some_and(|end| end <= cx.now) {
            for slot in std::mem::take(&mut self.lingering).into_values() {
                self.admit(slot, cx);
            }
        }
        while !self.replays.is_empty()
            && self.replaying.len() < room.share(4).events
            && self.event_bytes < room.bytes
            && !cx.draining
        {
            match self.replays.take() {
                Ok(Some((id, event))) => {
                    let slot = self.push(event, cx);
                    self.replaying.push_back((slot, id, self.position));
                }
                Ok(None) => {}
                Err(stop) => cx.halt(stop),
            }
        }
        while self.anchored && !self.finished.load().reaches(cx.finished_room()) {
            let slot = match self.window.next_unblocked() {
                // At the limit, events that were looked at still go on: some behind them count as
                // parked, and can't reach Retry before they end.
                None if self.callable.is_empty() && cx.parked < cx.settings.max_parked => self.window.next_unseen(),
                unblocked => unblocked,
            };
            match slot {
                Some(slot) => self.admit(slot, cx),
                None => {
                    return self.callable.peek().is_some_and(|Reverse(slot)| self.may_call(*slot, room));
                }
            }
        }
        false
    }

    fn take_turn(&mut self, _: &mut Context) -> Option<Turn> {
        let Reverse(slot) = self.callable.pop()?;
        self.window.event(slot).attempt = 1;
        Some(Turn { slot, key: self.window.key(slot) })
    }

    fn event(&mut self, slot: u64) -> &mut Event {
        self.window.event(slot)
    }

    fn settle(&mut self, turn: Turn, step: Move, cx: &mut Context) {
        let end = match step {
            Move::Deliver(outputs) => {
                self.output_bytes += outputs.iter().map(Record::weight).sum::<usize>();
                Ended::Delivered(outputs)
            }
            Move::Park(failure, due) => {
                let id = cx.new_id();
                self.held.insert(id, turn.key.filter(|_| cx.rules().holds_keys));
                cx.parked += 1;
                Ended::Parked(Box::new((failure, Parking { id, due: cx.to_wall(due) })))
            }
            Move::DeadLetter(failure) => Ended::DeadLetter(Box::new(failure)),
        };
        self.window.end(turn.slot, end);
        while let Some((slot, event, end)) = self.window.pop() {
            self.write(event, end, cx);
            if let Some((_, id, _)) = self.replaying.pop_front_if(|(replay, ..)| *replay == slot) {
                let index = self.redirected(cx);
                self.finished.write(Destination::Redirected, index, Ticket { action: Action::Replay, id }.tombstone());
            }
            if let Some(offset) = self.offset() {
                self.finished.allow_split(offset);
            }
        }
    }

    fn unfinished(&self) -> Load {
        Load { events: self.window.len(), bytes: self.event_bytes }
    }

    fn finished(&self) -> &Work {
        &self.finished
    }

    fn offset(&self) -> Option<i64> {
        Some(match (self.window.front(), self.replaying.front()) {
            (Some((first, _)), Some((replay, _, next))) if first == *replay => *next,
            (Some((_, event)), _) => event.offset,
            (None, _) => self.position,
        })
    }

    fn finished_mut(&mut self) -> &mut Work {
        &mut self.finished
    }

    fn committed(&mut self, _: i64, _: &Context) {
        self.anchored = true;
    }

    fn wakes(&self) -> Option<Millis> {
        self.linger_budget.ends().filter(|_| !self.lingering.is_empty())
    }

    fn parked(&self) -> usize {
        self.held.parked()
    }

    fn statistics(&self) -> Statistics {
        Statistics { parked: self.held.parked(), held_keys: self.held.held(), ..Statistics::default() }
    }
}
