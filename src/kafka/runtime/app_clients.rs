//! One app's clients. It carries out the engine's effects, and brings back what Kafka says.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::Offset;
use siding_patterns::engine::{
    Effect, Engine, Fetched, Partition, Question, Role, Tenure, Transaction,
};
use siding_patterns::store::redirected::RedirectedRecord;
use tracing::{debug, warn};
use uuid::Uuid;

use super::committer::Committer;
use super::inbox::{Message, Sender};
use super::member::Member;
use super::offset_lookup::OffsetLookup;
use super::screen::Screen;
use crate::config::Pipeline;
use crate::error::{Result, failed};
use crate::kafka::admin::topic_admin::Admin;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::Isolation;
use crate::kafka::client::reader::{LARGE_FETCHES, Read, Reader, SMALL_FETCHES};

/// The member leaves its group first, so that a slow close of the others does not delay that.
pub struct AppClients {
    pub role: Role,
    member: Member,
    transactions: mpsc::Sender<Transaction>,
    events: Reader,
    pub screen: Option<Screen>,
    redirected_reader: Reader,
    offset_lookup: Arc<OffsetLookup>,
    redirected: Arc<str>,
    /// The reader's metadata refreshes after which the topics are known to have been the same.
    verified_refreshes: u64,
    is_verifying: bool,
    trims: mpsc::Sender<(Partition, i64)>,
    sender: Sender,
}

impl AppClients {
    /// This blocks while the clients connect.
    pub fn open(
        role: Role,
        cluster: &Cluster,
        layout: &Layout,
        pipeline: &Pipeline,
        sender: &Sender,
    ) -> Result<Self> {
        let instance = pipeline.instance_id.as_deref();
        let manifest = &layout.manifest;
        let (name, group, topics, fetches): (_, _, Vec<&str>, _) = match role {
            Role::Main => (
                "main",
                manifest.group.clone(),
                manifest.sources.keys().map(String::as_str).collect(),
                LARGE_FETCHES,
            ),
            Role::Retry => (
                "retry",
                manifest.retry_group(),
                manifest.retry_topic.as_deref().into_iter().collect(),
                SMALL_FETCHES,
            ),
        };
        let unique = instance.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
        let committer = Committer {
            cluster: cluster.clone(),
            layout: layout.clone(),
            group: group.clone(),
            instance: instance.map(str::to_owned),
            // No group's name has a colon, so no two pipelines share an id.
            transactional_id: format!("{}:{name}:{unique}", manifest.group),
        };
        let (transactions, queue) = mpsc::channel();
        let reply = sender.clone();
        let commit = move || {
            if let Err(error) = committer.run(&queue, |transaction, completion, took| {
                reply.send(Message::Ended(role, transaction, completion, took))
            }) {
                reply.send(Message::Broken(error));
            }
        };
        std::thread::Builder::new()
            .name(format!("commit-{name}"))
            .spawn(commit)
            .map_err(|error| failed!("cannot start a thread: {error}"))?;
        let reader = |fetches, topics| {
            Reader::new(
                cluster,
                &group,
                Isolation::Committed,
                fetches,
                topics,
                Some(sender.wake_up()),
            )
        };
        Ok(Self {
            role,
            member: Member::join(
                cluster,
                &group,
                instance,
                &topics,
                pipeline.calls.handler_timeout,
                sender.wake_up(),
            )?,
            transactions,
            events: reader(fetches, &topics)?,
            screen: None,
            redirected_reader: reader(SMALL_FETCHES, &[&layout.redirected])?,
            offset_lookup: OffsetLookup::new(cluster, &group, layout)?,
            redirected: layout.redirected.as_str().into(),
            verified_refreshes: 0,
            is_verifying: false,
            trims: start_trimmer(cluster.clone()),
            sender: sender.clone(),
        })
    }

    /// Carries out all effects that wait, and says whether there were any.
    pub fn perform(&mut self, engine: &mut Engine) -> Result<bool> {
        let mut any = false;
        while let Some(effect) = engine.next_effect(self.role) {
            any = true;
            let redirected = |index| Partition {
                topic: self.redirected.clone(),
                index,
            };
            if let (Some(screen), Effect::Read(partition, _) | Effect::Pause(partition)) =
                (&mut self.screen, &effect)
            {
                screen.forget(partition);
            }
            match effect {
                Effect::Ask(tenure, question) => self.ask(tenure, question),
                Effect::Read(partition, offset) => {
                    self.events.start(partition, Offset::Offset(offset))?
                }
                Effect::Pause(partition) => self.events.stop(&partition)?,
                Effect::Follow(index) => self
                    .redirected_reader
                    .start(redirected(index), Offset::Beginning)?,
                Effect::Unfollow(index) => self.redirected_reader.stop(&redirected(index))?,
                // If the committer has ended, its error is in the inbox.
                Effect::Commit(transaction) => drop(self.transactions.send(transaction)),
                Effect::Release => self.member.release(),
                Effect::Trim(partition, below) => drop(self.trims.send((partition, below))),
            }
        }
        Ok(any)
    }

