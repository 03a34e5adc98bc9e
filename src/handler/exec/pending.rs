//! The calls that a child has yet to answer, and when each has taken too long.
//!
//! A child may handle its lines one after another or side by side. A call's time runs from the last
//! reply to an earlier call, so that waiting in line is not held against it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

#[derive(Default)]
pub struct Pending {
    calls: BTreeMap<u64, (Instant, oneshot::Sender<Bytes>)>,
    last_id: u64,
    highest_answered: u64,
}

/// Where a call stands.
pub enum Standing {
    /// It may wait this much longer.
    Waiting(Duration),
    /// It has taken too long, while later calls were answered.
    Overtaken,
    /// It has taken too long, and holds up all that came after it.
    Blocking,
}

impl Pending {
    pub fn add(&mut self) -> (u64, oneshot::Receiver<Bytes>) {
        let (sender, receiver) = oneshot::channel();
        self.last_id += 1;
        self.calls.insert(self.last_id, (Instant::now(), sender));
        (self.last_id, receiver)
    }

    /// A reply to a call that has timed out is dropped.
    pub fn answer(&mut self, id: u64, line: Bytes) {
        if let Some((_, sender)) = self.calls.remove(&id) {
            sender.send(line).ok();
            self.highest_answered = self.highest_answered.max(id);
            let now = Instant::now();
            self.calls
                .range_mut(id..)
                .for_each(|(_, (since, _))| *since = now);
        }
    }

    /// Gives the call up, unless it may wait.
    pub fn review(&mut self, id: u64, limit: Duration) -> Standing {
        let left = self
            .calls
            .get(&id)
            .map_or(limit, |(since, _)| limit.saturating_sub(since.elapsed()));
        let is_overtaken = self.highest_answered > id;
        if !left.is_zero() || (!is_overtaken && self.calls.range(..id).next().is_some()) {
            return Standing::Waiting(left.max(Duration::from_millis(10)));
        }
        self.calls.remove(&id);
        if is_overtaken {
            Standing::Overtaken
        } else {
            Standing::Blocking
        }
    }
}
