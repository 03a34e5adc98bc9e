//! Retry, skip, replay and archive.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use siding_patterns::engine::{Destination, Write};
use siding_patterns::event::{Event, Idempotency, Origin};
use siding_patterns::record::Record;
use siding_patterns::store::audit::Closed;
use siding_patterns::store::letter::Letter;
use siding_patterns::store::request::{self, Action, Ticket};
use uuid::Uuid;

use super::steps::Steps;
use super::view::decoded;
use super::{AuditLog, Choice, DeadLetter, Letters, Operator, Parked, ParkedEvent};
use crate::error::{Error, Result, refused};

/// A new value for a dead letter that is replayed, or a parked event that is retried.
pub type Mended = Option<Bytes>;

/// A change that has been worked out, and not yet made.
pub struct Change {
    action: Action,
    choice: Choice,
    mended: Mended,
    scope: Scope,
    /// How many events it will touch.
    pub count: usize,
}

enum Scope {
    /// Requests name their events, so one that has finished meanwhile is left alone.
    Heads(Parked, Vec<u32>),
    /// The id of the dead-letter topic, and the end of each of its partitions.
    Letters(String, BTreeMap<i32, i64>),
}

impl Operator {
    pub fn plan(&self, action: Action, choice: Choice, mended: Mended) -> Result<Change> {
        let mut change = Change {
            action,
            choice,
            mended,
            scope: Scope::Letters(String::new(), BTreeMap::new()),
            count: 0,
        };
        if matches!(action, Action::Retry | Action::Skip) {
            let (parked, mut heads) = (self.parked()?, Vec::new());
            for queue in parked.queues() {
                heads.extend(
                    change
                        .choice
                        .takes_parked(&parked.event(queue.start)?)
                        .then_some(queue.start),
                );
            }
            check_mending(&change.mended, heads.len())?;
            for index in heads.iter().filter(|_| change.mended.is_some()) {
                change.new_value(self, &parked.event(*index)?)?;
            }
            return Ok(Change {
                count: heads.len(),
                scope: Scope::Heads(parked, heads),
                ..change
            });
        }
        let audit_log = self.audit_log()?;
        let mut letters = self.letters(&audit_log)?;
        let mut ends = letters
            .scan
            .ranges
            .iter()
            .map(|(index, range)| (*index, range.end))
            .collect();
        let mut count = 0;
        // A run that was cut short is finished first, unless it has left nothing to do.
        if let Some(old_ends) = change.unfinished(&audit_log, &letters.topic_id) {
            let all = letters.scan.clone();
            limit(&mut letters, &old_ends);
            (count, letters.scan) = (change.count_in(self, &letters)?, all);
            if count > 0 {
                ends = old_ends;
            }
        }
        if count == 0 {
            count = change.count_in(self, &letters)?;
        }
        check_mending(&change.mended, count)?;
        (change.scope, change.count) = (Scope::Letters(letters.topic_id, ends), count);
        Ok(change)
    }
}

pub fn check_mending(mended: &Mended, count: usize) -> Result<()> {
    if mended.is_some() && count > 1 {
        return Err(refused!(
            "a new value mends one event, and {count} are chosen; choose one with --id"
        ));
    }
    Ok(())
}

