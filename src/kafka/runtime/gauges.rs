//! Keeps fresh the metrics that only the brokers know. A paused partition is not fetched, so even the
//! lag has to be asked for.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use siding_patterns::engine::Partition;

use crate::error::Result;
use crate::kafka::admin::stalls::{Stalls, open_transactions};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::telemetry::monitor::Monitor;

const EVERY: Duration = Duration::from_secs(2);

struct Gauges {
    monitor: Monitor,
    committed: Lookup,
    uncommitted: Lookup,
    topics: Vec<String>,
    transactions: Stalls,
}

/// Measures on a thread of its own, until the result is dropped.
pub fn measure(monitor: &Monitor, cluster: &Cluster, layout: &Layout) -> Result<mpsc::Sender<()>> {
    let group = &layout.manifest.group;
    let mut gauges = Gauges {
        monitor: monitor.clone(),
        committed: Lookup::new(cluster, group, Isolation::Committed)?,
        uncommitted: Lookup::new(cluster, group, Isolation::Uncommitted)?,
        topics: layout.topic_ids.0.keys().cloned().collect(),
        transactions: Stalls::default(),
    };
    let (guard, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        loop {
            let is_down = gauges.measure().is_err();
            gauges.monitor.metrics().broker_down.set(is_down.into());
            if dropped.recv_timeout(EVERY) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    });
    Ok(guard)
}

impl Gauges {
    fn measure(&mut self) -> Result<(), Code> {
        self.committed.serve();
        self.uncommitted.serve();
        let metrics = self.monitor.metrics();

        let offsets = self.monitor.offsets();
        let (owned, offsets): (Vec<_>, Vec<_>) = offsets.into_iter().unzip();
        let ends = self.committed.ends(&owned)?;
        metrics.lag.set(
            ends.iter()
                .zip(offsets)
                .map(|(end, offset)| (end - offset).max(0))
                .sum(),
        );

        let mut partitions = Vec::new();
        for topic in &self.topics {
            let count = self
                .uncommitted
                .partitions(topic)?
                .ok_or(Code::UnknownTopicOrPartition)?;
            partitions.extend((0..count).map(|index| Partition {
                topic: topic.as_str().into(),
                index,
            }));
        }
        self.transactions.observe(open_transactions(
            &self.committed,
            &self.uncommitted,
            &partitions,
        )?);
        metrics.open_transaction.set(
            self.transactions
                .longest()
                .map_or(0, |(_, stall)| stall.time.as_secs() as i64),
        );
        Ok(())
    }
}
