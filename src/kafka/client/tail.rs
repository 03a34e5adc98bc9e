//! Reads a topic in rounds, each from where the last one ended. Every call here blocks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::cluster::Cluster;
use super::lookup::Isolation;
use super::reader::{Fetched, Reader};
use super::scan::Scan;
use crate::error::Result;

/// After this many rounds with nothing new, the connections are given up.
const IDLE_ROUNDS: u32 = 10;

#[derive(Default)]
pub struct Tail {
    /// Where the next round begins, by partition.
    pub positions: BTreeMap<i32, i64>,
    reader: Option<Reader>,
    idle_rounds: u32,
}

impl Tail {
    pub fn at(positions: BTreeMap<i32, i64>) -> Self {
        Self {
            positions,
            ..Self::default()
        }
    }

    /// Shows `visit` the committed records of `scan` that are new. After an error it must be dropped.
    pub fn read(
        &mut self,
        cluster: &Cluster,
        group: &str,
        scan: &Scan,
        mut visit: impl FnMut(Fetched<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut new = scan.clone();
        for (index, range) in &mut new.ranges {
            let position = self.positions.insert(*index, range.end).unwrap_or(0);

            range.start = range.start.max(position);
        }

        if new.is_empty() {
            self.idle_rounds += 1;
            self.reader.take_if(|_| self.idle_rounds >= IDLE_ROUNDS);
            return Ok(());
        }
        self.idle_rounds = 0;
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(new.reader(cluster, group, Isolation::Committed)?),
        };
        new.read_with(cluster, reader, |fetched| {
            visit(fetched).map(ControlFlow::Continue)
        })
    }
}
