//! One partition: transactions, the last stable offset, and compaction.

use std::collections::{BTreeMap, BTreeSet};

use siding_patterns::Millis;
use siding_patterns::record::Record;
use siding_patterns::store::{COMPACTION_LAG, TOMBSTONE_RETENTION};

use crate::history::Stored;

pub type TxnId = usize;

struct Entry {
    timestamp: Millis,
    /// A control record and an aborted one have none.
    record: Option<Record>,
    txn: Option<TxnId>,
    compacted: bool,
    /// When the cleaner first passed it. A tombstone's retention counts from then.
    cleaned_at: Option<Millis>,
}

#[derive(Default)]
pub struct Log {
    entries: Vec<Entry>,
    pub start: i64,
    /// The first offset of each open transaction.
    open: BTreeMap<TxnId, i64>,
}

impl Log {
    pub fn append(&mut self, txn: Option<TxnId>, record: Record, timestamp: Millis) {
        if let Some(txn) = txn {
            self.open.entry(txn).or_insert(self.entries.len() as i64);
        }
        self.entries.push(Entry {
            timestamp,
            record: Some(record),
            txn,
            compacted: false,
            cleaned_at: None,
        });
    }

    /// Writes the control record that ends a transaction here.
    pub fn end(&mut self, txn: TxnId, commit: bool, timestamp: Millis) {
        if let Some(first) = self.open.remove(&txn).filter(|_| !commit) {
            self.entries[first as usize..]
                .iter_mut()
                .filter(|entry| entry.txn == Some(txn))
                .for_each(|entry| entry.record = None);
        }
        self.entries.push(Entry {
            timestamp,
            record: None,
            txn: None,
            compacted: false,
            cleaned_at: None,
        });
    }

    pub fn high_watermark(&self) -> i64 {
        self.entries.len() as i64
    }

    pub fn last_stable(&self) -> i64 {
        self.open
            .values()
            .copied()
            .min()
            .unwrap_or(self.high_watermark())
    }

    /// The first record that a `read_committed` reader gets from this offset on.
    pub fn next(&self, from: i64) -> Option<(i64, Millis, &Record)> {
        (from..self.last_stable()).find_map(|offset| {
            let entry = &self.entries[offset as usize];
            Some((
                offset,
                entry.timestamp,
                entry.record.as_ref().filter(|_| !entry.compacted)?,
            ))
        })
    }

    /// Compacts as hard as the settings that siding asks for allow.
    pub fn compact(&mut self, now: Millis, holds_keys: bool) {
        let [lag, retention] =
            [COMPACTION_LAG, TOMBSTONE_RETENTION].map(|setting| setting.parse::<Millis>().unwrap());
        let lag = if holds_keys { lag } else { 0 };
        let stable = self.last_stable() as usize;
        let cleanable =
            self.entries[..stable].partition_point(|entry| now - entry.timestamp >= lag);
        let mut newer = BTreeSet::new();
        for entry in self.entries[..cleanable].iter_mut().rev() {
            if let Some(record) = &entry.record {
                entry.compacted |= !newer.insert(&record.key)
                    || (record.value.is_none()
                        && now - *entry.cleaned_at.get_or_insert(now) >= retention);
            }
        }
    }

    /// Compacts a Source topic: of each key, only the last stable record stays. Returns the offsets removed.
    pub fn keep_last_of_each_key(&mut self) -> Vec<i64> {
        let stable = self.last_stable() as usize;
        let mut newer = BTreeSet::new();
        let mut removed = Vec::new();
        for (offset, entry) in self.entries[..stable].iter_mut().enumerate().rev() {
            let key = entry.record.as_ref().and_then(|record| record.key.clone());
            if key.is_some_and(|key| !newer.insert(key)) {
                entry.compacted = true;
                removed.push(offset as i64);
            }
        }
        removed
    }

    /// Every committed record there has ever been.
    pub fn committed(&self, partition: i32) -> impl Iterator<Item = Stored> {
        let is_settled = |entry: &Entry| entry.txn.is_none_or(|txn| !self.open.contains_key(&txn));
        (0..)
            .zip(&self.entries)
            .filter(move |(_, entry)| is_settled(entry))
            .filter_map(move |(offset, entry)| {
                Some(Stored {
                    id: (partition, offset),
                    timestamp: entry.timestamp,
                    record: entry.record.clone()?,
                })
            })
    }
}
