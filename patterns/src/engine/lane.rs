//! The work of one app on one partition, apart from owning it.

use super::context::Context;
use super::effect::{Partition, Stop};
use super::settings::Load;
use super::takeover::{Facts, Step};
use super::transaction::Work;
use crate::Millis;
use crate::event::Event;
use crate::key::KeyId;
use crate::pattern::Decision;
use crate::record::Record;
use crate::store::redirected::RedirectedRecord;

/// An event that is ready for a call. Its lane takes it to be in that call until it is settled,
/// however often the engine has to make it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    /// Names the event within its lane.
    pub slot: u64,
    pub key: Option<KeyId>,
}

pub(super) trait Lane: Send {
    /// How to take the partition over.
    fn takeover(&self) -> &'static [Step];

    /// The partition of Redirected that serves it.
    fn redirected(&self, cx: &Context) -> i32;

    /// Takes in a record of Redirected, during the restore or after it.
    fn read_redirected(&mut self, record: &RedirectedRecord, cx: &mut Context);

    /// Notes that Redirected has been read far enough.
    fn restored(&mut self);

    /// Ends the take-over, and returns the offset to read from.
    fn begin(&mut self, facts: &Facts, cx: &mut Context) -> Result<i64, Stop>;

    /// Whether the partition is read at all.
    fn reads(&self, _: &Context) -> bool {
        true
    }

    /// Takes in the partition's next record.
    fn read(&mut self, offset: i64, timestamp: Millis, record: Record, cx: &mut Context);

    /// Notes that every record below this offset has been read.
    fn reached(&mut self, position: i64, cx: &mut Context);

    /// Does all that needs no call, and says whether an event is ready for one. `room` is
    /// the partition's share of the window.
    fn advance(&mut self, room: Load, cx: &mut Context) -> bool;

    /// The event that [`advance`](Self::advance) found.
    fn take_turn(&mut self, cx: &mut Context) -> Option<Turn>;

    fn event(&mut self, slot: u64) -> &mut Event;

    fn settle(&mut self, slot: u64, decision: Decision, cx: &mut Context);

    /// Ends an event that waits to be called again, if an operator has asked for that.
    fn withdraw(&mut self, _slot: u64, _: &mut Context) -> bool {
        false
    }

    /// Work that was read and can't be committed yet.
    fn unfinished(&self) -> Load;

    /// Work that can be committed.
    fn finished(&self) -> &Work;

    /// The offset that goes with that work, unless none may be committed yet.
    fn offset(&self) -> Option<i64>;

    fn finished_mut(&mut self) -> &mut Work;

    fn committed(&mut self, offset: i64, cx: &Context);

    /// An offset below which the partition's records may now be deleted.
    fn take_trim(&mut self, _: &Context) -> Option<i64> {
        None
    }

    /// When [`advance`](Self::advance) may next find something with no new input.
    fn wakes(&self) -> Option<Millis>;

    /// Parked events that count against `--max-parked`.
    fn parked(&self) -> usize {
        0
    }

    fn statistics(&self) -> Statistics;
}

pub(super) type NewLane = fn(&Partition, &Context) -> Box<dyn Lane>;

/// Counts of what an instance looks after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Parked events of the main app's partitions.
    pub parked: usize,
    /// Held keys of the main app's partitions.
    pub held_keys: usize,
    /// Markers of the retry app's partitions whose event is gone.
    pub lost: usize,
    /// When the oldest event of the retry app's partitions was parked.
    pub oldest_parked: Option<Millis>,
    /// Partitions being taken over.
    pub restoring: usize,
    /// Partitions at work.
    pub running: usize,
}

impl std::iter::Sum for Statistics {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            parked: a.parked + b.parked,
            held_keys: a.held_keys + b.held_keys,
            lost: a.lost + b.lost,
            oldest_parked: a.oldest_parked.into_iter().chain(b.oldest_parked).min(),
            restoring: a.restoring + b.restoring,
            running: a.running + b.running,
        })
    }
}
