//! The open dead letters of a pipeline, or all records of any dead-letter topic.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use siding_patterns::Millis;
use siding_patterns::record::Record;
use siding_patterns::store::audit::Closed;
use siding_patterns::store::letter::{self, Letter};

use super::view::{self, View};
use super::{AuditLog, Choice, LetterId, Operator};
use crate::error::{Error, Result, refused};
use crate::format::Codec;
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::kafka::client::scan::Scan;

/// Dead letters, wherever they are kept.
pub trait LetterSource {
    /// Shows `visit` each open one that is chosen, until it breaks off.
    fn read(
        &self,
        choice: &Choice,
        visit: &mut dyn FnMut(DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<()>;

    /// One of them, whole, and whether it is closed.
    fn show(&self, id: &str) -> Result<(DeadLetter, bool)>;
}

pub struct DeadLetter {
    pub id: String,
    /// When it was written.
    pub at: Millis,
    pub letter: Letter,
    pub view: View,
}

/// A dead-letter topic at one moment.
pub struct Letters<'a> {
    cluster: &'a Cluster,
    lookup: &'a Lookup,
    /// Leaves out what siding wrote for other groups.
    group: Option<&'a str>,
    codec: Option<&'a Codec>,
    closed: BTreeMap<(i32, i64), i64>,
    pub topic_id: String,
    /// Narrow its ranges to read less.
    pub scan: Scan,
}

impl Operator {
    pub fn letters(&self, audit_log: &AuditLog) -> Result<Letters<'_>> {
        let (cluster, lookup, group) = (&self.cluster, &self.lookup, Some(self.group()));
        let Some(topic) = &self.layout.manifest.dead_letter_topic else {
            let (closed, topic_id, scan) =
                (BTreeMap::new(), String::new(), Scan::of(lookup, "", [])?);
            return Ok(Letters {
                cluster,
                lookup,
                group,
                codec: None,
                closed,
                topic_id,
                scan,
            });
        };
        let all = Letters::on(cluster, lookup, topic)?;
        let topic_id = lookup.description(topic)?.id;
        Ok(Letters {
            group,
            codec: Some(&self.codec),
            closed: audit_log.closed(&topic_id),
            topic_id,
            ..all
        })
    }
}

impl<'a> Letters<'a> {
    /// The group that reads a topic for no pipeline. It is never joined.
    pub const NO_GROUP: &'static str = "siding";

    pub fn on(cluster: &'a Cluster, lookup: &'a Lookup, topic: &str) -> Result<Self> {
        let count = lookup
            .count(topic)?
            .ok_or_else(|| refused!("the dead-letter topic {topic} does not exist"))?;
        let scan = Scan::of(lookup, topic, 0..count)?;
        Ok(Self {
            cluster,
            lookup,
            group: None,
            codec: None,
            closed: BTreeMap::new(),
            topic_id: String::new(),
            scan,
        })
    }

