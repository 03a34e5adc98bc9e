//! Which partition is asked for an event next.
//!
//! Most of a thousand partitions have none ready, and asking each before every call would cost more
//! than the call. So one that had none is passed over until something has happened to it.

use std::collections::VecDeque;

use crate::Millis;

/// Partitions are known by their index.
#[derive(Default)]
pub(super) struct Turns {
    queue: VecDeque<usize>,
    is_queued: Vec<bool>,
    /// When all were last queued. Any of them may have a timer that has ended since.
    since: Option<Millis>,
    /// The one that last had an event.
    last: usize,
}

impl Turns {
    /// Notes that any partition may have an event, and that their indexes may have changed.
    pub fn wake_all(&mut self) {
        self.since = None;
    }

    /// Notes that this one may.
    pub fn wake(&mut self, index: usize) {
        if let Some(is_queued @ false) = self.is_queued.get_mut(index) {
            *is_queued = true;
            self.queue.push_back(index);
        }
    }

    /// Asks `count` partitions in turn, until one has something.
    pub fn find<T>(
        &mut self,
        count: usize,
        now: Millis,
        mut ask: impl FnMut(usize) -> Option<T>,
    ) -> Option<T> {
        if self.since.replace(now) != Some(now) {
            self.queue.clear();
            self.queue
                .extend((1..=count).map(|step| (self.last + step) % count));
            self.is_queued.clear();
            self.is_queued.resize(count, true);
        }
        while let Some(index) = self.queue.pop_front() {
            if let Some(found) = ask(index) {
                self.last = index;
                self.queue.push_back(index);
                return Some(found);
            }
            self.is_queued[index] = false;
        }
        None
    }
}
