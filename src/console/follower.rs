//! A thread that keeps up with one pipeline, topic or queue. Requests read its latest snapshot, so
//! none of them waits for a broker.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tokio::runtime::Handle;
use uuid::Uuid;

use super::lag::LagHistory;
use super::queue_reading::QueueReading;
use crate::config::Connection;
use crate::error::{Error, Result, failed};
use crate::kafka::client::cluster::Cluster;
use crate::operate::{LetterList, LetterStore, Operator, Parked, Status, Survey, Timeline};
use crate::rabbitmq::{Address, DeadLetterQueue};

/// The pause between two rounds while a page is open, and when none has been for a while.
const WATCHED_PACE: Duration = Duration::from_secs(1);
const IDLE_PACE: Duration = Duration::from_secs(15);
/// The pause after a refusal, such as for a missing right, which trying again will not mend.
const REFUSED_PACE: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A group, and its Redirected topic.
    Pipeline(String, Option<String>),
    /// Another tool's dead-letter topic.
    Topic(String),
    /// A work queue on RabbitMQ.
    Queue(String),
}

impl Subject {
    /// Its part of the page's address.
    pub fn address(&self) -> (&'static str, &str) {
        match self {
            Self::Pipeline(group, _) => ("group", group),
            Self::Topic(topic) => ("topic", topic),
            Self::Queue(queue) => ("queue", queue),
        }
    }
}

pub struct Brokers {
    pub kafka: Connection,
    pub rabbitmq: Option<Address>,
    /// The in-process cluster forgets a group's offsets, so the demo keeps its own here.
    pub demo_offset: Option<Arc<AtomicI64>>,
}

/// A subject at one moment.
pub struct Snapshot {
    began: Instant,
    pub ended: Instant,
    pub store: Arc<dyn LetterStore>,
    pub letters: Arc<LetterList>,
    pub may_write: bool,
    pub is_trail_hidden: bool,
    pub pipeline: Option<Pipeline>,
    pub queue: Option<Arc<QueueReading>>,
}

pub struct Pipeline {
    pub operator: Arc<Operator>,
    pub status: Status,
    pub parked: Arc<Parked>,
    pub parked_changes: Timeline,
    pub mends: BTreeSet<Uuid>,
    pub lag: LagHistory,
}

#[derive(Clone, Default)]
pub struct Latest {
    pub snapshot: Option<Arc<Snapshot>>,
    /// Why the last round failed.
    pub error: Option<String>,
    /// How far a reading from the start has come, while one is under way.
    pub scanned: Option<ProgressBar>,
    watched_at: Option<Instant>,
    /// A round is wanted that begins after this.
    hurried_at: Option<Instant>,
}

pub struct Follower {
    pub subject: Subject,
    latest: Mutex<Latest>,
    changed: Condvar,
    /// Two changes at once would fence each other.
    pub changing: Mutex<()>,
}

/// The way to a subject, and what has been read of it.
pub enum Link {
    Kafka(Box<Survey>),
    RabbitMq(Arc<DeadLetterQueue>, Option<Arc<QueueReading>>),
}

impl Follower {
    pub fn new(subject: Subject) -> Arc<Self> {
        Arc::new(Self {
            subject,
            latest: Mutex::default(),
            changed: Condvar::new(),
            changing: Mutex::default(),
        })
    }

    pub fn connect(&self, brokers: &Brokers) -> Result<Link> {
        let cluster = || {
            Cluster::new(&brokers.kafka)
                .inspect(|cluster| self.lock().scanned = Some(cluster.scanned.clone()))
        };
        let mut operator = match &self.subject {
            Subject::Pipeline(group, redirected) => {
                Operator::connect(cluster()?, &brokers.kafka, group, redirected.as_deref())?
            }
            Subject::Topic(topic) => Operator::on_topic(cluster()?, &brokers.kafka, topic)?,
            Subject::Queue(queue) => {
                let address = brokers
                    .rabbitmq
                    .as_ref()
                    .ok_or_else(|| failed!("no RabbitMQ is set"))?;
                let queue = DeadLetterQueue::connect(address, queue)?;
                queue.length()?;
                return Ok(Link::RabbitMq(Arc::new(queue), None));
            }
        };
        operator.demo_offset.clone_from(&brokers.demo_offset);
        Ok(Link::Kafka(Box::new(Survey::new(operator)?)))
    }

    /// Follows the subject for as long as anything else refers to the follower.
    pub fn start(self: &Arc<Self>, brokers: Arc<Brokers>, mut link: Option<Link>, runtime: Handle) {
        let weak = Arc::downgrade(self);
        std::thread::spawn(move || {
            let _runtime = runtime.enter();
            let mut lag = LagHistory::default();
            while let Some(follower) = Weak::upgrade(&weak) {
                let began = Instant::now();
                let round = follower.round(&brokers, &mut link, &mut lag, began);
                if round.is_err() {
                    drop_aside(link.take());
                }
                let is_refused = matches!(round, Err(Error::Refused(_)));
                follower.publish(round);
                if is_refused {
                    std::thread::sleep(REFUSED_PACE);
                }
                follower.rest(began);
            }
        });
    }

