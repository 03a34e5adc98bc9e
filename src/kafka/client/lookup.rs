//! Short questions to the brokers. Every call here blocks.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use siding_patterns::Millis;
use siding_patterns::engine::Partition;
use siding_patterns::store::offset_metadata::Position;

use super::cluster::Cluster;
use super::context::Context;
use super::native::{self, DescribingTopics, GroupMember, TopicDescription};
use super::topic_ids::{Doubt, TopicIds};
use crate::error::{Error, Result, failed, refused};

/// One try waits this long.
const TRY: Duration = Duration::from_secs(2);
/// [`Lookup::insist`] gives up after this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
/// So does [`Lookup::connect`].
const CONNECT: Duration = Duration::from_secs(6);

/// What a client sees of open transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// It stops in front of them, and waits for their offsets.
    Committed,
    /// It looks past them.
    Uncommitted,
}

impl Isolation {
    pub fn property(self) -> (&'static str, &'static str) {
        (
            "isolation.level",
            if self == Self::Committed {
                "read_committed"
            } else {
                "read_uncommitted"
            },
        )
    }
}

/// A group's offset on one partition.
pub struct Committed {
    pub offset: Option<i64>,
    pub metadata: String,
}

impl Committed {
    /// The position in the metadata, if it has one that can be read and still counts.
    pub fn listed(&self, topic_id: &str) -> Option<Position> {
        Position::read(self.offset?, &self.metadata, topic_id).ok()?
    }
}

/// A client that asks on behalf of a group, without joining it.
pub struct Lookup {
    queue: Mutex<native::Queue>,
    consumer: Arc<BaseConsumer<Context>>,
    /// The in-process cluster has no controller, and no index by time. Its answers are made up here,
    /// so that no caller has to know.
    is_mock: bool,
}

/// A partition, the group's offset there, and the position that its metadata lists.
pub type Progress = (Partition, Option<i64>, Option<Position>);

impl Lookup {
    pub fn new(cluster: &Cluster, group: &str, isolation: Isolation) -> Result<Self> {
        let consumer: BaseConsumer<_> =
            cluster.client(&[], &[("group.id", group), isolation.property()])?;
        let consumer = Arc::new(consumer);
        let queue = native::Queue::new(&consumer, BaseConsumer::client, &cluster.context);
        Ok(Self {
            queue: Mutex::new(queue),
            consumer,
            is_mock: cluster.is_mock,
        })
    }

    /// Makes sure that a broker answers, and otherwise says why none does.
    pub fn connect(cluster: &Cluster, group: &str, isolation: Isolation) -> Result<Self> {
        let (lookup, began, brokers) = (
            Self::new(cluster, group, isolation)?,
            Instant::now(),
            cluster.brokers(),
        );
        // The first tries are short, so that a refused login is soon reported.
        while lookup
            .consumer
            .fetch_metadata(
                Some("__consumer_offsets"),
                began.elapsed().clamp(TRY / 4, TRY),
            )
            .is_err()
        {
            lookup.serve();
            match cluster.context.last_trouble() {
                Some((Code::Authentication, cause)) => {
                    return Err(refused!(
                        "cannot log in to Kafka at {brokers}: {cause}; check the sasl.* properties"
                    ));
                }
                // Under TLS 1.3 a client's certificate is refused only after the handshake.
                Some((code, cause)) if code == Code::SSL || cause.contains("SSL alert") => {
                    return Err(refused!(
                        "cannot set up TLS with Kafka at {brokers}: {cause}; check security.protocol and the ssl.* properties"
                    ));
                }
                trouble if began.elapsed() >= CONNECT => {
                    let cause = trouble.map_or_else(|| "no answer".to_owned(), |(_, cause)| cause);
                    return Err(failed!(
                        "cannot reach Kafka at {brokers}: {cause}; check --brokers, and that security.protocol suits the port"
                    ));
                }
                _ => {}
            }
        }
        Ok(lookup)
    }

    pub fn warm(&self, topic: &str) {
        warm(self.consumer.client(), [topic]);
    }

