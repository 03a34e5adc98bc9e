//! Answers the engine's questions without blocking it.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use siding_patterns::engine::{Answer, Question};
use tokio::sync::Semaphore;

use crate::error::{Result, failed};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::context::Context;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup::{self, Isolation};
use crate::kafka::client::renewing::RenewingLookup;
use crate::kafka::client::topic_ids::TopicIds;

/// Each question takes a thread while it is asked.
const AT_ONCE: usize = 16;

pub struct OffsetLookup {
    committed: RenewingLookup,
    uncommitted: RenewingLookup,
    group: String,
    redirected: String,
    topic_ids: TopicIds,
    context: Context,
    threads: Semaphore,
}

impl OffsetLookup {
    pub fn new(cluster: &Cluster, group: &str, layout: &Layout) -> Result<Arc<Self>> {
        let redirected = &layout.redirected;
        let lookup = |isolation| {
            RenewingLookup::new(cluster, group, isolation)
                .inspect(|lookup| lookup.current().warm(redirected))
        };
        Ok(Arc::new(Self {
            committed: lookup(Isolation::Committed)?,
            uncommitted: lookup(Isolation::Uncommitted)?,
            group: group.to_owned(),
            redirected: redirected.to_owned(),
            topic_ids: layout.topic_ids.clone(),
            context: cluster.context.clone(),
            threads: Semaphore::new(AT_ONCE),
        }))
    }

    /// Asks once. Without an answer, it is time to ask again.
    pub async fn ask(self: Arc<Self>, question: Question) -> Result<Option<Answer>> {
        let (_permit, this) = (self.threads.acquire().await, self.clone());
        let asked =
            tokio::task::spawn_blocking(move || (this.what(&question), this.answer(&question)));
        match asked.await.map_err(|error| failed!("{error}"))? {
            (_, Ok(answer)) => Ok(Some(answer)),
            (what, Err(code)) if lookup::is_denial(code) => Err(lookup::error(&what, code)),
            (what, Err(code)) => {
                self.context.warn(&format!("waiting to {what}: {code}"));
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(None)
            }
        }
    }

    fn answer(&self, question: &Question) -> Result<Answer, Code> {
        let offsets = |(start, end)| Answer::Offsets(start, end);
        match question {
            Question::Committed(partition) => {
                let position = self
                    .committed
                    .ask(|lookup| lookup.committed(std::slice::from_ref(partition)))?
                    .pop()
                    .ok_or(Code::Fail)?;
                Ok(Answer::Committed(position.offset, position.metadata))
            }
            Question::LastStable(partition) => self
                .committed
                .ask(|lookup| lookup.offsets(&partition.topic, partition.index))
                .map(offsets),
            Question::HighWatermark(partition) => self
                .uncommitted
                .ask(|lookup| lookup.offsets(&partition.topic, partition.index))
                .map(offsets),
            Question::RedirectedEnd(index) => self
                .uncommitted
                .ask(|lookup| lookup.offsets(&self.redirected, *index))
                .map(offsets),
            Question::TopicId(topic) => {
                self.verify_topics()?;
                Ok(Answer::TopicId(
                    self.topic_ids.0.get(&**topic).cloned().unwrap_or_default(),
                ))
            }
        }
    }

    /// Blocks, and fails unless all topics are those that the pipeline started on.
    pub fn verify_topics(&self) -> Result<(), Code> {
        let verified = self
            .uncommitted
            .ask(|lookup| lookup.verify(&self.topic_ids));
        verified.map_err(|doubt| {
            self.context.warn(&doubt.to_string());
            Code::UnknownTopic
        })
    }

    fn what(&self, question: &Question) -> String {
        match question {
            Question::Committed(_) => format!("Describe group {}", self.group),
            Question::LastStable(partition) | Question::HighWatermark(partition) => {
                format!("Describe topic {}", partition.topic)
            }
            Question::RedirectedEnd(_) => format!("Describe topic {}", self.redirected),
            Question::TopicId(topic) => format!("Describe topic {topic}"),
        }
    }

    /// Passes on what its clients have logged.
    pub fn serve(&self) {
        self.committed.current().serve();
        self.uncommitted.current().serve();
    }
}
