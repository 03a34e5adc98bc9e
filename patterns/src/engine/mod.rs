//! Both apps of one process, as a state machine.
//!
//! A driver tells the [`Engine`] what the broker and the handler say, and carries out its
//! [`Effect`]s and [`Call`]s. Every decision on taking over, order, parking and committing is made
//! here, so a simulation that drives it tests the real thing.
//!
//! An event passes through `app` (the group member), `owner` (one partition), `main` (its window
//! and held keys) and the [dispatcher](crate::dispatch) into a [`Transaction`]. A parked one comes back
//! the same way through `retry`.

mod app;
mod backlog;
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
use backlog::{Apps, EventId};
use context::Context;
pub use effect::{Answer, Effect, Partition, Question, Stop, Tenure};
pub use lane::Statistics;
use main::MainLane;
use retry::RetryLane;
pub use settings::{Load, Settings, StartFrom, TargetLimits};
pub use size_limit::SizeLimit;
pub use spool::{NewSpool, Spool};
pub use transaction::{Completion, Destination, Ending, Fence, Share, Transaction, Work, Write};

use crate::Millis;
pub use crate::dispatch::Role;
use crate::dispatch::{Backlog, Dispatcher};
use crate::event::Event;
use crate::outcome::Outcome;
use crate::record::Record;
use crate::store::redirected::RedirectedRecord;

/// A handler call in flight. It must be given back with the outcome.
pub type Call = crate::dispatch::Call<EventId>;

/// The main app and the retry app. One that is never assigned a partition does nothing.
pub struct Engine {
    apps: Apps,
    dispatcher: Dispatcher<EventId>,
}

impl Engine {
    /// `seed` must be random, since ids are drawn from it.
    pub fn new(settings: Settings, new_spool: NewSpool, seed: u128, now: Millis) -> Self {
        let mut context = Context::new(settings.clone(), new_spool, seed, now);
        let (jitter_seed, _) = context.new_id().as_u64_pair();
        let all = [App::new(MainLane::boxed), App::new(RetryLane::boxed)];
        Self {
            apps: Apps { all, context },
            dispatcher: Dispatcher::new(settings.policy, settings.concurrency, jitter_seed),
        }
    }

    /// Sets the time, on a monotonic clock, for all that follows.
    pub fn set_time(&mut self, now: Millis) {
        self.apps.context.now = now;
    }

    /// Says how far the wall clock is ahead of the monotonic one. Returns whether that has changed.
    pub fn set_wall_lead(&mut self, lead: Millis) -> bool {
        std::mem::replace(&mut self.apps.context.wall_lead, lead) != lead
    }

    /// Does what is due: parks, pauses, resumes, commits. Call it after each round of input.
    /// Returns whether that may have made room for calls or records.
    pub fn tick(&mut self) -> bool {
        let was_full = self.apps.context.parked >= self.apps.context.settings.max_parked;
        self.apps.context.parked = self.apps.get(Role::Main).parked();
        let mut made_room =
            was_full && self.apps.context.parked < self.apps.context.settings.max_parked;
        for app in &mut self.apps.all {
            let wanted = app.wants_records(&self.apps.context);
            app.tick(&mut self.apps.context);
            made_room |= !wanted && app.wants_records(&self.apps.context);
        }
        made_room
    }

    /// The next time at which there is something to do with no new input.
    pub fn wakes(&self) -> Option<Millis> {
        let apps = self
            .apps
            .all
            .iter()
            .filter_map(|app| app.wakes(&self.apps.context));
        apps.chain(self.dispatcher.wakes(self.apps.context.now))
            .min()
    }

    /// The next thing for an app's driver to do.
    pub fn next_effect(&mut self, role: Role) -> Option<Effect> {
        self.apps.all[role as usize].effects.pop_front()
    }

    /// The next handler call to make, if one may be made now.
    pub fn next_call(&mut self) -> Option<(Call, &Event)> {
        let now = self.apps.context.now;
        if self.is_draining() {
            return None;
        }
        let call = self.dispatcher.next_call(&mut self.apps, now)?;
        let event = self.apps.event(call.id())?;
        Some((call, event))
    }

    /// A handler call has ended.
    pub fn reply(&mut self, call: Call, outcome: Outcome) {
        let Context {
            now, ref settings, ..
        } = self.apps.context;
        let outcome = outcome.vetted(
            settings
                .target
                .map(|limits| move |output: &_| limits.refusal(output)),
        );
        self.dispatcher.reply(call, outcome, &mut self.apps, now);
    }

