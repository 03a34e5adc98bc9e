//! The events of a Source partition between being read and being ready to commit.
//!
//! Keys go side by side, one event per key at a time and the oldest first. Events end in any
//! order, and leave in Source order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::Map;
use crate::key::KeyId;

/// Events of type `E`, each of which ends with an `R`. Slots are numbered as they are pushed.
#[derive(Debug)]
pub(super) struct Window<E, R> {
    slots: VecDeque<Slot<E, R>>,
    /// The number of the first slot.
    first: u64,
    /// Slots from this one on have not been looked at. Looking late keeps `last_of_key` small.
    unseen: u64,
    /// For each key that is busy, its last slot that has been looked at.
    last_of_key: Map<KeyId, u64>,
    /// Slots that were looked at while their key was busy, and whose turn has now come.
    unblocked: BinaryHeap<Reverse<u64>>,
}

#[derive(Debug)]
struct Slot<E, R> {
    event: E,
    key: Option<KeyId>,
    next_of_key: Option<u64>,
    result: Option<R>,
}

impl<E, R> Default for Window<E, R> {
    fn default() -> Self {
        Self {
            slots: VecDeque::new(),
            first: 0,
            unseen: 0,
            last_of_key: Map::default(),
            unblocked: BinaryHeap::new(),
        }
    }
}

impl<E, R> Window<E, R> {
    pub fn push(&mut self, event: E, key: Option<KeyId>) -> u64 {
        self.slots.push_back(Slot {
            event,
            key,
            next_of_key: None,
            result: None,
        });
        self.first + self.slots.len() as u64 - 1
    }

    /// The oldest event that was waiting for its key and no longer is.
    pub fn next_unblocked(&mut self) -> Option<u64> {
        self.unblocked.pop().map(|Reverse(slot)| slot)
    }

    /// The oldest event not yet looked at whose key is free. The key is busy until it ends.
    pub fn next_unseen(&mut self) -> Option<u64> {
        loop {
            let slot = self.unseen;
            let key = self.slots.get((slot - self.first) as usize)?.key;
            self.unseen += 1;
            match key.and_then(|key| self.last_of_key.insert(key, slot)) {
                Some(before) => self.slot(before).next_of_key = Some(slot),
                None => return Some(slot),
            }
        }
    }

    /// Ends an event whose turn had come, so that its key's next may begin.
    pub fn end(&mut self, slot: u64, result: R) {
        let ended = self.slot(slot);
        ended.result = Some(result);
        match (ended.next_of_key, ended.key) {
            (Some(next), _) => self.unblocked.push(Reverse(next)),
            (None, Some(key)) => drop(self.last_of_key.remove(&key)),
            (None, None) => {}
        }
    }

    /// Removes the first event, if it has ended.
    pub fn pop(&mut self) -> Option<(u64, E, R)> {
        let result = self.slots.front_mut()?.result.take()?;
        self.first += 1;
        Some((self.first - 1, self.slots.pop_front()?.event, result))
    }

    pub fn front(&self) -> Option<(u64, &E)> {
        Some((self.first, &self.slots.front()?.event))
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn event(&mut self, slot: u64) -> &mut E {
        &mut self.slot(slot).event
    }

    pub fn key(&mut self, slot: u64) -> Option<KeyId> {
        self.slot(slot).key
    }

    fn slot(&mut self, slot: u64) -> &mut Slot<E, R> {
        &mut self.slots[(slot - self.first) as usize]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keys_run_in_order_and_only_a_finished_prefix_leaves(
            keys in prop::collection::vec(prop::option::of(0..4u8), 0..60),
            seed: u64,
        ) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut window = Window::default();
            let (mut pushed, mut left, mut running) = (0, 0, Vec::new());
            let mut ended = vec![false; keys.len()];
            for _ in 0..10_000 {
                match random.u8(..3) {
                    0 if pushed < keys.len() => {
                        window.push(pushed, keys[pushed].map(KeyId::numbered));
                        pushed += 1;
                    }
                    1 => {
                        if let Some(slot) = window.next_unblocked().or_else(|| window.next_unseen()) {
                            let event = *window.event(slot);
                            let waits = |before: usize| keys[event].is_some() && keys[before] == keys[event];
                            prop_assert!((0..event).all(|before| !waits(before) || ended[before]));
                            running.push(slot);
                        }
                    }
                    2 if !running.is_empty() => {
                        let slot = running.swap_remove(random.usize(..running.len()));
                        ended[*window.event(slot)] = true;
                        window.end(slot, ());
                    }
                    _ => {}
                }
                while let Some((_, event, ())) = window.pop() {
                    prop_assert_eq!(event, left);
                    left += 1;
                }
                prop_assert_eq!(left, ended.iter().take_while(|ended| **ended).count());
            }
            prop_assert_eq!(left, keys.len());
        }
    }
}
