//! Looks for changes around a running pipeline that its clients would not get over by themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tracing::warn;

use crate::config::{Pipeline, WatchedFiles};
use crate::error::Result;
use crate::kafka::admin::strangers;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::kafka::client::topic_ids::Doubt;
use crate::process::blocking;

const EVERY: Duration = Duration::from_secs(2);
/// When no broker has answered for this long, new clients try the bootstrap servers.
const SILENCE: Duration = Duration::from_secs(15);

/// Why the pipeline must start afresh, with new clients.
pub struct Restart(pub String);

/// What the driver and the watchdog tell each other.
pub struct Surroundings {
    /// Notified at each rebalance.
    pub rebalanced: Notify,
    /// How many partitions the Source topics have by now.
    pub source_partitions: AtomicUsize,
}

pub struct Watchdog {
    surroundings: Arc<Surroundings>,
    pipeline: Pipeline,
    layout: Layout,
    lookup: Lookup,
    files: WatchedFiles,
    answered_at: Instant,
    /// The groups have rebalanced since their members were last seen.
    must_see_members: bool,
}

impl Watchdog {
    pub fn new(
        pipeline: &Pipeline,
        cluster: &Cluster,
        layout: &Layout,
        surroundings: Arc<Surroundings>,
    ) -> Result<Self> {
        Ok(Self {
            surroundings,
            pipeline: pipeline.clone(),
            layout: layout.clone(),
            lookup: Lookup::new(cluster, &pipeline.group, Isolation::Uncommitted)?,
            files: cluster.files.clone(),
            answered_at: Instant::now(),
            must_see_members: false,
        })
    }

    /// Ends when the pipeline must start afresh, or with an error when it must stop.
    pub async fn run(mut self) -> Result<Restart> {
        loop {
            self.must_see_members |=
                tokio::time::timeout(EVERY, self.surroundings.rebalanced.notified())
                    .await
                    .is_ok();
            let restart;
            (restart, self) = blocking(move || Ok((self.look()?, self))).await?;
            if let Some(restart) = restart {
                return Ok(restart);
            }
        }
    }

    fn look(&mut self) -> Result<Option<Restart>> {
        self.lookup.serve();
        if self.must_see_members {
            self.must_see_members = !self.see_members()?;
        }
        if self.pipeline.calls.rate_limit.is_some() {
            self.count_partitions();
        }
        if let Some(path) = self.files.changed() {
            // A certificate and its key are not replaced at the same moment.
            match self.connect_anew() {
                Ok(()) => return Ok(Some(Restart(format!("{} has changed", path.display())))),
                Err(error) => warn!(
                    "{} has changed, but the old login stays in use: {error}",
                    path.display()
                ),
            }
        }

        match self.lookup.verify(&self.layout.topic_ids) {
            Err(replaced @ Doubt::Replaced(_)) => return Ok(Some(Restart(replaced.to_string()))),
            Err(Doubt::NoAnswer(_)) => return Ok(self.look_for_new_addresses()),
            Ok(()) | Err(Doubt::NotDescribed(..)) => self.answered_at = Instant::now(),
        }
        Ok(None)
    }

    fn count_partitions(&self) {
        let counts = self
            .pipeline
            .sources
            .iter()
            .map(|topic| self.lookup.partitions(topic).ok().flatten());
        if let Some(total) = counts.sum::<Option<i32>>() {
            self.surroundings
                .source_partitions
                .store(total as usize, Ordering::Relaxed);
        }
    }

    /// Says whether the members of all groups could be seen.
    fn see_members(&self) -> Result<bool> {
        for group in self.pipeline.groups() {
            let Ok(members) = self.lookup.members(&group) else {
                return Ok(false);
            };
            strangers::refuse(&group, &members)?;
        }
        Ok(true)
    }

    /// The clients never go back to the bootstrap servers, since that hangs their transactions.
    fn look_for_new_addresses(&self) -> Option<Restart> {
        if self.answered_at.elapsed() < SILENCE || self.connect_anew().is_err() {
            return None;
        }
        // The brokers may just have come back where they were.
        let is_silent = |_| {
            matches!(
                self.lookup.verify(&self.layout.topic_ids),
                Err(Doubt::NoAnswer(_))
            )
        };
        (0..2)
            .all(is_silent)
            .then(|| Restart("the brokers have new addresses".into()))
    }

    fn connect_anew(&self) -> Result<()> {
        let cluster = Cluster::new(&self.pipeline.connection)?;
        Lookup::connect(&cluster, &self.pipeline.group, Isolation::Uncommitted).map(drop)
    }
}