    /// What is known now. This keeps the rounds at the pace of an open page.
    pub fn latest(&self) -> Latest {
        let mut latest = self.lock();
        latest.watched_at = Some(Instant::now());
        self.changed.notify_all();
        latest.clone()
    }

    /// Waits for a snapshot that has all that happened before this call.
    pub fn fresh(&self, patience: Duration) -> Option<Arc<Snapshot>> {
        self.lock().hurried_at = Some(Instant::now());
        self.changed.notify_all();
        self.caught_up(patience)
    }

    /// Waits for the snapshot that the last call of [`fresh`](Self::fresh) has asked for.
    pub fn caught_up(&self, patience: Duration) -> Option<Arc<Snapshot>> {
        let latest = self.lock();
        let hurried_at = latest.hurried_at;
        let fresh = |latest: &Latest| {
            let snapshot = latest.snapshot.clone();
            snapshot.filter(|snapshot| hurried_at.is_none_or(|at| snapshot.began >= at))
        };
        let waited = self
            .changed
            .wait_timeout_while(latest, patience, |latest| fresh(latest).is_none());
        fresh(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    /// Gives no snapshot where the last one is out of date, and it is too soon for another.
    fn round(
        &self,
        brokers: &Brokers,
        link: &mut Option<Link>,
        lag: &mut LagHistory,
        began: Instant,
    ) -> Result<Option<Snapshot>> {
        drop_aside(
            link.take_if(|link| matches!(link, Link::Kafka(survey) if survey.is_outdated())),
        );
        let link = match link {
            Some(link) => link,
            none => {
                let link = none.insert(self.connect(brokers)?);
                self.lock().error = None;
                link
            }
        };
        match link {
            Link::Kafka(survey) => {
                let pipeline = survey
                    .catch_up()?
                    .map(|status| pipeline(survey, status, lag))
                    .transpose()?;
                Ok(Some(Snapshot {
                    began,
                    ended: Instant::now(),
                    store: survey.operator.clone(),
                    letters: survey.letters.clone(),
                    may_write: survey.may_write,
                    is_trail_hidden: survey.is_trail_hidden,
                    pipeline,
                    queue: None,
                }))
            }
            Link::RabbitMq(queue, reading) => {
                let hurried_at = self.lock().hurried_at;
                let Some(new) = QueueReading::renew(queue, reading.as_ref(), hurried_at)? else {
                    return Ok(None);
                };
                *reading = Some(new.clone());
                Ok(Some(Snapshot {
                    began,
                    ended: Instant::now(),
                    store: queue.clone(),
                    letters: new.letters.clone(),
                    may_write: true,
                    is_trail_hidden: false,
                    pipeline: None,
                    queue: Some(new),
                }))
            }
        }
    }

    fn publish(&self, round: Result<Option<Snapshot>>) {
        let mut latest = self.lock();
        latest.error = round.as_ref().err().map(ToString::to_string);
        latest.scanned = None;
        if let Ok(Some(snapshot)) = round {
            drop_aside(latest.snapshot.replace(Arc::new(snapshot)));
        }
        self.changed.notify_all();
    }

    fn rest(&self, began: Instant) {
        let is_hurried = |latest: &Latest| latest.hurried_at.is_some_and(|at| at > began);
        let is_watched =
            |latest: &Latest| latest.watched_at.is_some_and(|at| at.elapsed() < IDLE_PACE);
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), WATCHED_PACE, |latest| !is_hurried(latest));
        let (latest, _) = waited.unwrap_or_else(PoisonError::into_inner);
        drop(
            self.changed
                .wait_timeout_while(latest, IDLE_PACE, |latest| {
                    !is_hurried(latest) && !is_watched(latest)
                }),
        );
    }

    fn lock(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pipeline(survey: &Survey, status: Status, lag: &mut LagHistory) -> Result<Pipeline> {
    lag.note(&survey.operator, status.lag.lag)?;
    Ok(Pipeline {
        operator: survey.operator.clone(),
        status,
        parked: survey.index.parked.clone(),
        parked_changes: survey.index.changes.clone(),
        mends: survey.index.audit_log.mends.clone(),
        lag: lag.clone(),
    })
}

/// Dropping a client can hang when its broker is gone, and dropping a million events takes a while.
fn drop_aside(old: Option<impl Send + 'static>) {
    if let Some(old) = old {
        std::thread::spawn(move || drop(old));
    }
}
