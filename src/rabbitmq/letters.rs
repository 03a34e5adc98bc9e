//! The dead letters of a work queue. Every call here blocks, and needs a tokio runtime on another
//! thread.
//!
//! A queue can be read only by taking its messages. They are taken without being acknowledged, so
//! the broker puts them back however this process ends.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::Connection;
use lapin::options::{BasicAckOptions, BasicGetOptions};
use siding_patterns::format::request::Action;
use tokio::runtime::Handle;

use super::broker::{Address, broken};
use super::message::Message;
use super::publisher::Publisher;
use super::topology;
use crate::error::Result;
use crate::operate::{Choice, DeadLetter, Mended, Postbag, check_mending};
use crate::progress;

pub struct DeadLetterQueue {
    runtime: Handle,
    connection: Connection,
    queue: Arc<str>,
}

/// What to do after a message has been looked at.
enum Next {
    PutBack,
    Remove,
    Stop,
}

impl DeadLetterQueue {
    pub fn connect(address: &Address, queue: &str) -> Result<Self> {
        topology::check_name(queue)?;
        let runtime = Handle::current();
        Ok(Self { connection: runtime.block_on(address.connect())?, runtime, queue: queue.into() })
    }

    /// The ids of the chosen dead letters.
    pub fn plan(&self, choice: &Choice, mended: &Mended) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        self.walk(choice, |_, dead| {
            ids.push(dead.id);
            Ok(Next::PutBack)
        })?;
        check_mending(mended, ids.len()).map(|()| ids)
    }

    /// Touches only what was planned. A dead letter is removed after its replay is confirmed.
    pub fn change(&self, action: Action, ids: &[String], mended: &Mended) -> Result<usize> {
        let publisher = self.runtime.block_on(Publisher::open(&self.connection))?;
        let (ids, mut count) = (HashSet::<_>::from_iter(ids), 0);
        self.walk(&Choice::default(), |message, dead| {
            if !ids.contains(&dead.id) {
                return Ok(Next::PutBack);
            }
            if action == Action::Replay {
                self.runtime.block_on(publisher.publish(&message.replay(mended.clone())))?;
            }
            count += 1;
            Ok(Next::Remove)
        })?;
        Ok(count)
    }

    /// Looks at the messages that are there now, and so not at those that a replay adds.
    fn walk(&self, choice: &Choice, mut visit: impl FnMut(&Message, DeadLetter) -> Result<Next>) -> Result<()> {
        let (name, runtime) = (topology::dead_letter_queue(&self.queue), &self.runtime);
        let channel = runtime.block_on(self.connection.create_channel()).map_err(broken)?;
        let mut left = runtime.block_on(topology::length(&channel, &name))?;
        for _ in progress::bar(format!("reading {name}"), left.into()).wrap_iter(0..left) {
            let got = runtime.block_on(channel.basic_get(name.as_str().into(), BasicGetOptions::default()));
            let Some(got) = got.map_err(broken)? else { break };
            let message = Message::read(got.delivery, &self.queue);
            let dead = message.as_dead_letter();
            if !choice.takes(&dead.id, None, &dead.letter.code, dead.at) {
                continue;
            }
            match visit(&message, dead)? {
                Next::PutBack => {}
                Next::Stop => break,
                Next::Remove => {
                    left -= u32::from(runtime.block_on(message.acker.ack(BasicAckOptions::default())).map_err(broken)?)
                }
            }
        }
        runtime.block_on(async {
            channel.close(200, "".into()).await.map_err(broken)?;
            // They come back a moment after the channel has closed, and the next look must find them.
            let (channel, began) = (self.connection.create_channel().await.map_err(broken)?, Instant::now());
            while topology::length(&channel, &name).await? < left && began.elapsed() < Duration::from_secs(10) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        })
    }
}

impl Postbag for DeadLetterQueue {
    fn read(&self, choice: &Choice, visit: &mut dyn FnMut(DeadLetter) -> Result<ControlFlow<()>>) -> Result<()> {
        self.walk(choice, |_, dead| Ok(if visit(dead)?.is_break() { Next::Stop } else { Next::PutBack }))
    }

    fn show(&self, id: &str) -> Result<(DeadLetter, bool)> {
        let mut found = None;
        self.walk(&Choice::of_id(id), |_, dead| {
            found = Some((dead, false));
            Ok(Next::Stop)
        })?;
        found.ok_or_else(|| DeadLetter::missing(id))
    }
}
