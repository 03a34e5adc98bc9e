//! Both apps of one process, as a state machine.
//!
//! A driver tells the [`Engine`] what the broker and the handler say, and carries out its
//! [`Effect`]s and [`Call`]s. Every decision on taking over, order, parking and committing is made
//! here, so a simulation that drives it tests the real thing.
//!
//! An event passes through `app` (the group member), `owner` (one partition), `main_lane` (its
//! window and held keys) and `calls` (the handler) into a [`Transaction`]. A parked one comes back
//! the same way through `retry_lane`.

mod app;
mod calls;
mod context;
mod effect;
mod lane;
mod main;
mod owner;
mod pace;
mod redirected_progress;
mod retry;
mod settings;
mod size_limit;
mod spool;
mod takeover;
mod transaction;

use app::App;
pub use app::Rebalance;
pub use calls::Call;
use calls::Calls;
use context::Context;
pub use effect::{Answer, Effect, Partition, Question, Stop, Tenure};
pub use lane::Statistics;
use main::MainLane;
use retry::RetryLane;
pub use settings::{Load, Role, Settings, StartFrom, TargetLimits};
pub use size_limit::SizeLimit;
pub use spool::{NewSpool, Spool};
pub use transaction::{Completion, Destination, Ending, Fence, Share, Transaction, Work, Write};

use crate::Millis;
use crate::event::Event;
use crate::outcome::Outcome;
use crate::record::Record;
use crate::store::redirected::RedirectedRecord;

/// The main app and the retry app. One that is never assigned a partition does nothing.
pub struct Engine {
    apps: Apps,
    calls: Calls,
    cx: Context,
}

impl Engine {
    /// `seed` must be random, since ids are drawn from it.
    pub fn new(settings: Settings, new_spool: NewSpool, seed: u128, now: Millis) -> Self {
        let mut cx = Context::new(settings, new_spool, seed, now);
        let apps = Apps([App::new(MainLane::boxed), App::new(RetryLane::boxed)]);
        Self { apps, calls: Calls::new(&mut cx), cx }
    }

    /// Sets the time, on a monotonic clock, for all that follows.
    pub fn set_time(&mut self, now: Millis) {
        self.cx.now = now;
    }

    /// Says how far the wall clock is ahead of the monotonic one. Returns whether that has changed.
    pub fn set_wall_lead(&mut self, lead: Millis) -> bool {
        std::mem::replace(&mut self.cx.wall_lead, lead) != lead
    }

    /// Does what is due: parks, pauses, resumes, commits. Call it after each round of input.
    /// Returns whether that may have made room for calls or records.
    pub fn tick(&mut self) -> bool {
        let was_full = self.cx.parked >= self.cx.settings.max_parked;
        self.cx.parked = self.apps[Role::Main].parked();
        let mut made_room = was_full && self.cx.parked < self.cx.settings.max_parked;
        for app in &mut self.apps.0 {
            let wanted = app.wants_records(&self.cx);
            app.tick(&mut self.cx);
            made_room |= !wanted && app.wants_records(&self.cx);
        }
        made_room
    }

    /// The next time at which there is something to do with no new input.
    pub fn wakes(&self) -> Option<Millis> {
        let apps = self.apps.0.iter().filter_map(|app| app.wakes(&self.cx));
        apps.chain(self.calls.wakes(self.cx.now)).min()
    }

    /// The next thing for an app's driver to do.
    pub fn next_effect(&mut self, role: Role) -> Option<Effect> {
        self.apps[role].effects.pop_front()
    }

    /// The next handler call to make, if one may be made now.
    pub fn next_call(&mut self) -> Option<(Call, &Event)> {
        self.calls.next(&mut self.apps, &mut self.cx)
    }

    /// A handler call has ended.
    pub fn reply(&mut self, call: Call, outcome: Outcome) {
        self.calls.reply(call, outcome, &mut self.apps, &mut self.cx);
    }

    /// The group has rebalanced.
    pub fn rebalance(&mut self, role: Role, rebalance: Rebalance) {
        self.apps[role].rebalance(rebalance, &mut self.cx);
    }

