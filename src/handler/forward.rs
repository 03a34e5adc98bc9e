//! The handler that copies.

use siding_patterns::event::Event;
use siding_patterns::outcome::Outcome;

use super::Handler;

/// Copies each event to Target.
#[derive(Clone, Copy, Debug)]
pub struct Forward;

impl Handler for Forward {
    async fn handle(&self, event: Event) -> Outcome {
        Outcome::output(event.record)
    }
}
