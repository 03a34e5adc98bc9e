//! Keeps the lag metric fresh. It asks the broker, since a paused partition is not fetched.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::Monitor;
use crate::error::Result;
use crate::kafka::cluster::Cluster;
use crate::kafka::lookup::{Isolation, Lookup};

const EVERY: Duration = Duration::from_secs(2);

impl Monitor {
    /// Measures on a thread of its own, for as long as the monitor lives.
    pub fn measure_lag(&self, cluster: &Cluster, group: &str) -> Result<()> {
        let (lookup, shared) = (Lookup::new(cluster, group, Isolation::Committed)?, Arc::downgrade(&self.0));
        std::thread::spawn(move || {
            while let Some(shared) = shared.upgrade() {
                let offsets = shared.offsets.lock().unwrap_or_else(PoisonError::into_inner).clone();
                let lags = offsets.iter().map(|(partition, offset)| {
                    lookup.offsets(&partition.topic, partition.index).map(|(_, end)| (end - offset).max(0))
                });
                if let Ok(lag) = lags.sum() {
                    shared.metrics.lag.set(lag);
                }
                drop(shared);
                lookup.serve();
                std::thread::sleep(EVERY);
            }
        });
        Ok(())
    }
}
