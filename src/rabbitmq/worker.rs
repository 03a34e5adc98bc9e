//! The loop that joins the work queues to the handler.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use siding_patterns::Millis;
use siding_patterns::dispatch::ladder::Ladder;
use siding_patterns::dispatch::{Backlog, Call, Dispatcher};
use siding_patterns::outcome::End;
use siding_patterns::outcome::{Outcome, Reply};
use siding_patterns::pattern::Pattern;
use siding_patterns::record::Record;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::backlog::{Deliveries, Settlement};
use super::session::{Messages, Session};
use super::{Queues, message};
use crate::clock;
use crate::error::{Error, Result, failed};
use crate::handler::callee::Callee;
use crate::handler::caller::Caller;
use crate::telemetry::monitor::Monitor;

/// Of the 5 s that the exit has after `--grace`, these leave one for the last spans and one for a child.
const LAST_CONFIRMS: Duration = Duration::from_millis(1000);
const CLOSE: Duration = Duration::from_millis(1800);
/// The loop goes round at least this often.
const IDLE: Millis = 200;

/// Consumes until `stop` ends. Only the first connection has to succeed.
pub async fn run<C: Callee>(
    queues: &Queues,
    caller: Caller<C>,
    monitor: Monitor,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let caller = Arc::new(caller);
    let mut current = None;
    tokio::select! {
        result = work(queues, &caller, &monitor, &mut current) => return result,
        () = pin!(stop) => info!("stopping"),
    }

    monitor.beat(false, false);
    if let Some(mut worker) = current {
        let grace = queues.calls.grace;
        timeout(grace.saturating_add(LAST_CONFIRMS), async {
            timeout(grace, worker.finish_calls()).await.ok();
            while worker.settlements.join_next().await.is_some() {}
        })
        .await
        .ok();
        worker.close().await;
    }
    Ok(())
}

/// Runs one worker after another, each until its session breaks.
async fn work<'a, C: Callee>(
    queues: &'a Queues,
    caller: &Arc<Caller<C>>,
    monitor: &Monitor,
    current: &mut Option<Worker<'a, C>>,
) -> Result<()> {
    let ladder = Ladder::new(&queues.calls.backoff, queues.calls.jitter);
    let mut opened = Ok(Session::open(queues, &ladder, true).await?);
    loop {
        let error = match opened {
            Ok((session, messages)) => {
                info!("consuming {}", queues.queue.join(", "));
                monitor.metrics().broker_down.set(0);
                let worker = Worker::new(queues, session, &ladder, caller.clone(), monitor.clone());
                current.insert(worker).consume(messages).await
            }
            Err(error) => error,
        };
        if let Some(worker) = current.take() {
            worker.close().await;
        }
        if let Error::Halted(_) = error {
            return Err(error);
        }

        warn!("{error}; connecting again");
        monitor.metrics().broker_down.set(1);
        monitor.beat(false, false);
        sleep(Duration::from_secs(1)).await;
        opened = Session::open(queues, &ladder, false).await;
    }
}

/// The work of one session. When that breaks, the broker delivers all of its messages again.
struct Worker<'a, C> {
    queues: &'a Queues,
    session: Arc<Session>,
    caller: Arc<Caller<C>>,
    monitor: Monitor,
    dispatcher: Dispatcher<u64>,
    deliveries: Deliveries,
    calls: JoinSet<(Call<u64>, Reply)>,
    settlements: JoinSet<Result<()>>,
}

impl<'a, C: Callee> Worker<'a, C> {
    fn new(
        queues: &'a Queues,
        session: Arc<Session>,
        ladder: &Ladder,
        caller: Arc<Caller<C>>,
        monitor: Monitor,
    ) -> Self {
        let policy = queues.calls.policy(Pattern::RetryTopic);
        Self {
            queues,
            session,
            caller,
            monitor,
            dispatcher: Dispatcher::new(
                policy,
                queues.calls.limits(true),
                fastrand::u64(..),
                clock::monotonic(),
            ),
            deliveries: Deliveries::new(ladder.clone(), queues.target.clone()),
            calls: JoinSet::new(),
            settlements: JoinSet::new(),
        }
    }

