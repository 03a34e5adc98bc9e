//! Events that wait in memory for their next call.

use std::collections::BTreeMap;

use super::{Job, Role};
use crate::Millis;

pub(super) struct Waiting<Id> {
    /// For each [`Role`], by the time of the call and then in turn.
    jobs: [BTreeMap<(Millis, u64), Job<Id>>; 2],
    added: u64,
}

impl<Id> Default for Waiting<Id> {
    fn default() -> Self {
        Self {
            jobs: [BTreeMap::new(), BTreeMap::new()],
            added: 0,
        }
    }
}

impl<Id> Waiting<Id> {
    pub fn add(&mut self, job: Job<Id>, until: Millis) {
        self.added += 1;
        self.jobs[job.role as usize].insert((until, self.added), job);
    }

    pub fn take_due(&mut self, role: Role, now: Millis) -> Option<Job<Id>> {
        let first = self.jobs[role as usize].first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }

    /// Takes the chosen ones of those that wait beyond `time`, each with the time of its call.
    pub fn take_beyond(
        &mut self,
        time: Millis,
        mut is_chosen: impl FnMut(&Job<Id>) -> bool,
    ) -> Vec<(Job<Id>, Millis)> {
        let mut taken = Vec::new();
        for jobs in self.jobs.iter_mut().filter(|jobs| !jobs.is_empty()) {
            let chosen = jobs.extract_if((time, u64::MAX).., |_, job| is_chosen(job));
            taken.extend(chosen.map(|((until, _), job)| (job, until)));
        }
        taken
    }

    /// When each app's first is due.
    pub fn times(&self) -> impl Iterator<Item = Millis> {
        self.jobs
            .iter()
            .filter_map(|jobs| Some(jobs.first_key_value()?.0.0))
    }
}