    /// The group has rebalanced.
    pub fn rebalance(&mut self, role: Role, rebalance: Rebalance) {
        let (app, cx) = self.apps.get_mut(role);
        app.rebalance(rebalance, cx);
    }

    /// The broker has answered an [`Effect::Ask`].
    pub fn answer(&mut self, role: Role, tenure: Tenure, answer: Answer) {
        let (app, cx) = self.apps.get_mut(role);
        app.answer(tenure, answer, cx);
    }

    /// Whether an answer for this tenure is still of use.
    pub fn is_current(&mut self, role: Role, tenure: Tenure) -> bool {
        self.apps.all[role as usize].owner(tenure).is_some()
    }

    /// Whether the app has room for records of Source or Retry. Those of Redirected are always
    /// welcome.
    pub fn wants_records(&self, role: Role) -> bool {
        self.apps.get(role).wants_records(&self.apps.context)
    }

    /// A record of Source or Retry has been read. Returns whether its partition has room for more.
    pub fn read(
        &mut self,
        role: Role,
        from: &Partition,
        offset: i64,
        timestamp: Millis,
        record: Record,
    ) -> bool {
        let (app, cx) = self.apps.get_mut(role);
        app.read(from, offset, timestamp, record, cx)
    }

    /// The reader has come to the end of a partition, which may lie past its last record.
    pub fn reached(&mut self, role: Role, partition: &Partition, position: i64) {
        if let Some(owner) = self.apps.all[role as usize].reader_of(partition) {
            owner.reached(position, &mut self.apps.context);
        }
    }

    /// The offset being read is no longer in the partition.
    pub fn out_of_range(&mut self, role: Role, partition: &Partition) {
        let (app, cx) = self.apps.get_mut(role);
        app.retake(|owner| owner.partition == *partition, cx);
    }

    /// A record of Redirected has been read.
    pub fn read_redirected(
        &mut self,
        role: Role,
        redirected: i32,
        offset: i64,
        record: &RedirectedRecord,
    ) {
        let (app, cx) = self.apps.get_mut(role);
        app.read_redirected(redirected, offset, record, cx);
    }

    /// The reader has come to the end of a partition of Redirected.
    pub fn redirected_reached(&mut self, role: Role, redirected: i32, position: i64) {
        let (app, cx) = self.apps.get_mut(role);
        app.redirected_reached(redirected, position, cx);
    }

    /// The offset being read is no longer in that partition of Redirected.
    pub fn redirected_out_of_range(&mut self, role: Role, redirected: i32) {
        let (app, cx) = self.apps.get_mut(role);
        app.retake(|owner| owner.redirected == redirected, cx);
    }

    /// An [`Effect::Commit`] has ended.
    pub fn transaction_ended(
        &mut self,
        role: Role,
        transaction: Transaction,
        completion: Completion,
    ) {
        let (app, cx) = self.apps.get_mut(role);
        app.transaction_ended(transaction, completion, cx);
    }

    /// Starts no more calls, waits briefly for those in flight, and commits what is finished.
    pub fn drain(&mut self) {
        self.apps.context.draining = true;
    }

    /// Whether the engine was told to [`drain`](Self::drain), or has a reason to [`stop`](Self::stop).
    pub fn is_draining(&self) -> bool {
        self.apps.context.draining
    }

    /// Whether draining is over.
    pub fn is_drained(&self) -> bool {
        self.apps.context.draining
            && self
                .apps
                .all
                .iter()
                .all(|app| app.has_parted(|_| true, &self.apps.context))
    }

    /// Why the engine is draining, unless it was told to.
    pub fn stop(&self) -> Option<&Stop> {
        self.apps.context.stop.as_ref()
    }

    /// Whether either app is a member of its group.
    pub fn has_joined(&self) -> bool {
        self.apps.all.iter().any(App::has_joined)
    }

    /// Whether calls have slowed to probes.
    pub fn is_handler_down(&self) -> bool {
        self.dispatcher.is_handler_down()
    }

    /// How many handler calls are in flight.
    pub fn calls_in_flight(&self) -> usize {
        self.dispatcher.in_flight()
    }

    /// Each partition at work, with its offset in the latest transaction.
    pub fn offsets(&self, role: Role) -> Vec<(Partition, i64)> {
        self.apps.get(role).offsets()
    }

    /// Counts of what this process looks after.
    pub fn statistics(&self) -> Statistics {
        self.apps.all.iter().map(App::statistics).sum()
    }
}
