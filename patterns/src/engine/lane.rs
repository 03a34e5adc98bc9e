//! The work of one app on one partition, apart from owning it. Each of a lane's three sides has a
//! file of that name under `main/` and under `retry/`.

use super::context::Context;
use super::effect::{Fetched, Stop};
use super::settings::Load;
use super::statistics::Statistics;
use super::takeover::Facts;
use super::transaction::Work;
use crate::Millis;
use crate::event::Event;
use crate::key::KeyId;
use crate::pattern::Decision;
use crate::store::offset_metadata::Position;
use crate::store::redirected::RedirectedRecord;

pub(super) trait Lane: Intake + Calls + Commits + Send {
    fn statistics(&self) -> Statistics;
}

/// Takes in what is read.
pub(super) trait Intake {
    /// Takes in a record of Redirected, during the restore or after it.
    fn read_redirected(&mut self, record: &RedirectedRecord, cx: &mut Context);

    /// Notes that Redirected has been read far enough.
    fn restored(&mut self);

    /// Ends the take-over, and returns the offset to read from.
    fn begin(&mut self, facts: &Facts, cx: &mut Context) -> Result<i64, Stop>;

    /// Takes in the partition's next record.
    fn read(&mut self, fetched: Fetched, cx: &mut Context);

    /// Notes that every record below this offset has been read.
    fn reached(&mut self, position: i64, cx: &mut Context);

    /// The next offset that it needs, unless it needs no more.
    fn next_offset(&self, cx: &Context) -> Option<i64>;

    /// Work that was read and can't be committed yet.
    fn unfinished(&self) -> Load;
}

/// Hands events to the dispatcher. `room` is the partition's share of the window, and a slot names
/// an event within the lane.
pub(super) trait Calls {
    /// An event that is ready for a call, with its order key. It stays out until it is settled.
    fn take_ready(&mut self, room: Load, cx: &mut Context) -> Option<(u64, Option<KeyId>)>;

    /// See [`Backlog::take_follower`](crate::dispatch::Backlog::take_follower).
    fn take_follower(&mut self, previous: u64, position: usize, cx: &mut Context) -> Option<u64>;

    fn give_back(&mut self, follower: u64);

    fn event(&mut self, slot: u64) -> &mut Event;

    /// When an event was parked, if it is.
    fn parked_at(&self, _slot: u64) -> Option<Millis> {
        None
    }

    /// The weight of the parked events that are out of the spool, for the dispatcher.
    fn loaded_bytes(&self) -> usize {
        0
    }

    /// Takes back an event that is about to be called, if an operator has asked to skip or mend it.
    fn withdraw(&mut self, _slot: u64, _: &mut Context) -> bool {
        false
    }

    /// Whether this event's key has a queue that is to be parked.
    fn is_flooding(&self, _slot: u64) -> bool {
        false
    }

    /// Delivers an event, parks it, or makes it a dead letter.
    fn settle(&mut self, slot: u64, decision: Decision, cx: &mut Context);

    /// Does what is due for the events that it has.
    fn tick(&mut self, _room: Load, _: &mut Context) {}

    /// Takes on work that does not come from its reader, such as operators' requests.
    fn take_on_work(&mut self, room: Load, cx: &mut Context);

    /// When, after `now`, there may next be something to do with no new input.
    fn wakes(&self, now: Millis) -> Option<Millis>;
}

/// Hands in finished work.
pub(super) trait Commits {
    /// Work that can be committed.
    fn finished(&self) -> Load;

    /// The offset that would go with all of that work, unless none may be committed yet.
    fn offset(&self) -> Option<i64>;

    /// Takes about as much finished work as `room` allows.
    fn take_work(&mut self, room: Room, cx: &Context) -> Taken;

    fn committed(&mut self, offset: i64);

    /// An offset below which the partition's records may now be deleted.
    fn take_trim(&mut self, _: &Context) -> Option<i64> {
        None
    }
}

/// What a transaction has room for, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub work: usize,
    /// For a partition's list of finished offsets.
    pub list: usize,
}

/// Finished work, and how far the partition has been handled once that is committed.
pub(super) struct Taken {
    pub work: Work,
    pub position: Position,
    /// The position, for the offset's metadata.
    pub list: String,
}
