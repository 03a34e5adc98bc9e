//! Runs a pipeline.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use siding_patterns::engine::Role;
use tracing::{info, warn};

use crate::config::Pipeline;
use crate::error::{Result, failed, refused};
use crate::format::Codec;
use crate::handler::callee::{Batches, Callee};
use crate::handler::caller::Caller;
use crate::handler::{BatchHandler, Handler};
use crate::kafka::admin::preflight::Preflight;
use crate::kafka::admin::redirected::{Waiting, waiting};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::kafka::runtime::driver::Driver;
use crate::kafka::runtime::gauges;
use crate::kafka::runtime::watchdog::{Restart, Watchdog};
use crate::process::{blocking, termination};
use crate::spool;
use crate::telemetry::monitor::Monitor;
use crate::telemetry::traces::Exporter;

impl Pipeline {
    /// Runs until SIGTERM or SIGINT, and then commits what is finished.
    pub async fn run(self, handler: impl Handler) -> Result<()> {
        self.run_until(handler, termination()?).await
    }

    /// Runs until `stop` ends, and then commits what is finished, within `--grace` and 5 s more.
    pub async fn run_until(
        self,
        handler: impl Handler,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.run_callee(handler, stop).await
    }

    /// The same, with a handler of batches.
    pub async fn run_batches_until(
        self,
        handler: impl BatchHandler,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.run_callee(Batches(handler), stop).await
    }

    /// The same, until SIGTERM or SIGINT.
    pub async fn run_batches(self, handler: impl BatchHandler) -> Result<()> {
        self.run_batches_until(handler, termination()?).await
    }

    pub(crate) async fn run_callee(
        self,
        callee: impl Callee,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.validate()?;
        if self.pattern.rules().dead_letters {
            spool::check()?;
        }
        let exporter = Exporter::start(self.calls.otlp_endpoint.as_deref())?;
        let caller = Caller::new(callee, &self.calls, exporter.spans(Some(&self.group)))?;
        let caller = Arc::new(caller.decoding(Codec::of(&self)?));
        let monitor = Monitor::new(("group", &self.group));
        let _server = monitor.serve(self.listen.as_deref()).await?;

        let mut stop = pin!(stop.inspect(|()| info!("stopping")).fuse());
        while let Some(Restart(reason)) = self.run_once(&caller, &monitor, stop.as_mut()).await? {
            warn!("{reason}; starting afresh");
        }
        Ok(())
    }

    /// Runs one set of clients, from the checks at the start on.
    async fn run_once(
        &self,
        caller: &Arc<Caller<impl Callee>>,
        monitor: &Monitor,
        mut stop: Pin<&mut impl FusedFuture<Output = ()>>,
    ) -> Result<Option<Restart>> {
        let cluster = Cluster::new(&self.connection)?;
        let start = async {
            let (pipeline, clients) = (self.clone(), cluster.clone());
            let layout = blocking(move || Preflight::prepare(&pipeline, &clients)).await?;
            info!(
                "running {} as group {} on {}",
                self.pattern,
                self.group,
                self.sources.join(", ")
            );
            let roles = self.roles(self.drain && unfinished(&cluster, &layout).await?.needs_main());
            let driver = Driver::new(
                self,
                &cluster,
                &layout,
                &roles,
                caller.clone(),
                monitor.clone(),
            )
            .await?;
            Result::<_>::Ok((layout, roles, driver))
        };
        let (layout, roles, driver) = tokio::select! {
            started = start => started?,
            () = &mut stop => return self.stopped(),
        };

        let _gauges = self
            .listen
            .as_ref()
            .map(|_| gauges::measure(monitor, &cluster, &layout))
            .transpose()?;
        let watchdog = Watchdog::new(self, &cluster, &layout, driver.surroundings.clone())?.run();
        let mut next = Ok(None);
        let until = async {
            next = tokio::select! {
                () = &mut stop => self.stopped(),
                restart = watchdog => restart.map(Some),
                restart = drained(&cluster, &layout, &roles), if self.drain => restart,
            };
        };
        driver.run(until).await.and(next)
    }

    fn stopped(&self) -> Result<Option<Restart>> {
        if self.drain {
            Err(failed!(
                "stopped before all that was begun, parked or replayed had finished"
            ))
        } else {
            Ok(None)
        }
    }
}

/// What `--drain` has yet to finish.
struct Unfinished {
    /// Source partitions with an unfinished event in front of finished ones.
    lists: usize,
    waiting: Waiting,
}

impl Unfinished {
    fn needs_main(&self) -> bool {
        self.lists + self.waiting.replays > 0
    }
}

/// Ends when nothing that was begun is left, whichever instance finished them.
async fn drained(cluster: &Cluster, layout: &Layout, roles: &[Role]) -> Result<Option<Restart>> {
    loop {
        let began = Instant::now();
        let rest = unfinished(cluster, layout).await?;
        let Waiting {
            parked,
            replays,
            replay_topics,
        } = &rest.waiting;
        if *parked == 0 && !rest.needs_main() {
            return Ok(None);
        }
        if let Some(topic) = replay_topics
            .iter()
            .find(|topic| !layout.manifest.sources.contains_key(&***topic))
        {
            return Err(refused!(
                "replays wait for topic {topic}; name it with --source, so that they can finish"
            ));
        }
        if rest.needs_main() && !roles.contains(&Role::Main) {
            return Ok(Some(Restart(
                "there is work that needs the main app".into(),
            )));
        }
        info!("{parked} events are still parked, and {replays} replays wait");
        tokio::time::sleep(Duration::from_secs(2) + began.elapsed() * 4).await;
    }
}

async fn unfinished(cluster: &Cluster, layout: &Layout) -> Result<Unfinished> {
    let (
        cluster,
        Layout {
            manifest,
            redirected,
            ..
        },
    ) = (cluster.clone(), layout.clone());
    blocking(move || {
        let lookup = Lookup::new(&cluster, &manifest.group, Isolation::Uncommitted)?;
        // The lists come first, since the last of their events may yet be parked.
        let stable = Lookup::new(&cluster, &manifest.group, Isolation::Committed)?;
        let mut lists = 0;
        for topic in manifest.sources.keys() {
            lists += stable
                .positions(&manifest.group, topic)?
                .iter()
                .filter(|(.., listed)| listed.is_some())
                .count();
        }
        Ok(Unfinished {
            lists,
            waiting: waiting(
                &cluster,
                &lookup,
                &manifest.group,
                &redirected,
                manifest.partitions,
            )?,
        })
    })
    .await
}