    pub fn ask(&self, tenure: Tenure, question: Question) {
        let (role, offset_lookup, sender) =
            (self.role, self.offset_lookup.clone(), self.sender.clone());
        tokio::spawn(async move {
            sender.send(match offset_lookup.ask(question.clone()).await {
                Ok(Some(answer)) => Message::Answer(role, tenure, answer),
                Ok(None) => Message::NoAnswer(role, tenure, question),
                Err(error) => Message::Broken(error),
            });
        });
    }

    /// Asks whether the reader is still on the topics that the pipeline started on.
    fn verify_topics(&mut self) {
        if std::mem::replace(&mut self.is_verifying, true) {
            return;
        }
        let refreshes = self.events.metadata_refreshes();
        let (role, offset_lookup, sender) =
            (self.role, self.offset_lookup.clone(), self.sender.clone());
        tokio::task::spawn_blocking(move || {
            let result = offset_lookup
                .verify_topics()
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(200)));
            sender.send(Message::Verified(role, result.ok().map(|()| refreshes)));
        });
    }

    pub fn verified(&mut self, refreshes: Option<u64>) {
        self.is_verifying = false;
        self.verified_refreshes = refreshes.unwrap_or(self.verified_refreshes);
    }

    pub fn wall_clock_was_set(&self) {
        self.member.wake();
    }

    /// Hands over rebalances, and what the idle clients have logged. Says whether there was a rebalance.
    pub fn poll_group(&mut self, engine: &mut Engine) -> Result<bool> {
        self.offset_lookup.serve();
        let mut has_rebalanced = false;
        while let Some(rebalance) = self.member.poll()? {
            engine.rebalance(self.role, rebalance);
            has_rebalanced = true;
        }
        Ok(has_rebalanced)
    }

    /// Hands over at most `most` records of Redirected, and says whether there may be more.
    pub fn poll_redirected(&mut self, engine: &mut Engine, most: usize) -> Result<bool> {
        let role = self.role;
        drain(&mut self.redirected_reader, most, |read| {
            match read {
                Read::Record(fetched) => {
                    let record =
                        RedirectedRecord::read(fetched.message.key(), fetched.message.value());
                    engine.read_redirected(
                        role,
                        fetched.partition.index,
                        fetched.message.offset(),
                        &record,
                    );
                }
                Read::End(partition, offset) => {
                    engine.redirected_reached(role, partition.index, offset)
                }
                Read::OutOfRange(partition) => {
                    engine.redirected_out_of_range(role, partition.index)
                }
            }
            Ok(true)
        })
    }

    /// The same for Source or Retry, while the engine has room.
    pub fn poll_events(&mut self, engine: &mut Engine, most: usize) -> Result<bool> {
        let role = self.role;
        if !engine.wants_records(role)
            || self
                .screen
                .as_mut()
                .is_some_and(|screen| !screen.resume(engine))
        {
            return Ok(false);
        }
        // librdkafka would read a topic made anew from the old offset, and so overtake its first events.
        if self.events.metadata_refreshes() != self.verified_refreshes {
            self.verify_topics();
            return Ok(false);
        }
        drain(&mut self.events, most, |read| {
            match read {
                Read::Record(mut fetched) => {
                    let (offset, timestamp) =
                        (fetched.message.offset(), fetched.message.timestamp());
                    let copy = Fetched {
                        offset,
                        timestamp,
                        record: fetched.record()?,
                        ordered_by: None,
                    };
                    return Ok(match &mut self.screen {
                        Some(screen) => screen.pass(fetched.partition, copy, engine),
                        None => engine.read(role, fetched.partition, copy),
                    });
                }
                Read::End(partition, offset) => engine.reached(role, &partition, offset),
                Read::OutOfRange(partition) => {
                    warn!(
                        "{partition} no longer has the offset being read: records were deleted, or its log was truncated"
                    );
                    engine.out_of_range(role, &partition);
                }
            }
            Ok(true)
        })
    }
}

/// Deletes records one partition after another, so that a thousand partitions need one client.
fn start_trimmer(cluster: Cluster) -> mpsc::Sender<(Partition, i64)> {
    let (trims, requests) = mpsc::channel::<(Partition, i64)>();
    std::thread::spawn(move || {
        while let Ok(first) = requests.recv() {
            let Ok(admin) = Admin::new(&cluster) else {
                continue;
            };
            for (partition, below) in [first].into_iter().chain(requests.try_iter()) {
                match admin.trim(&partition, below) {
                    Ok(()) => debug!("deleted the records of {partition} below offset {below}"),
                    Err(code) => warn!(
                        "cannot Delete the finished records of {partition}, so it only grows: {code}"
                    ),
                }
            }
        }
    });
    trims
}

/// Polls until `take` wants no more, and says whether the reader may have more.
fn drain(
    reader: &mut Reader,
    most: usize,
    mut take: impl FnMut(Read<'_>) -> Result<bool>,
) -> Result<bool> {
    for _ in 0..most {
        match reader.poll(Duration::ZERO, &mut take)? {
            None => return Ok(false),
            Some(false) => break,
            Some(true) => {}
        }
    }
    Ok(true)
}