    /// Runs until the session breaks.
    async fn consume(&mut self, messages: Messages) -> Error {
        let mut messages = pin!(messages.peekable());
        let mut timer = pin!(sleep(Duration::ZERO));
        let mut timer_at = 0;
        loop {
            let now = clock::monotonic();
            if self.queues.calls.batch_size.is_some() {
                // A batch takes what is ready, so all that has come is taken in first.
                while let Some(Some(Ok(_))) = messages.as_mut().peek().now_or_never() {
                    if let Some(Ok(message)) = messages.next().await {
                        self.receive(message);
                    }
                }
            }
            self.begin_calls(now);
            self.begin_settlements();
            let wakes = self
                .dispatcher
                .wakes(now)
                .unwrap_or(Millis::MAX)
                .min(now + IDLE);
            if now >= timer_at {
                self.monitor.beat(true, self.dispatcher.is_handler_down());
                self.monitor
                    .metrics()
                    .call_limit
                    .set(self.dispatcher.limit() as i64);
                self.deliveries.let_go_of_old(now);
            }
            if now >= timer_at || wakes < timer_at {
                timer_at = wakes;
                timer
                    .as_mut()
                    .reset(tokio::time::Instant::now() + clock::until(wakes));
            }

            tokio::select! {
                biased;
                Some(Ok((call, outcome))) = self.calls.join_next() => self.end_call(call, outcome),
                Some(Ok(settled)) = self.settlements.join_next() => {
                    if let Err(error) = settled {
                        return error;
                    }
                }
                next = messages.next() => match next {
                    Some(Ok(message)) => self.receive(message),
                    Some(Err(error)) => return error,
                    None => return failed!("RabbitMQ has gone"),
                },
                () = &mut timer => {}
            }
        }
    }

    fn receive(&mut self, message: message::Message) {
        if let Some((id, time)) = self.deliveries.receive(message, clock::monotonic()) {
            self.dispatcher.call_later(id, time);
        }
    }

    fn begin_calls(&mut self, now: Millis) {
        while let Some(call) = self.dispatcher.next_call(&mut self.deliveries, now) {
            let event = |(id, follows)| {
                (
                    self.deliveries
                        .event(id)
                        .expect("its call has just begun")
                        .clone(),
                    follows,
                )
            };
            let batch = call.events().map(event).collect();
            let caller = self.caller.clone();
            let monitor = self.monitor.clone();
            self.calls.spawn(async move {
                let began = Instant::now();
                let reply = caller.call(batch).await;
                monitor.metrics().called(&reply, Some(began.elapsed()));
                (call, reply)
            });
        }
    }

    fn end_call(&mut self, call: Call<u64>, reply: Reply) {
        let refusal = self.queues.target.as_ref().map(|target| {
            move |output: &Record| match output.target() {
                Some(name) if name != target.as_bytes() => Some(Outcome::unknown_target(name)),
                _ => message::refusal(output).map(Outcome::Reject),
            }
        });
        self.dispatcher.reply(
            call,
            reply.map(|outcome| outcome.vetted(refusal)),
            &mut self.deliveries,
            clock::monotonic(),
        );
    }

    fn begin_settlements(&mut self) {
        for Settlement {
            message,
            parcels,
            end,
            code,
        } in self.deliveries.settlements.drain(..)
        {
            let session = self.session.clone();
            let monitor = self.monitor.clone();
            let began = Instant::now();
            self.settlements.spawn(async move {
                let end = session.settle(&message, &parcels, end).await?;
                monitor
                    .metrics()
                    .commit_seconds
                    .observe(began.elapsed().as_secs_f64());
                monitor.metrics().ended(end);
                if end == End::DeadLetter {
                    let code = code.as_deref().unwrap_or("too-large");
                    monitor.metrics().dead_letter_causes.count(code);
                }
                Ok(())
            });
        }
    }

    /// Waits for the calls in flight, and settles their messages.
    async fn finish_calls(&mut self) {
        while let Some(Ok((call, outcome))) = self.calls.join_next().await {
            self.end_call(call, outcome);
            self.begin_settlements();
        }
    }

    async fn close(self) {
        drop((self.calls, self.settlements));
        timeout(CLOSE, self.session.close()).await.ok();
    }
}
