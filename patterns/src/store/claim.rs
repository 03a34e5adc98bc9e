//! The record on Redirected which says that the group has committed on a Source partition.
//!
//! Kafka drops the offsets of an idle group. Without this record that would look like a new group,
//! and every event would be handled again.
//!
//! It is written again in this release's format before the first call. So an older release, which
//! would not understand the partition's offset, meets it and stops.

use serde::{Deserialize, Serialize};

use super::to_json;
use crate::record::Record;

pub(super) const KEY_PREFIX: &str = "source/";

/// A Source partition on which the group has committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The Source topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// Kafka's id of the topic, which tells it from a later one of the same name.
    pub topic_id: String,
    /// The format version that it was read in.
    #[serde(skip_serializing)]
    pub version: u32,
}

impl Claim {
    /// The record for Redirected.
    pub fn record(&self) -> Record {
        let key = format!("{KEY_PREFIX}{}/{}", self.topic, self.partition);
        Record {
            key: Some(key.into()),
            value: Some(to_json(self)),
            headers: Vec::new(),
        }
    }
}
