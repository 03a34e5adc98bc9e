//! The loop that joins the work queues to the handler.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use siding_patterns::Millis;
use siding_patterns::dispatch::breaker::{Breaker, Pass, Suspicion};
use siding_patterns::dispatch::ladder::Ladder;
use siding_patterns::dispatch::logging::DecisionLog;
use siding_patterns::dispatch::policy::{Judge, Move, Verdict};
use siding_patterns::outcome::{End, Outcome};
use siding_patterns::pattern::Pattern;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::Queues;
use super::message::{self, Message};
use super::publisher::Parcel;
use super::session::{Messages, Session};
use crate::clock;
use crate::error::{Error, Result, failed};
use crate::handler::{self, Handler};
use crate::telemetry::monitor::Monitor;

/// RabbitMQ takes a message back after 30 minutes, and a quorum queue drops one that it has taken
/// back too often, which under a policy may be twice. So one that is held for long, or has come back,
/// goes round the ladder, which makes it a new message and costs it no attempt.
const MAX_HELD: Millis = 5 * 60_000;
/// A message that comes back early by no more than this waits in memory.
const SHORT_WAIT: Millis = 1000;
/// How long calls and confirms may put off the exit.
const PARTING: Duration = Duration::from_secs(6);

/// A message that is not acknowledged yet.
struct Held {
    message: Message,
    session: Arc<Session>,
    since: Millis,
    suspicion: Option<Suspicion>,
}

pub struct Worker<'a, H> {
    queues: &'a Queues,
    handler: Arc<H>,
    monitor: Monitor,
    ladder: Ladder,
    breaker: Breaker,
    judge: Judge,
    log: DecisionLog,
    untried: VecDeque<Held>,
    /// By the time of their next call, and then in turn.
    waiting: BTreeMap<(Millis, u64), Held>,
    waits: u64,
    calls: JoinSet<(Held, Pass, Outcome)>,
    settlements: JoinSet<Result<()>>,
}

impl<'a, H: Handler> Worker<'a, H> {
    pub fn new(queues: &'a Queues, handler: H, monitor: Monitor) -> Self {
        let policy = queues.calls.policy(Pattern::RetryTopic);
        Self {
            queues,
            handler: Arc::new(handler),
            monitor,
            ladder: Ladder::new(&policy.backoff, policy.jitter),
            breaker: Breaker::new(queues.calls.concurrency.get()),
            judge: Judge::new(policy, fastrand::u64(..)),
            log: DecisionLog::default(),
            untried: VecDeque::new(),
            waiting: BTreeMap::new(),
            waits: 0,
            calls: JoinSet::new(),
            settlements: JoinSet::new(),
        }
    }

