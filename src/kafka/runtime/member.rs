//! Membership of a consumer group.
//!
//! This consumer fetches nothing: it answers each rebalance with an empty assignment, and readers
//! of their own read the partitions. So it can always be polled, however full the engine is.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use siding_patterns::engine::{Partition, Rebalance};
use tokio::sync::Notify;
use tracing::debug;

use crate::error::{Result, failed, refused};
use crate::kafka::admin::strangers;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::context::Context;
use crate::kafka::client::{lookup, native};

pub struct Member {
    queue: native::Queue,
    consumer: Arc<BaseConsumer<Listener>>,
    group: String,
    /// A revocation waits for [`Member::release`].
    revoking: bool,
}

struct Listener {
    context: Context,
    rebalances: Mutex<VecDeque<Rebalance>>,
    closing: AtomicBool,
    /// For a static member, the id under which it was last assigned partitions.
    static_id: Option<Mutex<Arc<str>>>,
}

impl Member {
    pub fn join(
        cluster: &Cluster,
        group: &str,
        instance: Option<&str>,
        topics: &[&str],
        longest_call: Duration,
        wake: Arc<Notify>,
    ) -> Result<Self> {
        let client_id = strangers::member_client_id(cluster.property("client.id"));
        // A rebalance goes on without a member that is silent for this long, and a hand-over waits for calls.
        let rebalance_timeout = (longest_call.as_millis() + 60_000)
            .clamp(300_000, 86_400_000)
            .to_string();
        let mut config = cluster.config(
            &[("max.poll.interval.ms", &rebalance_timeout)],
            &[("group.id", group), ("client.id", &client_id)],
        );
        if let Some(instance) = instance {
            config.set("group.instance.id", instance);
        }
        let listener = Listener {
            context: cluster.context.clone(),
            rebalances: Mutex::default(),
            closing: false.into(),
            static_id: instance.map(|_| Mutex::default()),
        };
        let mut consumer: BaseConsumer<_> = config
            .create_with_context(listener)
            .map_err(|error| cluster.refusal(error))?;
        consumer.set_nonempty_callback(move || wake.notify_one());
        let consumer = Arc::new(consumer);
        let queue = native::Queue::new(&consumer, BaseConsumer::client, &cluster.context);
        lookup::warm(consumer.client(), topics.iter().copied());
        consumer
            .subscribe(topics)
            .map_err(|error| failed!("cannot join group {group}: {error}"))?;
        Ok(Self {
            queue,
            consumer,
            group: group.to_owned(),
            revoking: false,
        })
    }

    /// The next rebalance, if there has been one.
    pub fn poll(&mut self) -> Result<Option<Rebalance>> {
        self.queue.renew_token();
        // A poll serves one thing, be it only a log line, and the wake-up comes only for the first.
        self.serve()?;
        while !self.queue.is_empty() {
            self.serve()?;
        }
        let rebalance = self
            .consumer
            .context()
            .rebalances
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .pop_front();
        self.revoking |= matches!(rebalance, Some(Rebalance::Revoked(..)));
        Ok(rebalance)
    }

    fn serve(&self) -> Result<()> {
        if let Some(Err(error)) = self.consumer.poll(Duration::ZERO) {
            let group = &self.group;
            match self
                .consumer
                .client()
                .fatal_error()
                .unwrap_or_else(|| (lookup::code(error), String::new()))
            {
                (Code::FencedInstanceId, _) => {
                    return Err(failed!(
                        "another instance has joined group {group} with this --instance-id; give each its own. If there is no other, the coordinator has failed over, and it is safe to start again"
                    ));
                }
                (code @ Code::GroupAuthorizationFailed, _) => {
                    return Err(lookup::error(&format!("Read group {group}"), code));
                }
                (Code::InconsistentGroupProtocol, _) => {
                    return Err(refused!(
                        "group {group} has members that are not siding; stop them first, or choose another --group"
                    ));
                }
                (Code::InvalidSessionTimeout, _) => {
                    return Err(refused!(
                        "the broker refuses this session timeout; set one that it allows with -X session.timeout.ms=…"
                    ));
                }
                (_, cause) if !cause.is_empty() => {
                    return Err(failed!("cannot stay in group {group}: {cause}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Wakes the thread that sends heartbeats. librdkafka lets it sleep by the wall clock, so it
    /// would oversleep by as much as that has been set back.
    pub fn wake(&self) {
        self.consumer.subscription().ok();
    }

    /// Lets the rebalance that revoked partitions go on.
    pub fn release(&mut self) {
        if std::mem::take(&mut self.revoking) {
            acknowledged(
                self.consumer
                    .incremental_unassign(&TopicPartitionList::new()),
            );
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.consumer
            .context()
            .closing
            .store(true, Ordering::Relaxed);
        self.release();
    }
}

/// These calls fail only when the consumer is closing, or has a fatal error that a poll reports.
fn acknowledged(result: KafkaResult<()>) {
    if let Err(error) = result {
        debug!("a rebalance could not be acknowledged: {error}");
    }
}

impl Listener {
    /// Kafka gives a static member that comes back its last assignment, with no rebalance. If that was
    /// the first of a rebalance's two rounds, the partitions that it was giving up would stay unowned
    /// for ever. So it joins once more under its new id.
    ///
    /// librdkafka has no call for that, but it does join again when it is subscribed in mid-rebalance.
    fn finish_rebalance(&self, consumer: &BaseConsumer<Self>, id: &Arc<str>) -> KafkaResult<()> {
        let Some(last) = &self.static_id else {
            return Ok(());
        };
        if std::mem::replace(
            &mut *last.lock().unwrap_or_else(PoisonError::into_inner),
            id.clone(),
        ) == *id
        {
            return Ok(());
        }
        let subscription = consumer.subscription()?;
        let topics = subscription.elements();
        consumer.subscribe(&Vec::from_iter(
            topics.iter().map(|element| element.topic()),
        ))
    }
}

impl ConsumerContext for Listener {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let partitions = (list.elements().iter())
            .map(|element| Partition {
                topic: element.topic().into(),
                index: element.partition(),
            })
            .collect();
        // The generation can't move on before the rebalance is acknowledged.
        let (fence, nothing) = (native::fence(consumer.client()), TopicPartitionList::new());
        let rebalance = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            acknowledged(self.finish_rebalance(consumer, &fence.member));
            acknowledged(consumer.incremental_assign(&nothing));
            Rebalance::Assigned(fence, partitions)
        } else if consumer.assignment_lost() || self.closing.load(Ordering::Relaxed) {
            acknowledged(consumer.incremental_unassign(&nothing));
            Rebalance::Lost
        } else {
            Rebalance::Revoked(fence, partitions)
        };
        self.rebalances
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push_back(rebalance);
    }
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.context.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, text: &str) {
        self.context.error(error, text);
    }
}
