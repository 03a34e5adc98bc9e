//! The record on each partition of Redirected which says that an operator has paused the calls. Its
//! tombstone resumes them.

use serde::{Deserialize, Serialize};

use super::to_json;
use crate::Millis;
use crate::record::Record;

/// The key of its record.
pub const KEY: &str = "pause";

/// An operator's pause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    /// Who paused the calls.
    pub who: String,
    /// When.
    pub at: Millis,
    /// When they resume by themselves, if they do.
    pub until: Option<Millis>,
}

impl Pause {
    /// The record for Redirected.
    pub fn record(&self) -> Record {
        Record {
            value: Some(to_json(self)),
            ..tombstone()
        }
    }

    /// When it ends, by the wall clock.
    pub fn ends(&self) -> Millis {
        self.until.unwrap_or(Millis::MAX)
    }
}

/// The record that resumes the calls.
pub fn tombstone() -> Record {
    Record {
        key: Some(KEY.into()),
        ..Record::default()
    }
}
