//! Reads partitions by manual assignment.
//!
//! A partition is paused by unassigning it and resumed by assigning it at an offset, which avoids
//! the races of librdkafka's `pause` and `seek`. Records fetched before either are dropped by
//! librdkafka.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::BytesMut;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::Partition;
use siding_patterns::record::Record;
use tokio::sync::Notify;

use super::cluster::{Cluster, Properties};
use super::fetch_size::FetchSize;
use super::lookup::{self, Isolation};
use super::native::{ClientError, Consumer, Message, Polled};
use crate::error::{Error, Result, failed};

/// For Source.
pub const LARGE_FETCHES: Properties = &[
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "30000"),
    ("fetch.max.bytes", "4194304"),
];
/// For siding's own topics.
pub const SMALL_FETCHES: Properties = &[
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "5000"),
    ("fetch.max.bytes", "1048576"),
];

const NO_SIZE_LIMITS: Properties = &[
    // This also limits what a batch of zstd may hold.
    ("receive.message.max.bytes", "2147483647"),
    // A reader writes nothing, but librdkafka refuses a `fetch.max.bytes` below this.
    ("message.max.bytes", "1000"),
];

/// What librdkafka keeps for each record beside its bytes.
const RECORD_OVERHEAD: usize = 200;
/// The queue is measured each time that this many bytes have been polled.
const MEASURE_EVERY: usize = 32 << 10;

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

pub struct Reader {
    consumer: Consumer,
    /// Each has an arena, so that a slow partition pins no memory of a fast one.
    feeds: Vec<(Partition, BytesMut)>,
    last: usize,
    fetch_size: FetchSize,
    meter: QueueMeter,
}

/// librdkafka gives only the length of its queue, so the size is estimated from the records polled.
#[derive(Default)]
struct QueueMeter {
    records: usize,
    bytes: usize,
    /// The most bytes in the queue since the fetch size was reviewed.
    peak: usize,
}

impl Reader {
    /// librdkafka wants a group even for manual assignment. It is never joined. `wake` is notified
    /// when there is something to poll.
    pub fn new(
        cluster: &Cluster,
        group: &str,
        isolation: Isolation,
        fetches: Properties,
        topics: &[&str],
        wake: Option<Arc<Notify>>,
    ) -> Result<Self> {
        let config = cluster.config(
            fetches,
            &[NO_SIZE_LIMITS, &[("group.id", group), isolation.property()]].concat(),
        );
        let consumer = Consumer::new(&config, cluster.context.clone(), wake)
            .map_err(|error| cluster.refusal(error))?;
        let number = |name| {
            config
                .get(name)
                .and_then(|value| value.parse::<usize>().ok())
                .unwrap_or(1)
        };
        let fetch_size = FetchSize::new(
            number("fetch.max.bytes"),
            number("queued.max.messages.kbytes") << 10,
        );
        consumer.set_fetch_size(fetch_size.bytes());
        lookup::warm(consumer.client(), topics.iter().copied());
        Ok(Self {
            consumer,
            feeds: Vec::new(),
            last: 0,
            fetch_size,
            meter: QueueMeter::default(),
        })
    }

    pub fn start(&mut self, partition: Partition, from: Offset) -> Result<()> {
        self.stop(&partition)?;
        let mut list = TopicPartitionList::new();
        let listed = list.add_partition_offset(&partition.topic, partition.index, from);
        checked(
            listed.map_err(|error| lookup::code(error).into()),
            &partition,
        )?;
        checked(self.consumer.assign(&list), &partition)?;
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
        checked(self.consumer.unassign(&list), partition)
    }

    /// How often it has fetched metadata. Only after that can it be reading a topic made anew.
    pub fn metadata_refreshes(&self) -> u64 {
        self.consumer.traffic().metadata_responses.load(SeqCst)
    }

    /// Gives `take` what comes next, and returns its result, or nothing if nothing came in time.
    pub fn poll<T>(
        &mut self,
        timeout: Duration,
        take: impl FnOnce(Read<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.meter.bytes >= MEASURE_EVERY {
            self.review_fetch_size();
        }
        loop {
            let read = match self.consumer.queue.poll(timeout) {
                None => break,
                Some(Polled::Record(message)) => {
                    self.meter.records += 1;
                    self.meter.bytes += message.size() + RECORD_OVERHEAD;
                    let is_it = |(known, _): &(Partition, _)| {
                        known.index == message.partition()
                            && known.topic.as_bytes() == message.topic()
                    };
                    if !self.feeds.get(self.last).is_some_and(is_it) {
                        let Some(index) = self.feeds.iter().position(is_it) else {
                            continue;
                        };
                        self.last = index;
                    }
                    let (partition, arena) = &mut self.feeds[self.last];
                    Read::Record(Fetched {
                        message,
                        partition,
                        arena,
                    })
                }
                Some(Polled::End(partition, offset)) => Read::End(partition, offset),
                Some(Polled::Error(code, Some(partition), cause)) => {
                    match read_error(code, partition, &cause)? {
                        Some(read) => read,
                        None => continue,
                    }
                }
                Some(Polled::Error(..) | Polled::Undelivered(..)) => continue,
            };
            return take(read).map(Some);
        }
        self.review_fetch_size();
        Ok(None)
    }

    fn review_fetch_size(&mut self) {
        let QueueMeter {
            records,
            bytes,
            peak,
        } = std::mem::take(&mut self.meter);
        let queued = self.consumer.queue.len() * (bytes / records.max(1));
        self.meter.peak = peak.max(queued);

        let response = self.consumer.traffic().largest_fetch.swap(0, SeqCst);
        if response > 0
            && self
                .fetch_size
                .review(response, std::mem::take(&mut self.meter.peak))
        {
            self.consumer.set_fetch_size(self.fetch_size.bytes());
        }
    }
}

/// What an error on a partition means. librdkafka itself gets over those that give nothing.
fn read_error(code: Code, partition: Partition, cause: &str) -> Result<Option<Read<'static>>> {
    match code {
        // librdkafka gives this code for a truncation too, and names that only in its text.
        Code::AutoOffsetReset if cause.contains("log truncation detected") => {
            Err(Error::Halted(format!(
                "halted at {partition}: its log was truncated, so records that siding has read are gone, and others may have taken their offsets: {cause}\nThis follows an unclean leader election or a damaged disk. If it is a Source topic, stop every instance and reset the group's offset there to the broker's end offset that is named above, or the new records behind it are passed over."
            )))
        }
        Code::AutoOffsetReset => Ok(Some(Read::OutOfRange(partition))),
        // librdkafka would go on behind such a batch.
        Code::BadMessage | Code::BadCompression | Code::NotImplemented => Err(failed!(
            "a batch of {partition} is damaged, or can't be decoded: {cause}"
        )),
        _ if lookup::is_denial(code) => Err(lookup::error(
            &format!("Read topic {}", partition.topic),
            code,
        )),
        _ => Ok(None),
    }
}

fn checked(result: Result<(), ClientError>, partition: &Partition) -> Result<()> {
    result.map_err(|error| failed!("cannot read {partition}: {error}"))
}
