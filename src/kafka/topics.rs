//! The settings that siding's own topics need, and whether an existing topic has them.

use std::collections::HashMap;

use siding_patterns::engine::Destination;
use siding_patterns::format::{COMPACTION_LAG, TOMBSTONE_RETENTION};

use super::cluster::Properties;

/// A record that fitted Source must fit here with siding's headers added.
pub const LARGE_RECORDS: (&str, &str) = ("max.message.bytes", "67108864");

const KEEP_FOR_EVER: Properties = &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// What is known of a topic that exists.
#[derive(Clone, Debug)]
pub struct Topic {
    pub partitions: i32,
    pub settings: HashMap<String, String>,
}

impl Topic {
    pub fn number(&self, name: &str) -> Option<i64> {
        self.settings.get(name)?.parse().ok()
    }

    pub fn max_size(&self) -> usize {
        self.number(LARGE_RECORDS.0).map_or(usize::MAX, |size| size as usize)
    }

    pub fn is_compacted(&self) -> bool {
        self.settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// Each setting that would break a guarantee, with the value that mends it.
    pub fn faults(&self, role: Destination) -> Vec<(&'static str, &'static str)> {
        let is_met = |(name, wanted): &(&str, &str)| match (self.number(name), wanted.parse::<i64>()) {
            (Some(found), Ok(-1)) => found < 0 || found == i64::MAX,
            (Some(found), Ok(least)) => found >= least,
            _ => self.settings.get(*name).is_none_or(|found| found == wanted),
        };
        needed(role).iter().copied().filter(|need| !is_met(need)).collect()
    }
}

/// What the guarantees depend on. A number is a least value, and -1 is unlimited.
fn needed(role: Destination) -> Properties<'static> {
    match role {
        Destination::Retry => KEEP_FOR_EVER,
        Destination::Redirected => &[
            ("cleanup.policy", "compact"),
            ("min.compaction.lag.ms", COMPACTION_LAG),
            ("delete.retention.ms", TOMBSTONE_RETENTION),
        ],
        // How long dead letters are kept is the user's choice, but compaction would drop all but
        // the last of each key.
        Destination::DeadLetter => &[("cleanup.policy", "delete")],
        Destination::Target => &[],
    }
}

/// The settings of a topic that siding creates.
pub fn settings(role: Destination) -> Vec<(&'static str, &'static str)> {
    let more: Properties = match role {
        // The active segment is never compacted or deleted.
        Destination::Redirected | Destination::Retry => &[("segment.ms", "3600000"), ("segment.bytes", "268435456")],
        Destination::DeadLetter => &KEEP_FOR_EVER[1..],
        Destination::Target => &[],
    };
    [needed(role), more, &[LARGE_RECORDS]].concat()
}