    /// The broker has answered an [`Effect::Ask`].
    pub fn answer(&mut self, role: Role, tenure: Tenure, answer: Answer) {
        self.apps[role].answer(tenure, answer, &mut self.cx);
    }

    /// Whether an answer for this tenure is still of use.
    pub fn is_current(&mut self, role: Role, tenure: Tenure) -> bool {
        self.apps[role].owner(tenure).is_some()
    }

    /// Whether the app has room for records of Source or Retry. Those of Redirected are always
    /// welcome.
    pub fn wants_records(&self, role: Role) -> bool {
        self.apps[role].wants_records(&self.cx)
    }

    /// A record of Source or Retry has been read. Returns whether its partition has room for more.
    pub fn read(&mut self, role: Role, from: &Partition, offset: i64, timestamp: Millis, record: Record) -> bool {
        self.apps[role].read(from, offset, timestamp, record, &mut self.cx)
    }

    /// The reader has come to the end of a partition, which may lie past its last record.
    pub fn reached(&mut self, role: Role, partition: &Partition, position: i64) {
        if let Some(owner) = self.apps[role].reader_of(partition) {
            owner.reached(position, &mut self.cx);
        }
    }

    /// The offset being read is no longer in the partition.
    pub fn out_of_range(&mut self, role: Role, partition: &Partition) {
        self.apps[role].retake(|owner| owner.partition == *partition, &mut self.cx);
    }

    /// A record of Redirected has been read.
    pub fn read_redirected(&mut self, role: Role, redirected: i32, offset: i64, record: &RedirectedRecord) {
        self.apps[role].read_redirected(redirected, offset, record, &mut self.cx);
    }

    /// The reader has come to the end of a partition of Redirected.
    pub fn redirected_reached(&mut self, role: Role, redirected: i32, position: i64) {
        self.apps[role].redirected_reached(redirected, position, &mut self.cx);
    }

    /// The offset being read is no longer in that partition of Redirected.
    pub fn redirected_out_of_range(&mut self, role: Role, redirected: i32) {
        self.apps[role].retake(|owner| owner.redirected == redirected, &mut self.cx);
    }

    /// An [`Effect::Commit`] has ended.
    pub fn transaction_ended(&mut self, role: Role, transaction: Transaction, completion: Completion) {
        self.apps[role].transaction_ended(transaction, completion, &mut self.cx);
    }

    /// Starts no more calls, waits briefly for those in flight, and commits what is finished.
    pub fn drain(&mut self) {
        self.cx.draining = true;
    }

    /// Whether the engine was told to [`drain`](Self::drain), or has a reason to [`stop`](Self::stop).
    pub fn is_draining(&self) -> bool {
        self.cx.draining
    }

    /// Whether draining is over.
    pub fn is_drained(&self) -> bool {
        self.cx.draining && self.apps.0.iter().all(|app| app.has_parted(|_| true, &self.cx))
    }

    /// Why the engine is draining, unless it was told to.
    pub fn stop(&self) -> Option<&Stop> {
        self.cx.stop.as_ref()
    }

    /// Whether either app is a member of its group.
    pub fn has_joined(&self) -> bool {
        self.apps.0.iter().any(App::has_joined)
    }

    /// Whether calls have slowed to probes.
    pub fn is_handler_down(&self) -> bool {
        self.calls.breaker.is_probing()
    }

    /// How many handler calls are in flight.
    pub fn calls_in_flight(&self) -> usize {
        self.calls.breaker.in_flight()
    }

    /// Each partition at work, with its offset in the latest transaction.
    pub fn offsets(&self, role: Role) -> Vec<(Partition, i64)> {
        self.apps[role].offsets()
    }

    /// Counts of what this process looks after.
    pub fn statistics(&self) -> Statistics {
        self.apps.0.iter().map(App::statistics).sum()
    }
}

struct Apps([App; 2]);

impl std::ops::Index<Role> for Apps {
    type Output = App;

    fn index(&self, role: Role) -> &App {
        &self.0[role as usize]
    }
}

impl std::ops::IndexMut<Role> for Apps {
    fn index_mut(&mut self, role: Role) -> &mut App {
        &mut self.0[role as usize]
    }
}
