//! Work that commits together or not at all.

use std::sync::Arc;

use super::effect::{Partition, Tenure};
use super::settings::Load;
use crate::event::Event;
use crate::record::Record;

/// The group membership that a transaction acts under. The broker refuses a stale one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    /// The group's generation.
    pub generation: i32,
    /// This member's id.
    pub member: Arc<str>,
}

/// Finished work of one or more partitions. All of it is known before the transaction opens, so a
/// transaction never waits for a handler.
#[derive(Debug)]
pub struct Transaction {
    /// To be sent with the offsets.
    pub fence: Fence,
    /// One for each partition that has something to commit.
    pub shares: Vec<Share>,
}

/// One partition's part of a [`Transaction`].
#[derive(Debug)]
pub struct Share {
    pub(super) tenure: Tenure,
    /// The Source or Retry partition.
    pub partition: Partition,
    /// Its offset. It is sent even when unchanged, since it is what lets the group fence a stale
    /// owner.
    pub offset: i64,
    /// What to write.
    pub work: Work,
}

/// Records to write, and the events that they stand for.
#[derive(Debug, Default)]
pub struct Work {
    /// In the order that they must be written.
    pub writes: Vec<Write>,
    /// In the order that they happened.
    pub endings: Vec<Ending>,
    bytes: usize,
}

impl Work {
    pub(super) fn write(&mut self, to: Destination, partition: i32, record: Record) {
        self.bytes += record.weight();
        self.writes.push(Write { to, partition, record });
    }

    pub(super) fn end(&mut self, event: &Event, fate: Fate) {
        let (partition, offset, attempts) = (event.partition(), event.offset, event.attempt);
        self.endings.push(Ending { partition, offset, attempts, fate });
    }

    pub(super) fn load(&self) -> Load {
        Load { events: self.endings.len(), bytes: self.bytes }
    }
}

/// One record to write.
#[derive(Debug)]
pub struct Write {
    /// The topic.
    pub to: Destination,
    /// On Retry and Redirected, the partition. On the others the key's murmur2 hash decides, and
    /// without a key this number does, modulo the topic's partition count.
    pub partition: i32,
    /// The record.
    pub record: Record,
}

/// A topic that siding writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    /// Outputs.
    Target,
    /// Parked events.
    Retry,
    /// Markers, and the pipeline's own notes.
    Redirected,
    /// Events given up on.
    DeadLetter,
}

/// Where a transaction leaves an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// The event's Source partition.
    pub partition: i32,
    /// Its Source offset.
    pub offset: i64,
    /// Calls so far.
    pub attempts: u32,
    /// Where it is now.
    pub fate: Fate,
}

/// The state of an event behind the committed offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its outputs, if any, are on Target.
    Delivered,
    /// It is parked.
    Parked,
    /// It is a dead letter.
    DeadLetter,
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// It is committed.
    Committed,
    /// The group refused its fence, and it was cleanly aborted. This befalls a busy member in most
    /// rebalances.
    Refused,
    /// It may or may not be committed. By now the driver has made sure that it is one or the other
    /// for good, by replacing its producer.
    Unknown,
}
