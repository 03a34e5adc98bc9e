//! The retry app's index of one Retry partition: a queue per key, and a timer for the head of each.
//!
//! A head that fails keeps its place, so one topic serves every delay, and no key waits for
//! another however long that key's queue is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::key::KeyId;
use crate::{Map, Millis};

/// A parked event, less its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its offset in Retry.
    pub offset: i64,
    /// Where its content is kept.
    pub place: u64,
    /// Calls so far.
    pub attempts: u32,
    /// It is not called before this time.
    pub due: Millis,
}

/// The parked events of one Retry partition.
#[derive(Debug, Default)]
pub struct Schedule {
    queues: Map<KeyId, Queue>,
    /// One for each head that is neither being called nor blocked.
    timers: BTreeSet<(Millis, KeyId)>,
    /// The place of each head, by its offset. The first is the oldest unfinished event.
    heads: BTreeMap<i64, u64>,
    blocked: Map<KeyId, ()>,
}

#[derive(Debug)]
struct Queue {
    head: Entry,
    /// Boxed, because there may be a million queues of one event.
    #[expect(clippy::box_collection)]
    rest: Option<Box<VecDeque<Entry>>>,
}

impl Schedule {
    /// Puts an event at the end of its key's queue. Offsets must rise.
    pub fn push(&mut self, key: KeyId, entry: Entry) {
        match self.queues.get_mut(&key) {
            Some(queue) => queue.rest.get_or_insert_default().push_back(entry),
            None => self.promote(
                key,
                Queue {
                    head: entry,
                    rest: None,
                },
            ),
        }
    }

    /// When the next head is due.
    pub fn next_due(&self) -> Option<Millis> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Takes the head that has been due for longest. Its key then rests until it is
    /// [finished](Self::finish) or [postponed](Self::postpone).
    pub fn take_due(&mut self, now: Millis) -> Option<(KeyId, Entry)> {
        self.next_due().filter(|due| *due <= now)?;
        let (_, key) = self.timers.pop_first()?;
        Some((key, self.queues[&key].head))
    }

    /// The first event of a key.
    pub fn head(&self, key: KeyId) -> Option<Entry> {
        self.queues.get(&key).map(|queue| queue.head)
    }

    /// Takes a key's head, due or not. Fails if it is taken already, or blocked.
    pub fn take(&mut self, key: KeyId) -> bool {
        self.head(key)
            .is_some_and(|head| self.timers.remove(&(head.due, key)))
    }

    /// Leaves a head that was taken in its place, with a new timer.
    pub fn postpone(&mut self, key: KeyId, attempts: u32, due: Millis) {
        if let Some(Queue { head, .. }) = self.queues.get_mut(&key) {
            (head.attempts, head.due) = (attempts, due);
            self.timers.insert((due, key));
        }
    }

    /// Removes a head that was taken. The key's next event is due at once, behind the heads that
    /// already are.
    pub fn finish(&mut self, key: KeyId, now: Millis) {
        let Some(Queue { head, mut rest }) = self.queues.remove(&key) else {
            return;
        };
        self.heads.remove(&head.offset);
        if let Some(next) = rest.as_mut().and_then(|rest| rest.pop_front()) {
            self.promote(
                key,
                Queue {
                    head: Entry {
                        due: next.due.max(now),
                        ..next
                    },
                    rest,
                },
            );
        } else if self.queues.is_empty() {
            self.queues.shrink_to(1024);
        }
    }

    /// Keeps a key from being called. None of its events may be in a call.
    pub fn block(&mut self, key: KeyId) {
        self.blocked.insert(key, ());
        self.take(key);
    }

    /// Lets a blocked key go on.
    pub fn unblock(&mut self, key: KeyId) {
        if let (Some(()), Some(queue)) = (self.blocked.remove(&key), self.queues.get(&key)) {
            self.timers.insert((queue.head.due, key));
        }
    }

    /// The offset and the place of the oldest unfinished event.
    pub fn oldest(&self) -> Option<(i64, u64)> {
        self.heads
            .first_key_value()
            .map(|(offset, place)| (*offset, *place))
    }

    fn promote(&mut self, key: KeyId, queue: Queue) {
        self.heads.insert(queue.head.offset, queue.head.place);
        if !self.blocked.contains_key(&key) {
            self.timers.insert((queue.head.due, key));
        }
        self.queues.insert(key, queue);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_due_heads_are_called_and_the_offset_is_the_oldest_unfinished(steps in prop::collection::vec((0..3u8, 0..4u8, 0..20i64), 0..200)) {
            let (mut schedule, mut model) = (Schedule::default(), BTreeMap::<_, VecDeque<Entry>>::new());
            for (now, (step, key, delay)) in (0..).zip(steps) {
                if step == 0 {
                    let (key, entry) = (KeyId::numbered(key), Entry { offset: now, place: 0, attempts: 0, due: now + delay });
                    schedule.push(key, entry);
                    model.entry(key).or_default().push_back(entry);
                } else if let Some((key, entry)) = schedule.take_due(now) {
                    let queue = model.get_mut(&key).unwrap();
                    prop_assert!(queue[0].offset == entry.offset && queue[0].attempts == entry.attempts && queue[0].due <= now);
                    if step == 1 {
                        schedule.finish(key, now);
                        queue.pop_front();
                    } else {
                        schedule.postpone(key, entry.attempts + 1, now + delay);
                        (queue[0].attempts, queue[0].due) = (entry.attempts + 1, now + delay);
                    }
                } else {
                    prop_assert!(model.values().filter_map(VecDeque::front).all(|head| head.due > now));
                }
                prop_assert_eq!(schedule.oldest().map(|(offset, _)| offset), model.values().flatten().map(|entry| entry.offset).min());
            }
        }
    }
}
