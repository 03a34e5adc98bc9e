//! Looks on while a pipeline runs.

use std::time::Duration;

use siding_patterns::engine::{Engine, Transaction};
use siding_patterns::outcome::Reply;

pub trait Observer: Send {
    /// A handler call has ended. One that was answered on the spot is not timed.
    fn called(&self, _: &Reply, _took: Option<Duration>) {}

    /// `--filter` has dropped this many events.
    fn filtered(&self, _count: u64) {}

    /// A transaction has been committed.
    fn committed(&mut self, _: &Transaction, _took: Duration) {}

    /// The driver has done a round of work.
    fn turned(&mut self, _: &Engine) {}
}
