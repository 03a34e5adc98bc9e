//! Reads partitions by manual assignment.
//!
//! A partition is paused by unassigning it and resumed by assigning it at an offset, which avoids
//! the races of librdkafka's `pause` and `seek`. Records fetched before either are dropped by
//! librdkafka.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::Partition;
use siding_patterns::record::Record;
use tokio::sync::Notify;

use super::cluster::{Cluster, Properties};
use super::context::Context;
use super::lookup::{self, Isolation};
use super::native::{Message, Polled, Queue};
use crate::error::{Error, Result, failed};

/// For Source.
pub const LARGE_FETCHES: Properties =
    &[("queued.max.messages.kbytes", "8192"), ("queued.min.messages", "30000"), ("fetch.max.bytes", "4194304")];
/// For siding's own topics. They are compressed, so a fetch can grow a hundredfold in memory.
pub const SMALL_FETCHES: Properties = &[
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "5000"),
    ("max.partition.fetch.bytes", "131072"),
    ("fetch.max.bytes", "262144"),
    ("message.max.bytes", "262144"),
];

/// What a reader found.
pub enum Read<'a> {
    Record(Fetched<'a>),
    /// There is nothing more below this offset, and nothing yet above it.
    End(Partition, i64),
    /// The offset being read is not in the partition. Reading has stopped there.
    OutOfRange(Partition),
}

/// A record that has not been copied out of librdkafka yet.
pub struct Fetched<'a> {
    pub message: Message<'a>,
    pub partition: &'a Partition,
    arena: &'a mut BytesMut,
}

impl Fetched<'_> {
    pub fn record(&mut self) -> Result<Record> {
        self.message.record(self.arena).ok_or_else(|| {
            let (partition, offset) = (self.partition, self.message.offset());
            Error::Halted(format!(
                "halted at {partition} offset {offset}: its headers are corrupt, or number over 100,000"
            ))
        })
    }
}

/// Fields are dropped in this order, the queue before its consumer.
pub struct Reader {
    queue: Queue,
    consumer: BaseConsumer<Context>,
    /// Each has an arena, so that a slow partition pins no memory of a fast one.
    feeds: Vec<(Partition, BytesMut)>,
    last: usize,
}

impl Reader {
    /// librdkafka wants a group even for manual assignment. It is never joined.
    pub fn new(
        cluster: &Cluster,
        group: &str,
        isolation: Isolation,
        fetches: Properties,
        topics: &[&str],
    ) -> Result<Self> {
        let consumer: BaseConsumer<_> = cluster.client(fetches, &[("group.id", group), isolation.property()])?;
        let queue = Queue::of(consumer.client());
        lookup::warm(consumer.client(), topics.iter().copied());
        Ok(Self { queue, consumer, feeds: Vec::new(), last: 0 })
    }

    #[must_use]
    pub fn waking(mut self, wake: Arc<Notify>) -> Self {
        self.consumer.set_nonempty_callback(move || wake.notify_one());
        self
    }

    pub fn start(&mut self, partition: Partition, from: Offset) -> Result<()> {
        self.stop(&partition)?;
        let mut list = TopicPartitionList::new();
        let assigned = list.add_partition_offset(&partition.topic, partition.index, from);
        checked(assigned.and_then(|()| self.consumer.incremental_assign(&list)), &partition)?;
        self.feeds.push((partition, BytesMut::new()));
        Ok(())
    }

    pub fn stop(&mut self, partition: &Partition) -> Result<()> {
        let Some(index) = self.feeds.iter().position(|(known, _)| known == partition) else {
            return Ok(());
        };
        self.feeds.swap_remove(index);
        let mut list = TopicPartitionList::new();
        list.add_partition(&partition.topic, partition.index);
        checked(self.consumer.incremental_unassign(&list), partition)
    }

    /// Gives `take` what comes next, and returns its result, or nothing if nothing came in time.
    pub fn poll<T>(&mut self, timeout: Duration, take: impl FnOnce(Read<'_>) -> Result<T>) -> Result<Option<T>> {
        loop {
            let read = match self.queue.poll(timeout) {
                None => return Ok(None),
                Some(Polled::Record(message)) => {
                    let is_it = |(known, _): &(Partition, _)| {
                        known.index == message.partition() && known.topic.as_bytes() == message.topic()
                    };
                    if !self.feeds.get(self.last).is_some_and(is_it) {
                        let Some(index) = self.feeds.iter().position(is_it) else { continue };
                        self.last = index;
                    }
                    let (partition, arena) = &mut self.feeds[self.last];
                    Read::Record(Fetched { message, partition, arena })
                }
                Some(Polled::End(partition, offset)) => Read::End(partition, offset),
                Some(Polled::Error(Code::AutoOffsetReset, Some(partition), _)) => Read::OutOfRange(partition),
                Some(Polled::Error(code, Some(partition), _)) if lookup::is_denial(code) => {
                    return Err(lookup::error(&format!("Read topic {}", partition.topic), code));
                }
                // librdkafka would go on behind a batch that it can't decode.
                Some(Polled::Error(
                    Code::BadMessage | Code::BadCompression | Code::NotImplemented,
                    Some(partition),
                    cause,
                )) => {
                    return Err(failed!("cannot decode a batch of {partition}: {cause}"));
                }
                Some(Polled::Error(..) | Polled::Undelivered(..)) => continue,
            };
            return take(read).map(Some);
        }
    }
}

fn checked(result: KafkaResult<()>, partition: &Partition) -> Result<()> {
    result.map_err(|error| failed!("cannot read {partition}: {error}"))
}
