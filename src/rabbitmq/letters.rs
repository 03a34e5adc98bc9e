//! The dead letters of a work queue.
//!
//! A queue can be read only by taking its messages, and putting one back counts against a delivery
//! limit that any policy can lower. So each is published again at the end of the queue, and only then
//! acknowledged. A whole round leaves the order as it was.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicGetOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Connection};
use siding_patterns::store::request::Action;
use tokio::runtime::Handle;
use tracing::warn;

use super::broker::{Address, broken, reply_code};
use super::message::Message;
use super::publisher::Publisher;
use super::topology;
use crate::error::{Result, refused};
use crate::operate::{AuditLog, Choice, Closures, Id, Labels, LetterPlan, LetterStore, Visit};
use crate::progress;

/// At most this many messages, or about this many bytes, are off the queue at a time.
const BATCH: usize = 200;
const BATCH_BYTES: usize = 16 << 20;

pub struct DeadLetterQueue {
    connection: Arc<Connection>,
    /// With this, each round gets a connection of its own. The lock keeps out only other connections,
    /// and a round that fails gives it back with its connection.
    address: Option<Address>,
    work_queue: Arc<str>,
    name: String,
}

/// One trip through the queue. While it lasts, no other can begin.
struct Round<'a> {
    queue: &'a DeadLetterQueue,
    _connection: Arc<Connection>,
    channel: Channel,
    publisher: Publisher,
    /// How many of the messages that were there at its start are still to come, at most. The first
    /// `basic.get` gives the number, since that of [`topology::look_at`] may be a false 0.
    left: u32,
    seen: HashSet<String>,
}

/// The methods that are not `async` block, and need a tokio runtime on another thread.
impl DeadLetterQueue {
    pub fn connect(address: &Address, work_queue: &str) -> Result<Self> {
        topology::check_name(work_queue)?;
        let connection = block_on(address.connect())?;
        block_on(topology::check_write(&connection, ""))?;
        Ok(Self {
            address: Some(address.clone()),
            ..Self::on(connection, work_queue)
        })
    }

    /// For one round at a time.
    pub fn on(connection: Arc<Connection>, work_queue: &str) -> Self {
        Self {
            connection,
            address: None,
            work_queue: work_queue.into(),
            name: topology::dead_letter_queue(work_queue),
        }
    }

    /// How many dead letters there seem to be. This moves none of them.
    pub fn length(&self) -> Result<u32> {
        self.look_at(&self.name).map(|queue| queue.message_count())
    }

    fn look_at(&self, queue: &str) -> Result<lapin::Queue> {
        block_on(async {
            let channel = self.connection.create_channel().await.map_err(broken)?;
            let found = topology::look_at(&channel, queue).await?;
            channel.close(200, "".into()).await.map_err(broken)?;
            Ok(found)
        })
    }

    /// Counts as a use of the queue, as a round that is under way does too.
    pub async fn touch(&self) -> Result<()> {
        let Some(mut round) = self.try_begin(&self.connection).await? else {
            return Ok(());
        };
        let first = round.take(1).await?.unwrap_or_default();
        round.renew(&first).await?;
        round.end().await
    }

    async fn begin(&self) -> Result<Round<'_>> {
        let connection = match &self.address {
            Some(address) => address.connect().await?,
            None => self.connection.clone(),
        };
        let mut waits = 0;
        loop {
            if let Some(round) = self.try_begin(&connection).await? {
                return Ok(round);
            }
            waits += 1;
            if waits == 20 {
                warn!("waiting for another command that reads {}", self.name);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Two rounds at once would each see only a part. An exclusive queue is the lock, and the broker
    /// frees it however its owner ends.
    async fn try_begin(&self, connection: &Arc<Connection>) -> Result<Option<Round<'_>>> {
        let channel = connection.create_channel().await.map_err(broken)?;
        let exclusive = QueueDeclareOptions {
            exclusive: true,
            ..QueueDeclareOptions::default()
        };
        match channel
            .queue_declare(
                topology::lock_queue(&self.work_queue).into(),
                exclusive,
                FieldTable::default(),
            )
            .await
        {
            Ok(_) => {}
            Err(error) if reply_code(&error) == Some(405) => return Ok(None),
            Err(error) => return Err(broken(error)),
        }
        topology::look_at(&channel, &self.name).await?;
        let publisher = Publisher::open(connection, 1).await?;
        Ok(Some(Round {
            queue: self,
            _connection: connection.clone(),
            channel,
            publisher,
            left: u32::MAX,
            seen: HashSet::new(),
        }))
    }
}

impl Round<'_> {
    /// The next messages, unless the round is over.
    async fn take(&mut self, most: usize) -> Result<Option<Vec<Message>>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while self.left > 0 && batch.len() < most && bytes < BATCH_BYTES {
            let got = self
                .channel
                .basic_get(self.queue.name.as_str().into(), BasicGetOptions::default())
                .await;
            let Some(got) = got.map_err(broken)? else {
                break;
            };
            self.left = got.message_count.min(self.left - 1);
            let message = Message::read(got.delivery, &self.queue.work_queue)?;
            // A round that was killed between a copy and its acknowledgement has left both.
            if message.id().is_some_and(|id| !self.seen.insert(id)) {
                acknowledge(&message).await?;
                continue;
            }
            bytes += message.event.record.size();
            batch.push(message);
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    /// Moves messages to the end of the queue.
    async fn renew(&self, messages: &[Message]) -> Result<()> {
        let renewals = messages.iter().map(async |message| {
            self.publisher
                .publish(&message.renewed_dead_letter())
                .await?;
            acknowledge(message).await
        });
        try_join_all(renewals).await.map(drop)
    }

    async fn end(self) -> Result<()> {
        let lock = topology::lock_queue(&self.queue.work_queue);
        self.channel
            .queue_delete(lock.into(), QueueDeleteOptions::default())
            .await
            .map_err(broken)?;
        self.channel.close(200, "".into()).await.map_err(broken)
    }
}

impl LetterStore for DeadLetterQueue {
    /// A dead letter that is closed leaves the queue, and nothing is kept of it.
    fn audit_log(&self) -> Result<AuditLog> {
        Ok(AuditLog::default())
    }

