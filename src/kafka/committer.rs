//! The one owner of an app's transactions. It runs on a thread of its own, since each step blocks.
//!
//! librdkafka does not raise the producer's epoch with each transaction (KIP-890), so a request that
//! was delayed in the network can land on the next one: an EndTxn would commit half of it, and a
//! TxnOffsetCommit would set its offsets back. So a producer is kept only if each of those was sent
//! once and answered. Otherwise a new one takes the same transactional id, which fences all that
//! the old one sent, and settles its transaction one way or the other.

use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::{Completion, Transaction};
use tracing::{debug, warn};

use super::cluster::Cluster;
use super::layout::Layout;
use super::lookup;
use super::native::ProducerError;
use super::writer::{STEP, Trouble, Writer};
use crate::error::{Result, failed, refused};

pub struct Committer {
    pub cluster: Cluster,
    pub layout: Layout,
    pub group: String,
    pub instance: Option<String>,
    pub transactional_id: String,
}

impl Committer {
    /// Runs each transaction that comes, until the sender is dropped or one can never succeed.
    pub fn run(
        &self,
        transactions: &Receiver<Transaction>,
        ended: impl Fn(Transaction, Completion, Duration),
    ) -> Result<()> {
        let mut early = None;
        let mut writer = self.start(transactions, &mut early)?;
        loop {
            let transaction = match early.take().map_or_else(|| transactions.recv_timeout(Duration::from_secs(1)), Ok) {
                Ok(transaction) => transaction,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {
                    writer.serve().ok();
                    continue;
                }
            };
            let began = Instant::now();
            let completion = self.attempt(&mut writer, &transaction)?;
            if completion == Completion::Unknown || writer.producer.has_repeated_itself() {
                // Dropping a client can hang when its broker is gone.
                std::thread::spawn(move || drop(writer));
                writer = self.start(transactions, &mut early)?;
            }
            ended(transaction, completion, began.elapsed());
        }
    }

    fn attempt(&self, writer: &mut Writer, transaction: &Transaction) -> Result<Completion> {
        match self.transact(writer, transaction) {
            Ok(()) => Ok(Completion::Committed),
            Err(Trouble::Passing(error)) if is_fencing(error.code) && abort(writer) => {
                debug!("the group refused a transaction: {error}");
                Ok(Completion::Refused)
            }
            Err(Trouble::Passing(error)) if lookup::is_denial(error.code) => {
                Err(refused!("not allowed to commit: {error}"))
            }
            Err(Trouble::Passing(error)) => {
                warn!("a transaction failed, and its partitions will be taken over afresh: {error}");
                Ok(Completion::Unknown)
            }
            Err(Trouble::Lasting(error)) => {
                abort(writer);
                Err(error)
            }
        }
    }

    fn transact(&self, writer: &mut Writer, transaction: &Transaction) -> Result<(), Trouble> {
        let mut offsets = TopicPartitionList::new();
        for share in &transaction.shares {
            let mut element = offsets.add_partition(&share.partition.topic, share.partition.index);
            element
                .set_offset(Offset::Offset(share.offset))
                .map_err(|error| ProducerError::from(lookup::code(error)))?;
            element.set_metadata(self.layout.offset_metadata());
        }
        writer.producer.begin()?;
        writer.write(transaction.shares.iter().flat_map(|share| &share.work.writes))?;
        writer.producer.send_offsets(offsets, (&self.group, self.instance.as_deref()), &transaction.fence, STEP)?;
        Ok(writer.producer.commit(STEP)?)
    }

    /// Makes a producer, however long the brokers are away. A transaction that comes meanwhile is
    /// left in `early`.
    fn start(&self, transactions: &Receiver<Transaction>, early: &mut Option<Transaction>) -> Result<Writer> {
        let id = &self.transactional_id;
        loop {
            let mut writer = Writer::new(&self.cluster, &self.layout, Some(id))?;
            let Err(error) = writer.producer.init(STEP) else { return Ok(writer) };
            writer.serve().ok();
            if lookup::is_denial(error.code) {
                return Err(lookup::error(&format!("Write transactional id {id}"), error.code));
            } else if error.code == Code::InvalidTransactionTimeout {
                return Err(refused!("the broker refuses this transaction.timeout.ms: {error}"));
            }
            self.cluster.context.warn(&format!("cannot begin transactions yet: {error}"));
            std::thread::spawn(move || drop(writer));
            std::thread::sleep(Duration::from_millis(200));
            match transactions.try_recv() {
                Ok(transaction) => *early = Some(transaction),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => {
                    return Err(failed!("stopped before Kafka came back"));
                }
            }
        }
    }
}

/// Whether the group refused the offsets.
fn is_fencing(code: Code) -> bool {
    matches!(code, Code::IllegalGeneration | Code::UnknownMemberId | Code::RebalanceInProgress | Code::FencedInstanceId)
}

/// Whether the transaction was cleanly aborted. An abort waits for every failed record to be polled.
fn abort(writer: &mut Writer) -> bool {
    writer.producer.purge();
    for _ in 0..20 {
        writer.serve().ok();
        if writer.producer.flush(Duration::from_millis(50)) {
            return writer.producer.abort(STEP / 2).is_ok();
        }
    }
    false
}