/// Who runs this process, for the audit trail.
pub fn who() -> String {
    let user = ["SIDING_OPERATOR", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!(
        "{user}@{}",
        rustix::system::uname().nodename().to_string_lossy()
    )
}

fn limit(letters: &mut Letters<'_>, ends: &BTreeMap<i32, i64>) {
    letters.scan.ranges.iter_mut().for_each(|(index, range)| {
        range.end = range.end.min(ends.get(index).copied().unwrap_or(0))
    });
}

impl Change {
    /// Makes the change, and returns how many events it touched.
    pub fn make(self, operator: &Operator, who: &str) -> Result<usize> {
        if self.count == 0 {
            return Ok(0);
        }
        let mut steps = Steps::begin(operator, self.action, self.flags(), who)?;
        match &self.scope {
            Scope::Heads(parked, heads) => {
                for index in heads {
                    let event = operator.made_readable(parked.event(*index)?)?;
                    let new_value = self.new_value(operator, &event)?;
                    let ParkedEvent {
                        id,
                        partition,
                        mut marker,
                        ..
                    } = event;
                    marker.new_value = new_value;
                    let name = format!("{}:{}:{}", marker.topic, marker.partition, marker.offset);
                    steps.add(
                        name,
                        Some(Write::new(
                            Destination::Redirected,
                            partition,
                            Ticket {
                                action: self.action,
                                id,
                            }
                            .about(&marker),
                        )),
                    )?;
                }
            }
            Scope::Letters(topic_id, ends) => {
                let mut letters = operator.letters(&operator.audit_log()?)?;
                if letters.topic_id != *topic_id {
                    return Err(refused!(
                        "nothing was changed: the dead-letter topic has been made anew since the count"
                    ));
                }
                limit(&mut letters, ends);
                steps.audit.closed = Some(Closed {
                    topic_id: letters.topic_id.clone(),
                    ranges: BTreeMap::new(),
                    ends: ends.clone(),
                });
                letters.each(&self.choice, |id, dead| {
                    let Letter {
                        topic,
                        partition,
                        offset,
                        ..
                    } = &dead.letter;
                    let name = format!(
                        "{}:{}:{}",
                        topic.as_deref().unwrap_or("?"),
                        partition.unwrap_or(-1),
                        offset.unwrap_or(-1)
                    );
                    let request = |event: Event| {
                        Write::new(
                            Destination::Redirected,
                            operator.layout.manifest.partition_for(event.partition()),
                            request::replay(Uuid::new_v4(), &event),
                        )
                    };
                    steps.add(name, self.replayed(operator, dead)?.map(request))?;
                    steps.close(id.0, id.1);
                    Ok(ControlFlow::Continue(()))
                })?;
            }
        }
        steps.finish()
    }

    /// The bytes that mend a parked event, if this change does.
    fn new_value(&self, operator: &Operator, event: &ParkedEvent) -> Result<Option<Bytes>> {
        let Some(json) = self.mended.clone() else {
            return Ok(None);
        };
        let lost = || {
            refused!(
                "the event's record is gone from Retry; skip it, and replay its dead letter with the new value"
            )
        };
        let original = operator.content(event)?.ok_or_else(lost)?.event;
        let value = Some(decoded(operator.codec.mend(
            original.topic(),
            &original.record,
            json,
        ))?);

        let mended = Record {
            value: value.clone(),
            ..original.record.clone()
        };
        if decoded(
            operator
                .codec
                .ordered_by(original.topic(), original.partition(), &mended),
        )? != original.origin.ordered_by
            && original.origin.ordered_by.is_some()
        {
            return Err(refused!(
                "the new value has another order key, so it can't keep this place; skip the event, and replay its dead letter with it"
            ));
        }
        Ok(value)
    }

    /// Fails if a chosen dead letter can't be replayed.
    fn count_in(&self, operator: &Operator, letters: &Letters<'_>) -> Result<usize> {
        let mut count = 0;
        letters.each(&self.choice, |_, dead| {
            count += 1;
            self.replayed(operator, dead)
                .map(|_| ControlFlow::Continue(()))
        })?;
        Ok(count)
    }

    fn flags(&self) -> String {
        let choice = if self.choice.is_empty() {
            "--all".into()
        } else {
            self.choice.flags()
        };
        if self.mended.is_some() {
            format!("{choice} (with a new value)")
        } else {
            choice
        }
    }

    /// Where the last run of this very command would have stopped, if it was cut short.
    fn unfinished(&self, audit_log: &AuditLog, topic_id: &str) -> Option<BTreeMap<i32, i64>> {
        let last = audit_log
            .trail
            .iter()
            .rfind(|audit| audit.action == self.action && audit.choice == self.flags())?;
        Some(
            last.closed
                .as_ref()
                .filter(|closed| !last.last && closed.topic_id == topic_id)?
                .ends
                .clone(),
        )
    }

    /// The event to hand to the pipeline, if this is a replay.
    fn replayed(
        &self,
        operator: &Operator,
        DeadLetter { id, letter, .. }: DeadLetter,
    ) -> Result<Option<Event>> {
        if self.action != Action::Replay {
            return Ok(None);
        }
        let sources = &operator.layout.manifest.sources;
        let Letter {
            writer: "siding",
            topic: Some(topic),
            partition: Some(partition),
            offset: Some(offset),
            timestamp: Some(timestamp),
            ..
        } = letter
        else {
            return Err(refused!(
                "dead letter {id} was not written by siding, and can't be replayed; archive it, or choose others"
            ));
        };
        if !sources.contains_key(&topic) {
            return Err(refused!(
                "dead letter {id} came from topic {topic:?}, which this pipeline no longer reads; archive it, or choose others"
            ));
        }
        if letter.reason.starts_with(request::LOST) && self.mended.is_none() {
            return Err(refused!(
                "dead letter {id} has lost its value; give it one with --value-file, archive it, or choose others"
            ));
        }
        // `show --raw` gives a null value as an empty file, so that file changes nothing.
        let mended = self
            .mended
            .clone()
            .filter(|new| !new.is_empty() || letter.record.value.is_some());
        let mended = mended
            .map(|json| decoded(operator.codec.mend(&topic, &letter.record, json)))
            .transpose()?;
        let record = Record {
            value: mended.or(letter.record.value),
            ..letter.record
        };
        // An event that gives no order key is rejected again, with that reason.
        let ordered_by = match decoded(operator.codec.ordered_by(&topic, partition, &record)) {
            Err(Error::Refused(_)) => None,
            other => other?,
        };
        let origin = Arc::new(Origin {
            ordered_by,
            ..Origin::new(topic, partition, Idempotency::Whole(String::new()))
        });
        Ok(Some(Event {
            origin,
            offset,
            timestamp,
            attempt: 0,
            record,
        }))
    }
}