    /// Only the first connection has to succeed.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut current = None;
        tokio::select! {
            result = self.work(&mut current) => return result,
            () = pin!(stop) => info!("stopping"),
        }
        self.monitor.beat(false, false);
        timeout(PARTING, self.finish()).await.ok();
        if let Some(session) = current {
            timeout(Duration::from_secs(2), session.close()).await.ok();
        }
        Ok(())
    }

    async fn work(&mut self, current: &mut Option<Arc<Session>>) -> Result<()> {
        let mut opened = Ok(Session::open(self.queues, &self.ladder, true).await?);
        loop {
            let error = match opened {
                Ok((session, messages)) => {
                    info!("consuming {}", self.queues.queue.join(", "));
                    let error = self.consume(current.insert(session), messages).await;
                    self.forget(current.take()).await;
                    error
                }
                Err(error) => error,
            };
            if let Error::Halted(_) = error {
                return Err(error);
            }
            warn!("{error}; connecting again");
            self.monitor.beat(false, false);
            sleep(Duration::from_secs(1)).await;
            opened = Session::open(self.queues, &self.ladder, false).await;
        }
    }

    /// Runs until the session breaks.
    async fn consume(&mut self, session: &Arc<Session>, mut messages: Messages) -> Error {
        let mut ticks = tokio::time::interval(Duration::from_millis(25));
        loop {
            self.begin_calls();
            let has_timers = self.breaker.is_probing() || !self.waiting.is_empty();
            let result = tokio::select! {
                biased;
                Some(Ok(call)) = self.calls.join_next() => {
                    self.end_call(call);
                    Ok(())
                }
                Some(Ok(settled)) = self.settlements.join_next() => settled,
                next = messages.next() => next.unwrap_or_else(|| Err(failed!("RabbitMQ has gone"))).map(|message| self.receive(message, session)),
                _ = ticks.tick() => {
                    ticks.reset_after(Duration::from_millis(if has_timers { 25 } else { 200 }));
                    self.tick();
                    Ok(())
                }
            };
            if let Err(error) = result {
                return error;
            }
        }
    }

    /// The broker delivers all of a broken session's messages again.
    async fn forget(&mut self, session: Option<Arc<Session>>) {
        (self.untried, self.waiting, self.calls, self.settlements) = Default::default();
        self.breaker = Breaker::new(self.queues.calls.concurrency.get());
        if let Some(session) = session {
            timeout(Duration::from_secs(2), session.close()).await.ok();
        }
    }

    async fn finish(&mut self) {
        while let Some(Ok(call)) = self.calls.join_next().await {
            self.end_call(call);
        }
        while self.settlements.join_next().await.is_some() {}
    }

    fn receive(&mut self, message: Message, session: &Arc<Session>) {
        let held = Held { message, session: session.clone(), since: clock::monotonic(), suspicion: None };
        let wait = held.message.wait_left();
        let until = held.since + wait;
        if held.message.is_redelivered || wait > SHORT_WAIT {
            self.delay(held, until);
        } else if wait > 0 {
            self.wait(held, until + 1);
        } else {
            self.untried.push_back(held);
        }
    }

    fn wait(&mut self, held: Held, until: Millis) {
        self.waits += 1;
        self.waiting.insert((until, self.waits), held);
    }

    fn tick(&mut self) {
        self.monitor.beat(true, self.breaker.is_probing());
        let (now, mut overdue) = (clock::monotonic(), Vec::new());
        overdue.extend(
            self.waiting.extract_if(.., |_, held| now - held.since > MAX_HELD).map(|((until, _), held)| (held, until)),
        );
        overdue.extend(
            std::iter::from_fn(|| self.untried.pop_front_if(|held| now - held.since > MAX_HELD)).map(|held| (held, 0)),
        );
        overdue.into_iter().for_each(|(held, until)| self.delay(held, until));
    }

    fn begin_calls(&mut self) {
        let now = clock::monotonic();
        while self.breaker.opens().is_some_and(|opens| opens <= now) {
            let tried = self.waiting.first_entry().filter(|first| first.key().0 <= now);
            // A probe with an untried message tells a handler that is down from one bad message.
            let tried = tried.filter(|_| !self.breaker.is_probing() || self.untried.is_empty());
            let Some(held) = tried.map(|first| first.remove()).or_else(|| self.untried.pop_front()) else { return };
            let (pass, handler, monitor, limit) = (
                self.breaker.begin(now),
                self.handler.clone(),
                self.monitor.clone(),
                self.queues.calls.handler_timeout,
            );
            self.calls.spawn(async move {
                let began = Instant::now();
                let outcome = handler::call(&*handler, held.message.event.clone(), limit).await;
                monitor.metrics().called(&outcome, Some(began.elapsed()));
                (held, pass, outcome)
            });
        }
    }

    fn end_call(&mut self, (mut held, pass, outcome): (Held, Pass, Outcome)) {
        let (now, message) = (clock::monotonic(), &mut held.message);
        let blame = self.breaker.end(pass, None, &outcome, &mut held.suspicion, now);
        let outcome = outcome.vetted(self.queues.target.as_ref().map(|_| message::refusal));
        let verdict = self.judge.judge(outcome, blame, message.event.attempt, now);
        self.log.note(&message.event, &verdict, self.breaker.is_probing(), now);
        let (parcels, end) = match verdict {
            Verdict::Move(Move::Deliver(outputs)) => {
                let target = self.queues.target.as_deref().unwrap_or_default();
                (
                    outputs
                        .into_iter()
                        .enumerate()
                        .map(|(index, output)| message.output(output, index, target))
                        .collect(),
                    End::Target,
                )
            }
            Verdict::Move(Move::Park(failure, due)) => {
                // The judge adds a millisecond for the clock's rounding, which a TTL does not need.
                let wait = due - 1 - now;
                (vec![held.message.delayed(Some(&failure), self.ladder.rung_for(wait), wait)], End::Parked)
            }
            Verdict::Move(Move::DeadLetter(failure)) | Verdict::Halt(failure) => {
                (vec![message.dead_letter(&failure)], End::DeadLetter)
            }
            Verdict::Wait { until, .. } => return self.wait(held, until),
        };
        self.settle(held, parcels, end);
    }

    /// Sends a message round the ladder with no call.
    fn delay(&mut self, held: Held, until: Millis) {
        let wait = (until - clock::monotonic()).max(0);
        let parcel = held.message.delayed(None, self.ladder.rung_for(wait), wait);
        self.settle(held, vec![parcel], End::Parked);
    }

    fn settle(&mut self, Held { message, session, .. }: Held, parcels: Vec<Parcel>, end: End) {
        let (monitor, began) = (self.monitor.clone(), Instant::now());
        self.settlements.spawn(async move {
            let end = session.settle(&message, &parcels, end).await?;
            monitor.metrics().commit_seconds.observe(began.elapsed().as_secs_f64());
            monitor.metrics().ended(end);
            Ok(())
        });
    }
}
