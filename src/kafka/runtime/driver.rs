//! The loop that joins the engine to Kafka and to the handler.
//!
//! It is one task, and never blocks. An event that the handler can answer on the spot goes from the
//! reader to its transaction without leaving that task.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use siding_patterns::Millis;
use siding_patterns::engine::{Call, Completion, Engine, Role, Stop};
use siding_patterns::outcome::Reply;
use tokio::sync::Notify;
use tracing::warn;
use uuid::Uuid;

use super::app_clients::AppClients;
use super::inbox::{Message, Sender};
use super::screen::Screen;
use super::watchdog::Surroundings;
use crate::clock;
use crate::config::Pipeline;
use crate::error::{Error, Result, failed, refused};
use crate::handler::callee::Callee;
use crate::handler::caller::Caller;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::process::blocking;
use crate::spool::SharedSpool;
use crate::telemetry::observer::Observer;

/// Records taken from one reader before the others get their turn.
const BURST: usize = 256;
/// Bursts before other tasks get theirs.
const BURSTS: usize = 8;
/// The loop runs at least this often.
const IDLE: Millis = 250;
/// How long after `--grace` the last commit and the closing may end. Of the 5 s that the exit has,
/// that leaves one for the last spans and one for a child.
const LAST_COMMIT: Millis = 2300;
const LAST_CLOSE: Millis = 2800;
/// The closing never takes longer than this.
const CLOSE: Millis = 2000;

pub struct Driver<C, W> {
    engine: Engine,
    apps: Vec<AppClients>,
    caller: Arc<Caller<C>>,
    observer: W,
    sender: Sender,
    inbox: Receiver<Message>,
    pipeline: Pipeline,
    brokers: String,
    pub surroundings: Arc<Surroundings>,
}

impl<C: Callee, W: Observer> Driver<C, W> {
    pub async fn new(
        pipeline: &Pipeline,
        cluster: &Cluster,
        layout: &Layout,
        roles: &[Role],
        caller: Arc<Caller<C>>,
        observer: W,
    ) -> Result<Self> {
        let (sender, inbox) = Sender::new();
        let open = |role| {
            let (cluster, layout, sender) = (cluster.clone(), layout.clone(), sender.clone());
            let pipeline = pipeline.clone();
            blocking(move || AppClients::open(role, &cluster, &layout, &pipeline, &sender))
        };
        let mut apps = futures_util::future::try_join_all(roles.iter().copied().map(open)).await?;
        for app in apps
            .iter_mut()
            .filter(|app| app.role == Role::Main && caller.codec.screens())
        {
            app.screen = Some(Screen::new(caller.codec.clone(), sender.wake_up()));
        }
        let settings = pipeline.engine_settings(layout.manifest.clone(), layout.targets.clone());
        let spool = SharedSpool::default();
        Ok(Self {
            engine: Engine::new(
                settings,
                Box::new(move || spool.spool()),
                Uuid::new_v4().as_u128(),
                clock::monotonic(),
            ),
            apps,
            caller,
            surroundings: Arc::new(Surroundings {
                rebalanced: Notify::new(),
                source_partitions: layout.source_partitions.into(),
            }),
            observer,
            sender,
            inbox,
            pipeline: pipeline.clone(),
            brokers: cluster.brokers().to_owned(),
        })
    }

