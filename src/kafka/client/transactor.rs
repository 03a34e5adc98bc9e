//! Runs transactions, for the apps and for operators' commands alike. Every call here blocks.
//!
//! librdkafka does not raise the producer's epoch with each transaction (KIP-890), so a request that
//! was delayed in the network can land on the next one: an EndTxn would commit half of it, and a
//! TxnOffsetCommit would set its offsets back. So a transactor is used again only if each of those was
//! sent once and answered. Otherwise a new one must take the same transactional id, which fences all
//! that the old one sent, and settles its transaction one way or the other.

use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::error::RDKafkaErrorCode as Code;
use siding_patterns::engine::{Fence, Write};

use super::cluster::Cluster;
use super::layout::Layout;
use super::lookup;
use super::native::ClientError;
use super::writer::{STEP, Trouble, Writer};
use crate::error::refused;

/// A group's offsets, and the membership under which they are sent.
pub struct Offsets<'a> {
    pub list: TopicPartitionList,
    pub group: &'a str,
    pub instance: Option<&'a str>,
    pub fence: &'a Fence,
}

pub struct Transactor {
    /// It is there until the transactor is dropped.
    writer: Option<Writer>,
    /// The last transaction was committed or aborted for certain.
    is_settled: bool,
}

impl Transactor {
    /// Takes a transactional id from whoever had it.
    pub fn start(cluster: &Cluster, layout: &Layout, id: &str) -> Result<Self, Trouble> {
        let writer = Writer::new(cluster, layout, Some(id)).map_err(Trouble::Lasting)?;
        let mut this = Self {
            writer: Some(writer),
            is_settled: true,
        };
        let Err(error) = this.writer().producer.init(STEP) else {
            return Ok(this);
        };

        this.serve();
        Err(match error.code {
            code if lookup::is_denial(code) => {
                Trouble::Lasting(lookup::error(&format!("Write transactional id {id}"), code))
            }
            Code::InvalidTransactionTimeout => Trouble::Lasting(refused!(
                "the broker refuses this transaction.timeout.ms: {error}"
            )),
            _ => Trouble::Passing(error),
        })
    }

    /// Commits the records and the offsets together, unless a topic has been made anew.
    pub fn commit<'a>(
        &mut self,
        writes: impl IntoIterator<Item = &'a Write>,
        offsets: Option<Offsets<'_>>,
    ) -> Result<(), Trouble> {
        self.is_settled = false;
        let writer = self.writer();
        writer.producer.begin()?;
        writer.write(writes)?;

        // This is asked after the writes, so it vouches for the topics that took them. Under a
        // quota the answer waits as long as a write would.
        let producer = &writer.producer;
        let comparison =
            writer
                .layout
                .topic_ids
                .compare(producer.client(), producer.last_broker(), STEP);
        if let Some(Offsets {
            list,
            group,
            instance,
            fence,
        }) = offsets
        {
            producer.send_offsets(list, (group, instance), fence, STEP)?;
        }
        comparison.wait().map_err(|doubt| ClientError {
            code: Code::UnknownTopic,
            text: doubt.to_string(),
        })?;

        producer.commit(STEP)?;
        self.is_settled = true;
        Ok(())
    }

    /// Sends offsets in a transaction that is then aborted.
    pub fn rehearse(
        mut self,
        Offsets {
            list,
            group,
            instance,
            fence,
        }: Offsets<'_>,
    ) -> Result<(), ClientError> {
        let producer = &self.writer().producer;
        let sent = producer
            .begin()
            .and_then(|()| producer.send_offsets(list, (group, instance), fence, STEP));
        self.abort();
        sent
    }

    /// Aborts a transaction that failed, and says whether that is certain.
    pub fn abort(&mut self) -> bool {
        let writer = self.writer();
        writer.producer.purge();
        // An abort waits until every record that failed has been polled.
        let is_flushed = (0..20).any(|_| {
            writer.serve().ok();
            writer.producer.flush(Duration::from_millis(50))
        });
        self.is_settled = is_flushed && writer.producer.abort(STEP / 2).is_ok();
        self.is_settled
    }

    /// Whether it may run another transaction.
    pub fn is_reusable(&mut self) -> bool {
        self.is_settled && !self.writer().producer.has_repeated_itself()
    }

    /// Passes on what its client has logged.
    pub fn serve(&mut self) {
        self.writer().serve().ok();
    }

    fn writer(&mut self) -> &mut Writer {
        self.writer
            .as_mut()
            .expect("only the drop takes the writer")
    }
}

impl Drop for Transactor {
    /// Dropping a client can hang when its broker is gone.
    fn drop(&mut self) {
        let writer = self.writer.take();
        std::thread::spawn(move || drop(writer));
    }
}
