//! One trip through a dead-letter queue.
//!
//! A queue can be read only by taking its messages, and putting one back counts against a delivery
//! limit that any policy can lower. So each is published again at the end of the queue, and only then
//! acknowledged. A whole round keeps the letters in the order in which they were taken.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicGetOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Connection};
use siding_patterns::Millis;
use uuid::Uuid;

use super::broker::{broken, reply_code};
use super::message::Message;
use super::publisher::{Publisher, Refusal};
use super::topology;
use crate::clock;
use crate::error::Result;

/// About this many bytes, at most, are off the queue at a time.
const BATCH_BYTES: usize = 16 << 20;

/// While a round lasts, no other connection can begin one.
pub struct Round {
    pub publisher: Publisher,
    /// Marks its copies.
    id: String,
    work_queue: Arc<str>,
    _connection: Arc<Connection>,
    channel: Channel,
    /// How many of the messages that were there at its start are still to come, at most. The first
    /// `basic.get` gives the number, since that of [`topology::look_at`] may be a false 0.
    left: u32,
    began: Millis,
    /// New letters with a higher priority overtake the old ones. This many more of them do not count
    /// against `left`, so that the round reaches every old one, and still ends under a flood.
    spare: Option<u32>,
    /// The ids of the letters that it has taken.
    seen: HashSet<String>,
}

impl Round {
    /// Two rounds at once would each see only a part. An exclusive queue is the lock, and the broker
    /// frees it however its owner ends.
    pub async fn try_begin(connection: &Arc<Connection>, work_queue: &str) -> Result<Option<Self>> {
        let channel = connection.create_channel().await.map_err(broken)?;
        let exclusive = QueueDeclareOptions {
            exclusive: true,
            ..QueueDeclareOptions::default()
        };
        let lock = topology::lock_queue(work_queue);
        match channel
            .queue_declare(lock.into(), exclusive, FieldTable::default())
            .await
        {
            Ok(_) => {}
            Err(error) if reply_code(&error) == Some(405) => return Ok(None),
            Err(error) => return Err(broken(error)),
        }
        topology::look_at(&channel, &topology::dead_letter_queue(work_queue)).await?;
        Ok(Some(Self {
            publisher: Publisher::open(connection, 1).await?,
            id: Uuid::new_v4().simple().to_string(),
            work_queue: work_queue.into(),
            _connection: connection.clone(),
            channel,
            left: u32::MAX,
            began: clock::wall(),
            spare: None,
            seen: HashSet::new(),
        }))
    }

    /// The next messages, unless the round is over.
    pub async fn take(&mut self, most: usize) -> Result<Option<Vec<Message>>> {
        let queue = topology::dead_letter_queue(&self.work_queue);
        let mut batch = Vec::new();
        let mut bytes = 0;
        while self.left > 0 && batch.len() < most && bytes < BATCH_BYTES {
            let got = self
                .channel
                .basic_get(queue.as_str().into(), BasicGetOptions::default())
                .await;
            let Some(got) = got.map_err(broken)? else {
                break;
            };
            let message = Message::read(got.delivery, &self.work_queue)?;
            let spare = self.spare.get_or_insert(got.message_count);
            if message.made_at() > Some(self.began) && *spare > 0 {
                *spare -= 1;
            } else {
                self.left -= 1;
            }
            self.left = self.left.min(got.message_count);
            // Its own copies come up early if letters have expired, or someone else has taken some.
            if message.round.as_ref() == Some(&self.id) {
                self.left = 0;
                self.renew(&[message]).await?;
                break;
            }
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
    pub async fn renew(&mut self, messages: &[Message]) -> Result<()> {
        let renewals = messages.iter().map(|message| self.renew_one(message));
        let are_marked = try_join_all(renewals).await?;
        for (message, is_marked) in messages.iter().zip(are_marked) {
            // Were a copy without the mark to come up, it would pass for a double, and be dropped.
            if !is_marked && let Some(id) = message.id() {
                self.seen.remove(&id);
            }
        }
        Ok(())
    }

    /// Says whether the copy had room for this round's mark.
    async fn renew_one(&self, message: &Message) -> Result<bool> {
        let marked = message.renewed_dead_letter(&self.id);
        let is_marked = match self.publisher.publish(&marked).await {
            Err(Refusal::TooLarge(_)) => {
                let unmarked = message.unmarked_dead_letter();
                self.publisher.publish(&unmarked).await.map(|()| false)
            }
            published => published.map(|()| true),
        }?;
        acknowledge(message).await.map(|()| is_marked)
    }

    pub async fn end(self) -> Result<()> {
        let lock = topology::lock_queue(&self.work_queue);
        self.channel
            .queue_delete(lock.into(), QueueDeleteOptions::default())
            .await
            .map_err(broken)?;
        self.channel.close(200, "".into()).await.map_err(broken)
    }
}

pub async fn acknowledge(message: &Message) -> Result<()> {
    message
        .acker
        .ack(BasicAckOptions::default())
        .await
        .map(drop)
        .map_err(broken)
}
