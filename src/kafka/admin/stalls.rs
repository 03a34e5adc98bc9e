//! Finds positions that stand still. One look can't tell a stall from work in progress.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use siding_patterns::engine::Partition;

use crate::kafka::client::lookup::Lookup;

/// A partition, and an offset in it.
pub type Position = (Partition, i64);

/// Since when each position has been seen at every look.
#[derive(Default)]
pub struct Stalls(HashMap<Position, Instant>);

impl Stalls {
    /// Notes the positions that are behind at this look.
    pub fn observe(&mut self, positions: Vec<Position>) {
        let since =
            |position: &Position| self.0.get(position).copied().unwrap_or_else(Instant::now);
        self.0 = positions
            .into_iter()
            .map(|position| (position.clone(), since(&position)))
            .collect();
    }

    /// For how long a position has stood.
    pub fn time_of(&self, position: &Position) -> Duration {
        self.0
            .get(position)
            .map(Instant::elapsed)
            .unwrap_or_default()
    }

    /// The position that has stood for longest, and for how long.
    pub fn longest(&self) -> Option<(&Position, Duration)> {
        let (position, since) = self
            .0
            .iter()
            .min_by_key(|(position, since)| (*since, *position))?;
        Some((position, since.elapsed()))
    }
}

/// Where the first open transaction begins, on each of these partitions that has one. Every
/// `read_committed` reader stops there. The lookups are of the two isolations.
pub fn open_transactions(
    committed: &Lookup,
    uncommitted: &Lookup,
    partitions: &[Partition],
) -> Result<Vec<Position>, Code> {
    let high_watermarks = uncommitted.ends(partitions)?;
    let last_stable = committed.ends(partitions)?;
    let all = partitions
        .iter()
        .cloned()
        .zip(last_stable)
        .zip(high_watermarks);
    Ok(all
        .filter(|((_, stable), end)| stable < end)
        .map(|(position, _)| position)
        .collect())
}