    fn closures(&self, _: &AuditLog) -> Result<Closures> {
        Ok(Closures::default())
    }

    fn read(
        &self,
        choice: &Choice,
        is_wanted: &dyn Fn(&Id) -> bool,
        visit: Visit<'_>,
    ) -> Result<BTreeMap<i32, i64>> {
        let mut round = block_on(self.begin())?;
        let bar = progress::bar(format!("reading {}", self.name), self.length()?.into());
        let mut labels = Labels::default();
        let mut flow = Ok(ControlFlow::Continue(()));
        while let Some(batch) = block_on(round.take(BATCH))? {
            // They are safe again before they are shown, which may wait for a pager.
            block_on(round.renew(&batch))?;
            bar.inc(batch.len() as u64);
            for dead in batch
                .iter()
                .map(|message| message.as_dead_letter(&mut labels))
            {
                if matches!(flow, Ok(ControlFlow::Continue(())))
                    && is_wanted(&dead.summary.id)
                    && choice.takes(&dead.summary)
                {
                    flow = visit(dead);
                }
            }
        }
        block_on(round.end()).and(flow).map(|_| BTreeMap::new())
    }

    fn check(&self, plan: &LetterPlan) -> Result<Vec<String>> {
        match plan.action {
            Action::Reopen => Err(refused!(
                "on RabbitMQ an archive deletes its dead letters, so none can be reopened"
            )),
            Action::Archive => Ok(vec![
                "On RabbitMQ this deletes them, and can't be undone.".into(),
            ]),
            _ => Ok(Vec::new()),
        }
    }

    fn delay(&self, action: Action, _: bool) -> Option<&'static str> {
        let is_idle =
            action == Action::Replay && self.look_at(&self.work_queue).ok()?.consumer_count() == 0;
        is_idle.then_some("The queue has no consumer, so nothing happens until one starts.")
    }

    /// A dead letter is removed after its replay is confirmed.
    fn change(&self, plan: &LetterPlan, _: &str) -> Result<usize> {
        // Letters that siding did not write are known by their body, so several may share an id.
        let mut planned = HashMap::<Id, usize>::new();
        for letter in &plan.events {
            *planned.entry(letter.summary.id.clone()).or_default() += 1;
        }
        let mut labels = Labels::default();
        block_on(async {
            let mut round = self.begin().await?;
            let mut count = 0;
            while let Some(batch) = round.take(BATCH).await? {
                let is_planned = |message: &Message| {
                    let left = planned.get_mut(&message.as_dead_letter(&mut labels).summary.id);
                    left.filter(|left| **left > 0)
                        .map(|left| *left -= 1)
                        .is_some()
                };
                let (chosen, others): (Vec<_>, Vec<_>) = batch.into_iter().partition(is_planned);
                round.renew(&others).await?;
                for message in chosen {
                    if plan.action == Action::Replay {
                        round
                            .publisher
                            .publish(&message.replay(plan.mended.clone()))
                            .await?;
                    }
                    acknowledge(&message).await?;
                    count += 1;
                }
            }
            round.end().await.map(|()| count)
        })
    }
}

async fn acknowledge(message: &Message) -> Result<()> {
    message
        .acker
        .ack(BasicAckOptions::default())
        .await
        .map(drop)
        .map_err(broken)
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    Handle::current().block_on(work)
}
