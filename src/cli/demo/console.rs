//! `siding demo --console`: the console, on a pipeline that runs in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use siding_patterns::Millis;
use siding_patterns::engine::Transaction;
use siding_patterns::pattern::Pattern;
use siding_patterns::record::Record;

use super::{Demo, Shop};
use crate::cli::output::announce;
use crate::clock;
use crate::console::{Brokers, Subject};
use crate::error::{Error, Result};
use crate::handler::callee::Callee;
use crate::handler::caller::Caller;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::runtime::driver::Driver;
use crate::process::termination;
use crate::telemetry::observer::Observer;
use crate::telemetry::traces::Exporter;
use crate::trial::Trial;

/// The delivery is this late, so that there is a held key to look at.
const LATE: Millis = 10 * 60_000;

impl Demo {
    pub(super) async fn serve(&self, events: Vec<Record>) -> Result<()> {
        if self.handler.is_given() {
            return self
                .serve_with(events, self.handler.start(&self.calls, true).await?)
                .await;
        }
        self.serve_with(
            events,
            Shop {
                opened: (clock::wall() + LATE).into(),
                ..Shop::default()
            },
        )
        .await
    }

    async fn serve_with(&self, events: Vec<Record>, handler: impl Callee) -> Result<()> {
        let mut trial = self.trial(self.pattern.unwrap_or(Pattern::OrderedRedirect));
        // The usual delays are too short to watch.
        let usual = Trial::new(trial.pattern).calls.backoff;
        if !self.handler.is_given() && trial.calls.backoff.steps() == usual.steps() {
            trial.calls.backoff = "5s..1m".parse().unwrap_or(trial.calls.backoff);
        }
        let (pipeline, layout, _mock) = trial.stage(events).await?;
        let (cluster, offset) = (
            Cluster::new(&pipeline.connection)?,
            Arc::<AtomicI64>::default(),
        );
        let exporter = Exporter::start(trial.calls.otlp_endpoint.as_deref())?;
        let handler = Arc::new(Caller::new(
            handler,
            &trial.calls,
            exporter.spans(Some(&pipeline.group)),
        )?);
        let driver = Driver::new(
            &pipeline,
            &cluster,
            &layout,
            &pipeline.roles(false),
            handler,
            offset.clone(),
        )
        .await?;
        let brokers = Brokers {
            kafka: pipeline.connection.clone(),
            rabbitmq: None,
            demo_offset: Some(offset),
        };
        let subjects = vec![Subject::Pipeline(pipeline.group.clone(), None)];
        let run = async {
            match driver.run(std::future::pending()).await {
                // The console outlives a halt, as it would on a cluster.
                Err(Error::Halted(message)) => eprintln!("The pipeline has {message}"),
                other => return other,
            }
            std::future::pending().await
        };
        tokio::select! {
            failed = run => failed,
            served = self.server.serve(brokers, subjects, announce, termination()?) => served,
        }
    }
}

impl Observer for Arc<AtomicI64> {
    fn committed(&mut self, transaction: &Transaction, _: Duration) {
        for share in transaction
            .shares
            .iter()
            .filter(|share| &*share.partition.topic == "source")
        {
            self.store(share.offset, Ordering::Relaxed);
        }
    }
}
