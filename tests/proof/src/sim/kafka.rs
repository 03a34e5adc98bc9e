//! A model of a Kafka cluster. A transaction's control records are written one at a time, so its
//! partitions and its offsets become visible at different moments.

use std::collections::{BTreeMap, BTreeSet};

use siding_patterns::Millis;
use siding_patterns::engine::{Destination, Fence, Role};
use siding_patterns::record::Record;

use super::group::Group;
use super::log::{Log, TxnId};

const TRANSACTION_TIMEOUT: Millis = 10_000;

/// A topic, where `None` is Source, and a partition.
pub type Place = (Option<Destination>, i32);

struct Txn {
    began: Millis,
    places: BTreeSet<Place>,
    offsets: Vec<(Role, i32, (i64, String))>,
    /// Whether it commits, once that is decided.
    fate: Option<bool>,
}

pub struct Kafka {
    pub logs: BTreeMap<Place, Log>,
    pub groups: [Group; 2],
    txns: BTreeMap<TxnId, Txn>,
    begun: TxnId,
    /// The longest list that it takes in an offset's metadata.
    pub max_list: usize,
    /// The groups' coordinator gets no control record before this time.
    pub offsets_stalled_until: Millis,
}

impl Kafka {
    pub fn new(source_partitions: i32, own_partitions: i32) -> Self {
        Self {
            logs: BTreeMap::new(),
            groups: [Group::of(source_partitions), Group::of(own_partitions)],
            txns: BTreeMap::new(),
            begun: 0,
            max_list: usize::MAX,
            offsets_stalled_until: 0,
        }
    }

    pub fn log(&mut self, place: Place) -> &mut Log {
        self.logs.entry(place).or_default()
    }

    pub fn group(&mut self, role: Role) -> &mut Group {
        &mut self.groups[role as usize]
    }

    pub fn begin(&mut self, now: Millis) -> TxnId {
        self.begun += 1;
        self.txns.insert(
            self.begun,
            Txn {
                began: now,
                places: BTreeSet::new(),
                offsets: Vec::new(),
                fate: None,
            },
        );
        self.begun
    }

    /// Whether its producer can still add to it.
    pub fn is_ongoing(&self, txn: TxnId) -> bool {
        self.txns.get(&txn).is_some_and(|txn| txn.fate.is_none())
    }

    pub fn is_complete(&self, txn: TxnId) -> bool {
        !self.txns.contains_key(&txn)
    }

    pub fn produce(&mut self, txn: TxnId, place: Place, record: Record, timestamp: Millis) {
        self.txns.get_mut(&txn).unwrap().places.insert(place);
        self.log(place).append(Some(txn), record, timestamp);
    }

    /// Returns whether the group accepts them. With no offsets it is not asked.
    pub fn send_offsets(
        &mut self,
        txn: TxnId,
        role: Role,
        fence: &Fence,
        offsets: &[(i32, (i64, String))],
    ) -> bool {
        let accepted = offsets.is_empty() || self.group(role).accepts(fence);
        if accepted {
            self.txns.get_mut(&txn).unwrap().offsets.extend(
                offsets
                    .iter()
                    .map(|(partition, offset)| (role, *partition, offset.clone())),
            );
        }
        accepted
    }

    /// Decides a transaction, unless it is decided already.
    pub fn end(&mut self, txn: TxnId, commit: bool) {
        if let Some(txn) = self.txns.get_mut(&txn) {
            txn.fate.get_or_insert(commit);
        }
    }

    /// Whether an open transaction has an offset for this partition.
    pub fn is_unstable(&self, role: Role, partition: i32) -> bool {
        self.txns
            .values()
            .flat_map(|txn| &txn.offsets)
            .any(|offset| (offset.0, offset.1) == (role, partition))
    }

    /// Whether control records wait to be written.
    pub fn is_busy(&self) -> bool {
        self.txns.values().any(|txn| txn.fate.is_some())
    }

    /// Times transactions and members out, and writes some of the control records that are due.
    pub fn tick(&mut self, now: Millis, timestamp: Millis, random: &mut fastrand::Rng) {
        self.groups
            .iter_mut()
            .for_each(|group| group.tick(now, random));
        self.txns.retain(|id, txn| {
            if now - txn.began > TRANSACTION_TIMEOUT {
                txn.fate.get_or_insert(false);
            }
            let Some(commit) = txn.fate else { return true };
            for place in txn.places.extract_if(.., |_| random.u8(..3) > 0) {
                self.logs
                    .get_mut(&place)
                    .unwrap()
                    .end(*id, commit, timestamp);
            }
            if random.u8(..3) > 0 && now >= self.offsets_stalled_until {
                for (role, partition, offset) in txn.offsets.drain(..).filter(|_| commit) {
                    self.groups[role as usize].offsets.insert(partition, offset);
                }
            }
            !txn.places.is_empty() || !txn.offsets.is_empty()
        });
    }
}