    /// Runs until `stop` ends or the engine halts, commits what is finished, and leaves the groups.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let result = self.work(stop).await;
        let result = self
            .engine
            .stop()
            .map_or(result, |stop| Err(self.explain(stop)));
        // Closing a client has no deadline, and hangs when the broker is gone.
        let latest = self
            .engine
            .grace_ends()
            .map_or(Millis::MAX, |end| end + LAST_CLOSE);
        let patience = clock::until(latest.min(clock::monotonic() + CLOSE));
        let closed = self.apps.into_iter().map(|app| {
            let (done, closed) = tokio::sync::oneshot::channel::<()>();
            std::thread::spawn(move || drop((app, done)));
            closed
        });
        tokio::time::timeout(patience, futures_util::future::join_all(closed))
            .await
            .ok();
        result
    }

    async fn work(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let (mut stop, wake_up) = (pin!(stop.fuse()), self.sender.wake_up());
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut timer_at = 0;
        loop {
            let busy = self.turn()?;
            let now = clock::monotonic();
            if self.engine.is_drained() {
                return Ok(());
            } else if self
                .engine
                .grace_ends()
                .is_some_and(|end| now >= end + LAST_COMMIT)
            {
                warn!("Kafka does not answer; work that is not committed will be done again");
                return Ok(());
            }
            let wakes = self.engine.wakes().unwrap_or(Millis::MAX).min(now + IDLE);
            if !busy && (wakes < timer_at || timer.is_elapsed()) {
                timer_at = wakes;
                timer
                    .as_mut()
                    .reset(tokio::time::Instant::now() + clock::until(wakes));
            }
            tokio::select! {
                biased;
                () = &mut stop => {
                    self.engine.set_time(clock::monotonic());
                    self.engine.drain();
                }
                () = tokio::task::yield_now(), if busy => {}
                () = wake_up.notified(), if !busy => {}
                () = &mut timer, if !busy => {}
            }
        }
    }

    /// Does a round of all there is to do, and says whether there may be more.
    fn turn(&mut self) -> Result<bool> {
        if self.engine.set_wall_lead(clock::wall_lead()) {
            self.apps.iter().for_each(AppClients::wall_clock_was_set);
        }
        while let Ok(message) = self.inbox.try_recv() {
            self.engine.set_time(clock::monotonic());
            self.hear(message)?;
        }
        self.engine.set_time(clock::monotonic());
        for app in &mut self.apps {
            if app.poll_group(&mut self.engine)? {
                self.surroundings.rebalanced.notify_one();
            }
        }
        let mut busy = false;
        for _ in 0..BURSTS {
            busy = false;
            for app in &mut self.apps {
                app.perform(&mut self.engine)?;
                busy |= app.poll_redirected(&mut self.engine, BURST)?;
                busy |= app.poll_events(&mut self.engine, BURST)?;
            }
            // A batch takes what is ready, so all that has been fetched is read first.
            if !(busy && self.pipeline.calls.batch_size.is_some()) {
                busy |= self.call();
            }
            if !busy {
                break;
            }
        }
        busy |= self.pipeline.calls.batch_size.is_some() && self.call();
        self.engine
            .set_source_partitions(self.surroundings.source_partitions.load(Ordering::Relaxed));
        busy |= self.engine.tick();
        for app in &mut self.apps {
            busy |= app.perform(&mut self.engine)?;
        }
        for screen in self.apps.iter_mut().filter_map(|app| app.screen.as_mut()) {
            self.observer.filtered(std::mem::take(&mut screen.filtered));
        }
        self.observer.turned(&self.engine);
        Ok(busy)
    }

    fn hear(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Reply(call, reply, took) => {
                self.observer.called(&reply, Some(took));
                self.engine.reply(call, reply);
            }
            Message::Answer(role, tenure, answer) => self.engine.answer(role, tenure, answer),
            Message::NoAnswer(role, tenure, question) => {
                if let Some(app) = self.apps.iter().find(|app| app.role == role)
                    && self.engine.is_current(role, tenure)
                {
                    app.ask(tenure, question);
                }
            }
            Message::Ended(role, transaction, completion, took) => {
                if completion == Completion::Committed {
                    self.observer.committed(&transaction, took);
                }
                self.engine.transaction_ended(role, transaction, completion);
            }
            Message::Verified(role, refreshes) => {
                if let Some(app) = self.apps.iter_mut().find(|app| app.role == role) {
                    app.verified(refreshes);
                }
            }
            Message::Broken(error) => return Err(error),
        }
        Ok(())
    }

    /// Begins the calls that may be made, and says whether there may be more.
    fn call(&mut self) -> bool {
        for _ in 0..2 * BURST {
            let Some(call) = self.engine.next_call() else {
                return false;
            };
            let single = call.events().next().filter(|_| call.events().len() == 1);
            match single.and_then(|(id, _)| self.caller.call_now(self.engine.event(id))) {
                Some(outcome) => {
                    let reply = Reply::Whole(outcome);
                    self.observer.called(&reply, None);
                    self.engine.reply(call, reply);
                }
                None => self.spawn(call),
            }
        }
        true
    }

    fn spawn(&mut self, call: Call) {
        let batch = call
            .events()
            .map(|(id, follows)| (self.engine.event(id).clone(), follows))
            .collect();
        let caller = self.caller.clone();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            let began = Instant::now();
            let reply = caller.call(batch).await;
            sender.send(Message::Reply(call, reply, began.elapsed()));
        });
    }

    /// Adds the cure to the engine's reason for stopping.
    fn explain(&self, stop: &Stop) -> Error {
        let reset = |partition: &siding_patterns::engine::Partition, to: &dyn std::fmt::Display| {
            let (brokers, group) = (&self.brokers, &self.pipeline.group);
            format!(
                "kafka-consumer-groups.sh --bootstrap-server {brokers} --group {group} --reset-offsets --topic {}:{} --to-offset {to} --execute",
                partition.topic, partition.index
            )
        };
        match stop {
            Stop::Halted {
                partition, offset, ..
            } => Error::Halted(format!(
                "{stop}\nMend the cause and start again, or stop every instance and pass over the event with:\n  {}",
                reset(partition, &(offset + 1))
            )),
            Stop::Gap { partition, to, .. } => Error::Halted(format!(
                "{stop}\nTo go on without them, stop every instance and run:\n  {}",
                reset(partition, to)
            )),
            Stop::OffsetGone(partition)
            | Stop::OffsetPastEnd(partition)
            | Stop::UnreadableOffset(partition, _) => {
                refused!(
                    "{stop}\nStop every instance, and say where to go on, for each such partition, with:\n  {}",
                    reset(partition, &"OFFSET")
                )
            }
            Stop::Refused(_) => refused!("{stop}"),
            Stop::Spool(_) => failed!("{stop}"),
        }
    }
}
