//! Pause and resume.

use std::time::Duration;

use siding_patterns::millis;
use siding_patterns::store::pause::{self, Pause};
use siding_patterns::store::request::Action;

use super::Operator;
use super::steps::Steps;
use crate::clock;
use crate::error::Result;

impl Operator {
    /// Stops the calls of every instance, for a while or until they are resumed.
    pub fn pause(&self, span: Option<Duration>, who: &str) -> Result<Pause> {
        let flags = span.map(|span| format!("--for {}", humantime::format_duration(span)));
        let flags = flags.unwrap_or_default();
        let steps = Steps::begin(self, &self.layout, Action::Pause, flags, who)?;

        // Connecting can take seconds, which must not come off the pause.
        let at = clock::wall();
        let pause = Pause {
            who: who.to_owned(),
            at,
            until: span.map(|span| at + millis(span)),
        };
        steps.finish_with_each_partition(&pause.record())?;
        Ok(pause)
    }

    pub fn resume(&self, who: &str) -> Result<()> {
        Steps::begin(self, &self.layout, Action::Resume, String::new(), who)?
            .finish_with_each_partition(&pause::tombstone())
    }
}