    /// Passes on what the client has logged. This does not block.
    pub fn serve(&self) {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        while queue.poll(Duration::ZERO).is_some() {}
    }

    /// Asks again while the cause may pass, as it does while a leader moves.
    pub fn insist<T>(&self, what: &str, ask: impl Fn(&Self) -> Result<T, Code>) -> Result<T> {
        let began = Instant::now();
        loop {
            self.serve();
            match ask(self) {
                Ok(answer) => return Ok(answer),
                Err(code) if is_denial(code) || began.elapsed() >= GIVE_UP_AFTER => {
                    return Err(error(what, code));
                }
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    /// A topic's partition count, unless it does not exist.
    pub fn count(&self, topic: &str) -> Result<Option<i32>> {
        self.insist(&format!("Describe topic {topic}"), |lookup| {
            lookup.partitions(topic)
        })
    }

    /// The same, in one try.
    pub fn partitions(&self, topic: &str) -> Result<Option<i32>, Code> {
        let metadata = self
            .consumer
            .fetch_metadata(Some(topic), TRY)
            .map_err(code)?;
        let found = metadata.topics().first().ok_or(Code::UnknownTopic)?;
        match found.error().map(Code::from) {
            None => Ok(Some(found.partitions().len() as i32)),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            Some(code) => Err(code),
        }
    }

    /// The start of a partition, and its end as this client's isolation shows it.
    pub fn offsets(&self, topic: &str, index: i32) -> Result<(i64, i64), Code> {
        // The client's cache may be older than the partition, or than its leader.
        let refresh = |_: &Code| self.warm(topic);
        self.consumer
            .fetch_watermarks(topic, index, TRY)
            .map_err(code)
            .inspect_err(refresh)
    }

    /// The end of each of these partitions, as this client's isolation shows it.
    pub fn ends(&self, partitions: &[Partition]) -> Result<Vec<i64>, Code> {
        let ends = self.offsets_at(partitions, Offset::End)?;
        ends.into_iter().collect::<Option<_>>().ok_or(Code::Fail)
    }

    /// The start and the end of each.
    pub fn ranges(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Code> {
        let starts = self.offsets_at(partitions, Offset::Beginning)?;
        let range = |(start, end): (Option<i64>, i64)| Some(start?..end);
        let ranges = starts.into_iter().zip(self.ends(partitions)?).map(range);
        ranges.collect::<Option<_>>().ok_or(Code::Fail)
    }

    /// The offset of each one's first record from this time on, if it has one.
    pub fn firsts_since(
        &self,
        partitions: &[Partition],
        time: Millis,
    ) -> Result<Vec<Option<i64>>, Code> {
        if self.is_mock {
            return Ok(vec![Some(0); partitions.len()]);
        }
        self.offsets_at(partitions, Offset::Offset(time))
    }

    fn offsets_at(&self, partitions: &[Partition], time: Offset) -> Result<Vec<Option<i64>>, Code> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition_offset(&partition.topic, partition.index, time)
                .map_err(code)?;
        }
        // The client's cache may be older than a partition, or than its leader.
        let refresh = |_: &Code| self.warm(&partitions[0].topic);
        let list = self
            .consumer
            .offsets_for_times(list, TRY)
            .map_err(code)
            .inspect_err(refresh)?;
        let offset = |element: &TopicPartitionListElem<'_>| {
            element.error().map_err(code)?;
            Ok(element.offset().to_raw().filter(|offset| *offset >= 0))
        };
        list.elements().iter().map(offset).collect()
    }

    /// All partitions of a topic. One that does not exist has none.
    pub fn partitions_of(&self, topic: &str) -> Result<Vec<Partition>> {
        let topic: Arc<str> = topic.into();
        let count = self.count(&topic)?.unwrap_or(0);
        Ok((0..count)
            .map(|index| Partition {
                topic: topic.clone(),
                index,
            })
            .collect())
    }

    /// The group's offsets. Under [`Isolation::Committed`] one open transaction holds up all of
    /// them.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Vec<Committed>, Code> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&partition.topic, partition.index);
        }
        let list = self.consumer.committed_offsets(list, TRY).map_err(code)?;
        (list.elements().iter().zip(native::offset_metadata(&list)))
            .map(|(element, metadata)| {
                element.error().map_err(code)?;
                let offset = if let Offset::Offset(offset) = element.offset() {
                    Some(offset)
                } else {
                    None
                };
                Ok(Committed { offset, metadata })
            })
            .collect()
    }

    /// The group's progress on each partition of a topic.
    pub fn positions(&self, group: &str, topic: &str) -> Result<Vec<Progress>> {
        let partitions = self.partitions_of(topic)?;
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let topic_id = self.description(topic)?.id;
        let committed = self.insist(&format!("Describe group {group}"), |lookup| {
            lookup.committed(&partitions)
        })?;
        let position = |(partition, committed): (_, Committed)| {
            (partition, committed.offset, committed.listed(&topic_id))
        };
        Ok(partitions
            .into_iter()
            .zip(committed)
            .map(position)
            .collect())
    }

    /// A topic's id, its replication and this user's rights on it.
    pub fn description(&self, topic: &str) -> Result<TopicDescription> {
        if self.is_mock {
            return Ok(TopicDescription {
                allowed: Some(vec!["Write".into()]),
                ..TopicDescription::default()
            });
        }
        self.insist(&format!("Describe topic {topic}"), |lookup| {
            let request = DescribingTopics::send(lookup.consumer.client(), &[topic], None, TRY);
            let described = request.wait().inspect_err(|_| lookup.warm(topic))?;
            described
                .into_iter()
                .next()
                .ok_or(Code::UnknownTopicOrPartition)?
        })
    }

    /// Whether the topics still have these ids, in one try.
    pub fn verify(&self, ids: &TopicIds) -> Result<(), Doubt> {
        let result = ids.compare(self.consumer.client(), None, TRY).wait();
        if let Err(Doubt::NoAnswer(_)) = result {
            // Fresh metadata names another broker to ask.
            warm(
                self.consumer.client(),
                ids.0.keys().take(1).map(String::as_str),
            );
        }
        result
    }

    /// The names of all topics that this user may see.
    pub fn topics(&self) -> Result<Vec<String>, Code> {
        let metadata = self.consumer.fetch_metadata(None, TRY).map_err(code)?;
        Ok(metadata
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .collect())
    }

    /// The members of a group, in one try.
    pub fn members(&self, group: &str) -> Result<Vec<GroupMember>, Code> {
        if self.is_mock {
            return Ok(vec![GroupMember {
                client_id: "siding".into(),
                host: String::new(),
            }]);
        }
        let metadata = self
            .consumer
            .fetch_metadata(Some("__consumer_offsets"), TRY)
            .map_err(code)?;
        let mut failure = Code::NotCoordinator;
        for broker in metadata.brokers() {
            match native::describe_group(self.consumer.client(), group, broker.id(), TRY) {
                Ok(members) => return Ok(members),
                Err(Code::GroupIdNotFound) => return Ok(Vec::new()),
                Err(code) if is_denial(code) => return Err(code),
                Err(code) => failure = code,
            }
        }
        Err(failure)
    }
}

/// Connects a new client and shows it its topics. Left to itself it would find that it has no
/// connection, and try again a second later.
pub fn warm<'a, C: ClientContext>(client: &Client<C>, topics: impl IntoIterator<Item = &'a str>) {
    topics
        .into_iter()
        .try_for_each(|topic| client.fetch_metadata(Some(topic), TRY / 2).map(drop))
        .ok();
}

pub fn code(error: KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// Whether an ACL is missing.
pub fn is_denial(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::ClusterAuthorizationFailed
    )
}

/// `what` is said as an ACL would: `Describe topic orders`.
pub fn error(what: &str, code: Code) -> Error {
    if is_denial(code) {
        refused!("not allowed to {what}; grant that ACL to this user")
    } else {
        failed!("cannot {what}: {code}")
    }
}
