//! Situations that a run sets up on purpose, once the storm is over.

use std::collections::BTreeSet;

use siding_patterns::Millis;
use siding_patterns::engine::Role;
use siding_patterns::pattern::Pattern;
use siding_patterns::record::Record;

use super::{HANG, SETTLE, Sim};
use crate::history::{FIRST_REPLAY, Phase};
use crate::workload::{BYSTANDER, FLOOD, HANGS, keyed};

/// A bystander's longest delay. A call that hangs, and a flood, both last far longer.
pub const APART_WITHIN: Millis = 5000;

impl Sim {
    fn send(&mut self, record: Record) {
        let timestamp = self.world.wall();
        self.world
            .kafka
            .log((None, 0))
            .append(None, record, timestamp);
        self.wake_readers();
    }

    /// Whether Apart promises anything about a call that hangs.
    fn can_commit_ahead(&self) -> bool {
        let settings = &self.settings;
        settings.policy.pattern != Pattern::StopOnError
            && settings.limits.concurrency >= 4
            // An event waits for the others of its own batch.
            && settings.limits.batch.size == 1
            && settings.window.events >= 8
            && settings.max_parked > 10
            && settings.max_list.min(self.world.kafka.max_list) > 1000
    }

    /// Sends bystanders after a call that hangs, and under ordered-redirect after a flood too.
    pub(super) fn send_bystanders(&mut self) {
        if !self.can_commit_ahead() {
            return;
        }
        self.world.handler.hang = HANG;
        self.send(keyed(HANGS, HANGS));
        if self.settings.policy.pattern == Pattern::OrderedRedirect {
            // Parking takes a transaction for each window, so the flood is measured in windows.
            let (event, window) = (keyed(FLOOD, FLOOD), self.settings.window);
            let fills_window = window.events.min(window.bytes / event.weight() + 1);
            (0..2 * fills_window + 30).for_each(|_| self.send(event.clone()));
        }
        for number in 0..10 {
            self.send(keyed(format!("{BYSTANDER} {number}"), BYSTANDER));
            self.run_for(200, 0);
        }
        self.run_for(APART_WITHIN, 0);
        self.world.handler.hang = 0;
    }

    /// Moves an offset back and leaves its list, as a mirror would. Every event from there on must
    /// then be handled again.
    pub(super) fn reset_under_a_list(&mut self) -> Result<(), String> {
        if !self.can_commit_ahead() {
            return Ok(());
        }
        self.world.handler.hang = HANG;
        self.send(keyed("before", "fine"));
        self.send(keyed(HANGS, HANGS));
        (0..5).for_each(|number| self.send(keyed(number, "fine")));
        self.run_for(2000, 0);
        self.quiesce();
        self.processes
            .iter_mut()
            .for_each(|process| process.is_dead = true);
        self.world.handler.hang = 0;

        let (offset, metadata) = self
            .world
            .kafka
            .group(Role::Main)
            .offsets
            .get_mut(&0)
            .ok_or("there is no offset")?;
        if !metadata.contains(";finished=") {
            return Err("nothing was committed ahead of a call that hangs".into());
        }
        *offset -= 1;
        let (from, calls_before) = (*offset, self.world.handler.calls.len());
        self.run_for(SETTLE, 0);

        let history = self.history(Phase::Cured);
        let called: BTreeSet<_> = history.calls[calls_before..]
            .iter()
            .map(|call| call.event)
            .collect();
        let mut events = history
            .source
            .iter()
            .map(|stored| stored.id)
            .filter(|id| ((0, from)..(0, FIRST_REPLAY)).contains(id));
        events
            .find(|event| !called.contains(event))
            .map_or(Ok(()), |event| {
                Err(format!("after a reset, event {event:?} was passed over"))
            })
    }
}
