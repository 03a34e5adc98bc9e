//! Events, or groups of them, that wait in memory for their next call.

use std::collections::BTreeMap;

use super::Role;
use crate::Millis;

pub(super) struct Waiting<T> {
    /// For each [`Role`], by the time of the call and then in turn.
    queues: [BTreeMap<(Millis, u64), T>; 2],
    added: u64,
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self {
            queues: [BTreeMap::new(), BTreeMap::new()],
            added: 0,
        }
    }
}

impl<T> Waiting<T> {
    pub fn add(&mut self, role: Role, item: T, until: Millis) {
        self.added += 1;
        self.queues[role as usize].insert((until, self.added), item);
    }

    pub fn count(&self, role: Role) -> usize {
        self.queues[role as usize].len()
    }

    pub fn take_due(&mut self, role: Role, now: Millis) -> Option<T> {
        let first = self.queues[role as usize].first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }

    /// Takes the chosen ones of those that wait beyond `time`, each with the time of its call.
    pub fn take_beyond(
        &mut self,
        time: Millis,
        mut is_chosen: impl FnMut(&T) -> bool,
    ) -> Vec<(T, Millis)> {
        let mut taken = Vec::new();
        for queue in self.queues.iter_mut().filter(|queue| !queue.is_empty()) {
            let chosen = queue.extract_if((time, u64::MAX).., |_, item| is_chosen(item));
            taken.extend(chosen.map(|((until, _), item)| (item, until)));
        }
        taken
    }

    /// When each app's first is due.
    pub fn times(&self) -> impl Iterator<Item = Millis> {
        self.queues
            .iter()
            .filter_map(|queue| Some(queue.first_key_value()?.0.0))
    }
}