    /// The same as [`LetterSource::read`], with each id as numbers.
    pub fn each(
        &self,
        choice: &Choice,
        visit: impl FnMut(LetterId, DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.walk(choice, false, visit)
    }

    fn walk(
        &self,
        choice: &Choice,
        closed_too: bool,
        mut visit: impl FnMut(LetterId, DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut scan = self.scan.clone();
        if !choice.id.is_empty() {
            let ids = choice
                .id
                .iter()
                .map(|id| id.parse().map_err(|error| refused!("--id {id:?}: {error}")));
            let ids: Vec<LetterId> = ids.collect::<Result<_>>()?;
            for (partition, range) in &mut scan.ranges {
                let offsets = ids
                    .iter()
                    .filter(|id| id.0 == *partition && range.contains(&id.1))
                    .map(|id| id.1);
                *range =
                    offsets.clone().min().unwrap_or(0)..offsets.max().map_or(0, |last| last + 1);
            }
        }
        scan.read(
            self.cluster,
            self.reader(),
            Isolation::Committed,
            |mut fetched| {
                let id = LetterId(fetched.partition.index, fetched.message.offset());
                if !closed_too && self.is_closed(id) {
                    return Ok(ControlFlow::Continue(()));
                }
                let (letter, at) = (Letter::read(fetched.record()?), fetched.message.timestamp());
                let is_ours = self.group.is_none()
                    || letter.writer != "siding"
                    || letter.group.as_deref() == self.group;
                let view = self.view(&letter, View::of_key);
                let keys = view::spellings(&letter.record.key, [view.key.as_deref(), None]);
                if is_ours && choice.takes(&id, &keys, &letter.codes(), at) {
                    return visit(
                        id,
                        DeadLetter {
                            id: id.to_string(),
                            at,
                            letter,
                            view,
                        },
                    );
                }
                Ok(ControlFlow::Continue(()))
            },
        )
    }

    fn view(&self, letter: &Letter, look: fn(&Codec, &str, &Record) -> View) -> View {
        let topic = letter.topic.as_deref().unwrap_or_default();
        self.codec
            .map(|codec| look(codec, topic, &letter.record))
            .unwrap_or_default()
    }

    /// The event itself, if its topic still has it.
    fn original(&self, letter: &Letter) -> Result<Option<Record>> {
        let (Some(topic), Some(partition), Some(offset)) =
            (&letter.topic, letter.partition, letter.offset)
        else {
            return Ok(None);
        };
        let count = self.lookup.count(topic)?.unwrap_or(0);
        let (mut scan, mut found) = (
            Scan::of(
                self.lookup,
                topic,
                (0..count).filter(|index| *index == partition),
            )?,
            None,
        );
        scan.ranges.retain(|_, range| {
            std::mem::replace(range, offset..offset.saturating_add(1)).contains(&offset)
        });
        scan.read(
            self.cluster,
            self.reader(),
            Isolation::Committed,
            |mut fetched| {
                found = Some(fetched.record()?);
                Ok(ControlFlow::Break(()))
            },
        )?;
        Ok(found)
    }

    /// Whether the topic still has one of these dead letters.
    pub(super) fn has_any_of(&self, closed: &Closed) -> bool {
        let is_kept = |(partition, runs): (&i32, &Vec<(i64, i64)>)| {
            let start = self
                .scan
                .ranges
                .get(partition)
                .map_or(0, |range| range.start);
            runs.iter().any(|(_, last)| *last >= start)
        };
        closed.topic_id == self.topic_id && closed.ranges.iter().any(is_kept)
    }

    fn is_closed(&self, LetterId(partition, offset): LetterId) -> bool {
        self.closed
            .range((partition, 0)..=(partition, offset.max(0)))
            .next_back()
            .is_some_and(|(_, last)| offset <= *last)
    }

    fn reader(&self) -> &str {
        self.group.unwrap_or(Self::NO_GROUP)
    }
}

impl LetterSource for Letters<'_> {
    fn read(
        &self,
        choice: &Choice,
        visit: &mut dyn FnMut(DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.each(choice, |_, dead| visit(dead))
    }

    fn show(&self, id: &str) -> Result<(DeadLetter, bool)> {
        let mut found = None;
        self.walk(&Choice::of_id(id), true, |id, dead| {
            found = Some((dead, self.is_closed(id)));
            Ok(ControlFlow::Break(()))
        })?;
        let (mut dead, is_closed) = found.ok_or_else(|| DeadLetter::missing(id))?;
        if dead.letter.writer == letter::SHARE_GROUP && dead.letter.record.value.is_none() {
            dead.letter.record = self.original(&dead.letter)?.unwrap_or(dead.letter.record);
        }
        dead.view = self.view(&dead.letter, View::of);
        Ok((dead, is_closed))
    }
}

impl DeadLetter {
    pub fn missing(id: &str) -> Error {
        refused!("there is no dead letter {id:?}; `dead-letters list` shows the ids")
    }
}

/// Dead letters with one code.
#[derive(Clone, serde::Serialize)]
pub struct Cause {
    pub code: String,
    pub count: usize,
    pub first: Millis,
    pub last: Millis,
    /// That of the last one.
    pub reason: String,
}

impl Cause {
    /// The causes of the chosen dead letters, the commonest first.
    pub fn all(letters: &dyn LetterSource, choice: &Choice) -> Result<Vec<Self>> {
        let mut causes = HashMap::new();
        letters.read(choice, &mut |DeadLetter {
                                        at,
                                        letter: Letter { code, reason, .. },
                                        ..
                                    }| {
            let new = |code: &String| Self {
                code: code.clone(),
                count: 0,
                first: at,
                last: at,
                reason: String::new(),
            };
            let cause = causes.entry(code).or_insert_with_key(new);
            (cause.count, cause.first) = (cause.count + 1, cause.first.min(at));
            if at >= cause.last {
                (cause.last, cause.reason) = (at, reason);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.code.cmp(&b.code)));
        Ok(causes)
    }
}
