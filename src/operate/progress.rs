//! Whether the group's offsets, and the readers of the pipeline's topics, get on.

use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use siding_patterns::Millis;

use super::Operator;
use crate::clock;
use crate::error::Result;
use crate::kafka::admin::stalls::{Position, Stalls, open_transactions};
use crate::kafka::client::lookup::{Isolation, Lookup};

/// Longer than a slow call, or a rebalance, keeps an event waiting under the defaults.
const OVERDUE: Millis = 30_000;
/// A position that is behind and stands for this long has stalled.
const STALLED: Duration = Duration::from_secs(5);

/// What earlier looks have seen.
#[derive(Default)]
pub struct Progress {
    offsets: Stalls,
    transactions: Stalls,
    committed: Option<Lookup>,
}

/// Positions are written `TOPIC:PARTITION:OFFSET`.
#[derive(serde::Serialize)]
pub struct Lag {
    pub lag: i64,
    /// Each partition's next event, if it is older than 30 s.
    pub overdue: Vec<String>,
    /// A partition's next event, if the offset has stood in front of it for 5 s.
    pub stalled: Option<String>,
    /// Where a transaction has held up the readers of one of the topics for 5 s.
    pub open_transaction: Option<String>,
}

impl Operator {
    /// Looks until all that is behind has moved or has stalled, so that the next look can tell which.
    pub fn watch_progress(&self) -> Result<()> {
        let began = Instant::now();
        loop {
            let is_overdue = !self.lag()?.overdue.is_empty();
            let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
            let watched = [
                (!is_overdue).then_some(&progress.offsets),
                Some(&progress.transactions),
            ];
            let longest = watched
                .into_iter()
                .flatten()
                .filter_map(|stalls| Some(stalls.longest()?.1))
                .max();
            drop(progress);
            // What was first seen at a later look is new work.
            let is_undecided = longest.is_some_and(|time| {
                time < STALLED && began.elapsed() < time * 2 + Duration::from_secs(1)
            });
            if !is_undecided || began.elapsed() > STALLED * 2 {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    pub(super) fn lag(&self) -> Result<Lag> {
        let mut lag = 0;
        let mut behind = Vec::new();
        let mut overdue = Vec::new();
        for topic in self.layout.manifest.sources.keys() {
            let what = format!("Describe topic {topic}");
            for (partition, offset, listed) in self.lookup.positions(self.group(), topic)? {
                let (start, end) = self
                    .lookup
                    .insist(&what, |lookup| lookup.offsets(topic, partition.index))?;
                let offset = offset.or(self
                    .demo_offset
                    .as_ref()
                    .map(|offset| offset.load(Ordering::Relaxed)));
                let offset = offset.unwrap_or(start).clamp(start, end);
                if offset == end {
                    continue;
                }
                lag += (end - offset - listed.map_or(0, |listed| listed.count())).max(1);
                let recent = self.lookup.insist(&what, |lookup| {
                    lookup.first_since(&partition, clock::wall() - OVERDUE)
                })?;
                let position = (partition, offset);
                overdue.extend((offset < recent.unwrap_or(end)).then(|| name(&position)));
                behind.push(position);
            }
        }

        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        progress.offsets.observe(behind);
        self.observe_transactions(&mut progress)?;
        let stalled = |stalls: &Stalls| {
            stalls
                .longest()
                .filter(|(_, time)| *time >= STALLED)
                .map(|(position, _)| name(position))
        };
        Ok(Lag {
            lag,
            overdue,
            stalled: stalled(&progress.offsets),
            open_transaction: stalled(&progress.transactions),
        })
    }

    fn observe_transactions(&self, progress: &mut Progress) -> Result<()> {
        let sources = self.layout.manifest.sources.keys().map(String::as_str);
        let mut partitions = Vec::new();
        for topic in sources.chain(self.layout.topics().map(|(_, name)| name)) {
            // An operator may have no right to see Target.
            partitions.extend(self.lookup.partitions_of(topic).unwrap_or_default());
        }
        let committed = match &mut progress.committed {
            Some(lookup) => lookup,
            none => none.insert(Lookup::connect(
                &self.cluster,
                self.group(),
                Isolation::Committed,
            )?),
        };
        let open = committed.insist("Describe the pipeline's topics", |_| {
            open_transactions(committed, &self.lookup, &partitions)
        })?;
        progress.transactions.observe(open);
        Ok(())
    }
}

fn name((partition, offset): &Position) -> String {
    format!("{}:{}:{offset}", partition.topic, partition.index)
}
