//! The one owner of an app's transactions. It runs on a thread of its own, since each step blocks.

use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use siding_patterns::engine::{Completion, Transaction};
use siding_patterns::store::offset_metadata;
use tracing::{debug, warn};

use crate::error::{Result, failed, refused};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::layout::Layout;
use crate::kafka::client::lookup;
use crate::kafka::client::transactor::{Offsets, Transactor};
use crate::kafka::client::writer::Trouble;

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
        let mut transactor = self.start(transactions, &mut early)?;
        loop {
            let transaction = match early
                .take()
                .map_or_else(|| transactions.recv_timeout(Duration::from_secs(1)), Ok)
            {
                Ok(transaction) => transaction,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {
                    transactor.serve();
                    continue;
                }
            };
            let began = Instant::now();
            let completion = self.attempt(&mut transactor, &transaction)?;
            if !transactor.is_reusable() {
                drop(transactor);
                transactor = self.start(transactions, &mut early)?;
            }
            ended(transaction, completion, began.elapsed());
        }
    }

    fn attempt(
        &self,
        transactor: &mut Transactor,
        transaction: &Transaction,
    ) -> Result<Completion> {
        let writes = transaction
            .shares
            .iter()
            .flat_map(|share| &share.work.writes);
        match transactor.commit(writes, Some(self.offsets(transaction)?)) {
            Ok(()) => Ok(Completion::Committed),
            Err(Trouble::Passing(error)) if is_fencing(error.code) && transactor.abort() => {
                debug!("the group refused a transaction: {error}");
                Ok(Completion::Refused)
            }
            Err(Trouble::Passing(error)) if error.code == Code::OffsetMetadataTooLarge => {
                transactor.abort();
                Ok(Completion::ListTooLong)
            }
            Err(Trouble::Passing(error)) if lookup::is_denial(error.code) => {
                Err(refused!("not allowed to commit: {error}"))
            }
            Err(Trouble::Passing(error)) => {
                warn!(
                    "a transaction failed, and its partitions will be taken over afresh: {error}"
                );
                Ok(Completion::Unknown)
            }
            Err(Trouble::Lasting(error)) => {
                transactor.abort();
                Err(error)
            }
        }
    }

    fn offsets<'a>(&'a self, transaction: &'a Transaction) -> Result<Offsets<'a>> {
        let mut list = TopicPartitionList::new();
        for share in &transaction.shares {
            let mut element = list.add_partition(&share.partition.topic, share.partition.index);
            element
                .set_offset(Offset::Offset(share.offset))
                .map_err(|error| failed!("cannot commit: {error}"))?;
            element.set_metadata(offset_metadata::naming(&self.layout.redirected) + &share.list);
        }
        Ok(Offsets {
            list,
            group: &self.group,
            instance: self.instance.as_deref(),
            fence: &transaction.fence,
        })
    }

    /// Takes the transactional id, however long the brokers are away. A transaction that comes
    /// meanwhile is left in `early`.
    fn start(
        &self,
        transactions: &Receiver<Transaction>,
        early: &mut Option<Transaction>,
    ) -> Result<Transactor> {
        loop {
            match Transactor::start(&self.cluster, &self.layout, &self.transactional_id) {
                Ok(transactor) => return Ok(transactor),
                Err(Trouble::Lasting(error)) => return Err(error),
                Err(Trouble::Passing(error)) => self
                    .cluster
                    .context
                    .warn(&format!("cannot begin transactions yet: {error}")),
            }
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
    matches!(
        code,
        Code::IllegalGeneration
            | Code::UnknownMemberId
            | Code::RebalanceInProgress
            | Code::FencedInstanceId
    )
}
