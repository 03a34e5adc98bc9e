//! Looks on while a pipeline runs.

use siding_patterns::engine::{Engine, Transaction};

pub trait Watch: Send {
    /// A transaction has been committed.
    fn committed(&mut self, _: &Transaction) {}

    /// The driver has done a round of work.
    fn turned(&mut self, _: &Engine) {}
}

impl Watch for () {}
