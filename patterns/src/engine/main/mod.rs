//! The main app's work on one Source partition.

mod parked;
mod replays;
mod start;
mod window;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use parked::Parked;
use replays::Replays;
use uuid::Uuid;
use window::Window;

use super::context::Context;
use super::effect::{Partition, Stop};
use super::lane::{Lane, Statistics, Turn};
use super::settings::Load;
use super::takeover::{self, Facts, Step};
use super::transaction::{Destination, Work};
use crate::event::{Event, Idempotency, Origin};
use crate::key::{KeyId, Order};
use crate::outcome::{End, Failure};
use crate::pattern::Decision;
use crate::pattern::lingering::LingerBudget;
use crate::pattern::ordered_redirect::{self, Admission};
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
    parked: Parked,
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

/// What was decided for an event, while it waits for those before it.
struct Ended {
    outputs: Vec<Record>,
    /// For a dead letter, or with a parking for an event that is parked.
    failure: Option<Box<(Failure, Option<Parking>)>>,
}

impl MainLane {
    pub fn boxed(partition: &Partition, cx: &Context) -> Box<dyn Lane> {
        Box::new(Self {
            partition: partition.clone(),
            origin: None,
            claimed: None,
            is_restored: false,
            anchored: false,
            parked: Parked::default(),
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

    fn push(&mut self, event: Event, cx: &Context) -> u64 {
        let key = cx.keys.of(&event);
        self.event_bytes += event.record.weight();
        self.window.push(event, key)
    }

    /// Decides on an event whose turn has come.
    fn admit(&mut self, slot: u64, cx: &mut Context) {
        let Some(key) = self
            .window
            .key(slot)
            .filter(|_| cx.rules().order == Order::HeldKey)
        else {
            return self.callable.push(Reverse(slot));
        };
        match ordered_redirect::admit(key, &self.parked.held) {
            Admission::Call => self.callable.push(Reverse(slot)),
            Admission::Redirect(hold) if self.linger_budget.allows(hold, cx.now) => {
                self.lingering.insert(key, slot);
            }
            Admission::Redirect(_) => {
                let failure = Failure::new("held", "an earlier event of this key is parked");
                self.settle(slot, Decision::Park(failure, cx.now), cx);
            }
        }
    }

    /// Turns an event that has ended, with all before it, into records to write.
    fn write(&mut self, event: Event, end: Ended, cx: &Context) {
        let (work, source) = (&mut self.finished, self.partition.index);
        self.event_bytes -= event.record.weight();
        match end.failure.map(|boxed| *boxed) {
            None => {
                work.end(&event, End::Target);
                for output in end.outputs {
                    self.output_bytes -= output.weight();
                    work.write_output(&event, output);
                }
            }
            Some((failure, Some(parking))) => {
                let index = cx.settings.manifest.partition_for(source);
                work.end(&event, End::Parked);
                let marker = Marker::new(&event, &failure, cx.to_wall(cx.now), parking.due);
                work.write(Destination::Redirected, index, marker.record(parking.id));
                work.write(
                    Destination::Retry,
                    index,
                    cx.seal(event, failure, Some(parking)),
                );
            }
            Some((failure, None)) => {
                work.end(&event, End::DeadLetter);
                work.write(
                    Destination::DeadLetter,
                    source,
                    cx.seal(event, failure, None),
                );
            }
        }
    }

    /// With too many outputs in memory, only the call that lets them out may be made.
    fn may_call(&self, slot: u64, room: Load) -> bool {
        self.output_bytes < room.bytes
            || self.window.front().is_some_and(|(first, _)| first == slot)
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
        if let Some(key) = self.parked.read(record, &self.partition, &cx.keys, cx.now)
            && self.parked.held.hold(key).is_none()
            && let Some(slot) = self.lingering.remove(&key)
        {
            self.admit(slot, cx);
        }
        match record {
            // A later claim may be newer than the committed offset that it is compared with.
            RedirectedRecord::Claim(Ok(claim))
                if !self.is_restored && self.partition.is(&claim.topic, claim.partition) =>
            {
                self.claimed = Some(claim.topic_id.clone());
            }
            RedirectedRecord::Replay(id, Ok(event))
                if self.partition.is(event.topic(), event.partition()) =>
            {
                self.replays
                    .request(*id, event)
                    .unwrap_or_else(|stop| cx.halt(stop));
            }
            RedirectedRecord::Closed(Ticket {
                action: Action::Replay,
                id,
            }) => self.replays.close(*id),
            _ => {}
        }
    }

    fn restored(&mut self) {
        self.is_restored = true;
    }

    fn begin(&mut self, facts: &Facts, cx: &mut Context) -> Result<i64, Stop> {
        let Partition { topic, index } = self.partition.clone();
        if self.parked.len() > 0 && !cx.rules().parks {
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
            let claim = Claim {
                topic: topic.to_string(),
                partition: index,
                topic_id: facts.topic_id.clone(),
            };
            self.finished
                .write(Destination::Redirected, self.redirected(cx), claim.record());
        }
        let scope = format!(
            "{}\0{topic}\0{}",
            cx.settings.manifest.group, facts.topic_id
        );
        let prefix = format!(
            "{}-{index}",
            Uuid::new_v5(&Uuid::NAMESPACE_OID, scope.as_bytes()).simple()
        );
        self.origin = Some(Arc::new(Origin {
            topic,
            partition: index,
            idempotency: Idempotency::Prefix(prefix),
        }));
        Ok(self.position)
    }

    fn reads(&self, cx: &Context) -> bool {
        cx.settings.reads_source
    }

    fn read(&mut self, offset: i64, timestamp: Millis, record: Record, cx: &mut Context) {
        let origin = self
            .origin
            .clone()
            .expect("a lane reads only after it has begun");
        self.position = offset + 1;
        self.push(
            Event {
                origin,
                offset,
                timestamp,
                attempt: 0,
                record,
            },
            cx,
        );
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
                None if self.callable.is_empty() && cx.parked < cx.settings.max_parked => {
                    self.window.next_unseen()
                }
                unblocked => unblocked,
            };
            match slot {
                Some(slot) => self.admit(slot, cx),
                None => {
                    return self
                        .callable
                        .peek()
                        .is_some_and(|Reverse(slot)| self.may_call(*slot, room));
                }
            }
        }
        false
    }

    fn take_turn(&mut self, _: &mut Context) -> Option<Turn> {
        let Reverse(slot) = self.callable.pop()?;
        self.window.event(slot).attempt = 1;
        Some(Turn {
            slot,
            key: self.window.key(slot),
        })
    }

    fn event(&mut self, slot: u64) -> &mut Event {
        self.window.event(slot)
    }

    fn settle(&mut self, slot: u64, decision: Decision, cx: &mut Context) {
        let failed = |failure, parking| Ended {
            outputs: Vec::new(),
            failure: Some(Box::new((failure, parking))),
        };
        let ended = match decision {
            Decision::Deliver(outputs) => {
                self.output_bytes += outputs.iter().map(Record::weight).sum::<usize>();
                Ended {
                    outputs,
                    failure: None,
                }
            }
            Decision::Park(failure, due) => {
                let id = cx.new_id();
                self.parked
                    .park(id, cx.keys.held_by(self.window.event(slot)));
                cx.parked += 1;
                failed(
                    failure,
                    Some(Parking {
                        id,
                        due: cx.to_wall(due),
                    }),
                )
            }
            Decision::DeadLetter(failure) => failed(failure, None),
            Decision::Wait(..) | Decision::Halt(_) => return,
        };
        self.window.end(slot, ended);
        while let Some((slot, event, end)) = self.window.pop() {
            self.write(event, end, cx);
            if let Some((_, id, _)) = self.replaying.pop_front_if(|(replay, ..)| *replay == slot) {
                let index = self.redirected(cx);
                self.finished.write(
                    Destination::Redirected,
                    index,
                    Ticket {
                        action: Action::Replay,
                        id,
                    }
                    .tombstone(),
                );
            }
            if let Some(offset) = self.offset() {
                self.finished.allow_split(offset);
            }
        }
    }

    fn unfinished(&self) -> Load {
        Load {
            events: self.window.len(),
            bytes: self.event_bytes,
        }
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
        self.linger_budget
            .ends()
            .filter(|_| !self.lingering.is_empty())
    }

    fn parked(&self) -> usize {
        self.parked.len()
    }

    fn statistics(&self) -> Statistics {
        Statistics {
            parked: self.parked.len(),
            held_keys: self.parked.held.count(),
            ..Statistics::default()
        }
    }
}
