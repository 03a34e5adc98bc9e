//! What operators have done: the audit trail, which dead letters it closes, and which requests wait.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use siding_patterns::store::Unreadable;
use siding_patterns::store::audit::{self, Audit};
use siding_patterns::store::pause::Pause;
use siding_patterns::store::redirected::RedirectedRecord;
use siding_patterns::store::request::{Action, Ticket};

use super::Operator;
use crate::error::{Result, refused};
use crate::kafka::client::lookup::Isolation;
use crate::kafka::client::reader::Fetched;
use crate::kafka::client::scan::Scan;

/// The trail keeps this many runs, and any older one that closes a dead letter which is still there.
const KEPT_RUNS: usize = 1000;

#[derive(Default)]
pub struct AuditLog {
    /// The pause that was last asked for, unless the calls were resumed since.
    pub pause: Option<Pause>,
    /// Oldest first.
    pub trail: Vec<Audit>,
    /// Requests that no instance has carried out yet.
    pub waiting: BTreeSet<Ticket>,
}

impl AuditLog {
    pub fn take(&mut self, record: RedirectedRecord) -> Result<()> {
        if let Some(newer @ Unreadable::Newer(_)) = record.fault() {
            return Err(refused!(
                "cannot read a record of the Redirected topic: {newer}"
            ));
        }
        match record {
            RedirectedRecord::Audit(Ok(audit)) => self.trail.push(audit),
            RedirectedRecord::Erased(key) => {
                if let Some(index) = self.trail.iter().position(|audit| audit.key() == key) {
                    self.trail.remove(index);
                }
            }
            RedirectedRecord::Paused(Ok(pause)) => self.pause = Some(pause),
            RedirectedRecord::Resumed => self.pause = None,
            RedirectedRecord::Request(ticket, Ok(_)) => _ = self.waiting.insert(ticket),
            RedirectedRecord::Replay(id, Ok(_)) => {
                _ = self.waiting.insert(Ticket {
                    action: Action::Replay,
                    id,
                })
            }
            RedirectedRecord::Closed(ticket) => _ = self.waiting.remove(&ticket),
            _ => {}
        }
        Ok(())
    }

    /// The last offset of each run of closed dead letters, by its partition and first offset.
    pub fn closed(&self, topic_id: &str) -> BTreeMap<(i32, i64), i64> {
        (self
            .trail
            .iter()
            .filter_map(|audit| audit.closed.as_ref())
            .filter(|closed| closed.topic_id == topic_id))
        .flat_map(|closed| &closed.ranges)
        .flat_map(|(partition, ranges)| {
            ranges
                .iter()
                .map(|(first, last)| ((*partition, *first), *last))
        })
        .collect()
    }

    /// One entry for each run of a command, with the counts of its transactions added up.
    pub fn runs(&self) -> Vec<Audit> {
        let runs = self.trail.chunk_by(|a, b| a.run == b.run);
        runs.map(|steps| Audit {
            count: steps.iter().map(|step| step.count).sum(),
            last: steps.iter().any(|step| step.last),
            closed: None,
            ..steps[0].clone()
        })
        .collect()
    }
}

impl Operator {
    /// The audit trail alone, which is all on partition 0.
    pub fn audit_log(&self) -> Result<AuditLog> {
        let mut audit_log = AuditLog::default();
        self.read_redirected(0..1, |fetched| {
            let key = fetched
                .message
                .key()
                .filter(|key| key.starts_with(audit::KEY_PREFIX.as_bytes()));
            audit_log.take(RedirectedRecord::read(key, fetched.message.value()))
        })?;
        Ok(audit_log)
    }

    /// The entries that the trail no longer needs.
    pub(super) fn expired_audit_entries(&self) -> Result<Vec<Audit>> {
        let audit_log = self.audit_log()?;
        let runs = audit_log.trail.chunk_by(|a, b| a.run == b.run);
        let mut old: Vec<Audit> = runs.rev().skip(KEPT_RUNS).flatten().cloned().collect();
        if !old.is_empty() {
            let letters = self.letters(&audit_log)?;
            old.retain(|audit| {
                audit
                    .closed
                    .as_ref()
                    .is_none_or(|closed| !letters.has_any_of(closed))
            });
        }
        Ok(old)
    }

    pub(super) fn read_redirected(
        &self,
        partitions: std::ops::Range<i32>,
        mut visit: impl FnMut(Fetched<'_>) -> Result<()>,
    ) -> Result<()> {
        let scan = Scan::of(&self.lookup, &self.layout.redirected, partitions)?;
        scan.read(
            &self.cluster,
            self.group(),
            Isolation::Committed,
            |fetched| visit(fetched).map(ControlFlow::Continue),
        )
    }
}
