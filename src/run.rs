//! Runs a pipeline.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::config::Pipeline;
use crate::error::{Result, failed};
use crate::handler::Handler;
use crate::kafka::cluster::Cluster;
use crate::kafka::driver::Driver;
use crate::kafka::layout::Layout;
use crate::kafka::lookup::{Isolation, Lookup};
use crate::kafka::preflight::Preflight;
use crate::kafka::redirected::waiting;
use crate::monitor::Monitor;

impl Pipeline {
    /// Runs until SIGTERM or SIGINT, and then commits what is finished.
    pub async fn run(self, handler: impl Handler) -> Result<()> {
        self.run_until(handler, termination()?).await
    }

    /// Runs until `stop` ends, and then commits what is finished, within 10 s.
    pub async fn run_until(self, handler: impl Handler, stop: impl Future<Output = ()>) -> Result<()> {
        self.validate()?;
        let (handler, cluster) = (self.calls.checked(handler)?, Cluster::new(&self.connection)?);
        let monitor = Monitor::new(("group", &self.group));
        let server = monitor.serve(self.listen.as_deref()).await?;
        if server.is_some() {
            monitor.measure_lag(&cluster, &self.group)?;
        }
        let mut stop = pin!(stop);
        let (pipeline, way) = (self.clone(), cluster.clone());
        let layout = tokio::select! {
            layout = blocking(move || Preflight::prepare(&pipeline, &way)) => layout?,
            () = &mut stop => return Ok(()),
        };
        info!("running {} as group {} on {}", self.pattern, self.group, self.sources.join(", "));
        let driver = tokio::select! {
            driver = Driver::new(&self, &cluster, &layout, handler, monitor) => driver?,
            () = &mut stop => return Ok(()),
        };
        if !self.drain {
            return driver.run(stop).await;
        }
        let mut drained = Err(failed!("stopped before every parked event had finished"));
        let stop = async {
            tokio::select! {
                result = nothing_parked(&cluster, &layout) => drained = result,
                () = stop => {}
            }
        };
        driver.run(stop).await.and(drained)
    }
}

/// Ends when no partition has a parked event, whichever instance finished them.
async fn nothing_parked(cluster: &Cluster, layout: &Layout) -> Result<()> {
    loop {
        let (cluster, Layout { manifest, redirected, .. }, began) = (cluster.clone(), layout.clone(), Instant::now());
        let parked = blocking(move || {
            let lookup = Lookup::new(&cluster, &manifest.group, Isolation::Uncommitted)?;
            waiting(&cluster, &lookup, &manifest.group, &redirected, manifest.partitions)
        });
        match parked.await?.parked {
            0 => return Ok(()),
            parked => info!("{parked} events are still parked"),
        }
        tokio::time::sleep(Duration::from_secs(2) + began.elapsed() * 4).await;
    }
}

/// Ends at SIGTERM or SIGINT, even one that comes before it is first polled.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(|error| failed!("cannot listen for signals: {error}"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Runs blocking work on a thread that the runtime does not wait for when it ends.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let ((sender, receiver), runtime) = (tokio::sync::oneshot::channel(), tokio::runtime::Handle::current());
    std::thread::spawn(move || {
        let _context = runtime.enter();
        sender.send(work()).ok()
    });
    receiver.await.map_err(|_| failed!("a thread panicked"))?
}
