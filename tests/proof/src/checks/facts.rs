//! A history, sorted by event. Stored records are read here without siding's own codecs.

use std::collections::{BTreeMap, HashMap};

use siding_patterns::Millis;
use siding_patterns::pattern::Pattern;
use siding_patterns::record::Record;

use crate::history::{History, Id, Stored};

/// A state that an event is committed in, with the serial number of the call that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Target { call: usize },
    DeadLetter { call: Option<usize> },
    Parked,
}

/// One committed version of a marker.
#[derive(Clone, Copy, Debug)]
pub struct Version {
    pub attempts: u32,
    pub due: Millis,
    pub call: Option<usize>,
}

pub struct Facts<'a> {
    pub history: &'a History,
    pub events: BTreeMap<Id, &'a Stored>,
    pub results: BTreeMap<Id, Vec<State>>,
    pub markers: BTreeMap<Id, Vec<Version>>,
    /// The serial numbers of each event's calls.
    pub calls: HashMap<Id, Vec<usize>>,
    /// The events that must be handled in order, each group in Source order.
    pub queues: BTreeMap<(i32, Option<&'a [u8]>), Vec<Id>>,
}

impl<'a> Facts<'a> {
    pub fn of(history: &'a History) -> Self {
        let (results, markers, calls, queues) = Default::default();
        let events = history
            .source
            .iter()
            .map(|stored| (stored.id, stored))
            .collect();
        let mut facts = Self {
            history,
            events,
            results,
            markers,
            calls,
            queues,
        };
        for stored in &history.source {
            let key = stored.record.key.as_deref();
            match history.policy.pattern {
                Pattern::StopOnError => facts
                    .queues
                    .entry((stored.id.0, None))
                    .or_default()
                    .push(stored.id),
                _ if key.is_some() => facts
                    .queues
                    .entry((stored.id.0, key))
                    .or_default()
                    .push(stored.id),
                _ => {}
            }
        }
        for (serial, call) in history.calls.iter().enumerate() {
            facts.calls.entry(call.event).or_default().push(serial);
        }
        for output in &history.target {
            let call = serial(output);
            facts
                .results
                .entry(history.calls[call].event)
                .or_default()
                .push(State::Target { call });
        }
        for letter in &history.dead_letters {
            let call = header(&letter.record, "siding.error.reason");
            facts
                .results
                .entry(origin(&letter.record))
                .or_default()
                .push(State::DeadLetter { call });
        }
        facts.read_markers();
        facts
    }

    fn read_markers(&mut self) {
        let mut live = BTreeMap::new();
        for Stored { record, .. } in &self.history.redirected {
            let Some(json) = &record.value else {
                live.remove(&record.key);
                continue;
            };
            let marker: serde_json::Value = serde_json::from_slice(json).unwrap();
            let number = |name| marker.get(name).and_then(serde_json::Value::as_i64);
            if let Some(due) = number("due") {
                let event = (
                    number("partition").unwrap() as i32,
                    number("offset").unwrap(),
                );
                let call = marker["reason"].as_str().unwrap().parse().ok();
                self.markers.entry(event).or_default().push(Version {
                    attempts: number("attempts").unwrap() as u32,
                    due,
                    call,
                });
                live.insert(&record.key, event);
            }
        }
        for event in live.into_values() {
            self.results.entry(event).or_default().push(State::Parked);
        }
    }

    pub fn state(&self, event: Id) -> Option<State> {
        self.results.get(&event)?.first().copied()
    }

    pub fn is_final(&self, event: Id) -> bool {
        self.results
            .get(&event)
            .is_some_and(|states| !states.contains(&State::Parked))
    }

    /// The call whose outcome was committed as the event's final one.
    pub fn final_call(&self, event: Id) -> Option<usize> {
        match self.state(event)? {
            State::Target { call } => Some(call),
            State::DeadLetter { call } => call,
            State::Parked => None,
        }
    }

    pub fn calls_of(&self, event: Id) -> &[usize] {
        self.calls.get(&event).map_or(&[], Vec::as_slice)
    }
}

/// The call that made an output.
pub fn serial(output: &Stored) -> usize {
    str::from_utf8(output.record.value.as_ref().unwrap())
        .unwrap()
        .parse()
        .unwrap()
}

pub fn header<T: std::str::FromStr>(record: &Record, name: &str) -> Option<T> {
    str::from_utf8(record.header(name)?).ok()?.parse().ok()
}

/// The event of a Retry record or a dead letter.
pub fn origin(record: &Record) -> Id {
    (
        header(record, "siding.partition").unwrap(),
        header(record, "siding.offset").unwrap(),
    )
}
