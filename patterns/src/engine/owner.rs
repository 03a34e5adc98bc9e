//! One tenure of one partition: taking it over, feeding its lane, and handing in finished work.

use std::collections::VecDeque;

use tracing::{error, info, warn};

use super::context::Context;
use super::effect::{Answer, Effect, Partition, Question, Stop, Tenure};
use super::lane::{Lane, Statistics};
use super::redirected_progress::RedirectedProgress;
use super::settings::Load;
use super::takeover::{Facts, Step};
use super::transaction::Share;
use crate::Millis;
use crate::record::Record;
use crate::store::Unreadable;
use crate::store::redirected::RedirectedRecord;

/// A full partition first holds up the shared reader for this long. Pausing it throws away what
/// was fetched ahead, which is a waste when it is about to have room.
const GRACE: Millis = 20;

/// A take-over that takes this long is named in the log.
const SLOW: Millis = 60_000;

pub(super) struct Owner {
    pub tenure: Tenure,
    pub partition: Partition,
    /// The partition of Redirected that serves it.
    pub redirected: i32,
    pub lane: Box<dyn Lane>,
    /// Handler calls in flight.
    pub calls: usize,
    /// It is being revoked.
    pub leaving: bool,
    began: Millis,
    warned_at: Millis,
    stage: Stage,
    progress: Option<RedirectedProgress>,
    /// Set while the latest manifest read is not this process's.
    conflict: Option<String>,
    /// A share that the group refused, to be sent again before any other.
    refused: Option<Share>,
    /// The offset last handed in.
    pub offset: Option<i64>,
}

enum Stage {
    TakingOver {
        steps: &'static [Step],
        facts: Facts,
    },
    Running {
        position: i64,
        flow: Flow,
    },
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    Full { since: Millis },
    Paused,
}

type Effects = VecDeque<Effect>;

impl Owner {
    pub fn new(
        tenure: Tenure,
        partition: Partition,
        lane: Box<dyn Lane>,
        cx: &mut Context,
        out: &mut Effects,
    ) -> Self {
        let mut owner = Self {
            tenure,
            redirected: lane.redirected(cx),
            partition,
            stage: Stage::TakingOver {
                steps: lane.takeover(),
                facts: Facts::default(),
            },
            lane,
            calls: 0,
            leaving: false,
            began: cx.now,
            warned_at: cx.now,
            progress: None,
            conflict: None,
            refused: None,
            offset: None,
        };
        owner.take_step(cx, out);
        owner
    }

    fn take_step(&mut self, cx: &mut Context, out: &mut Effects) {
        let Stage::TakingOver { steps, facts } = &self.stage else {
            return;
        };
        if let Some(step) = steps.first() {
            out.push_back(Effect::Ask(
                self.tenure,
                step.question(&self.partition, self.redirected),
            ));
            return;
        }
        if facts.is_outdated {
            return;
        }
        self.offset = facts.committed;
        let begun = match self.conflict.take() {
            Some(conflict) => Err(Stop::Refused(conflict)),
            None => self.lane.begin(facts, cx),
        };
        match begun {
            Ok(position) => {
                info!(
                    "took over {}, reading from offset {position}",
                    self.partition
                );
                if self.lane.reads(cx) {
                    out.push_back(Effect::Read(self.partition.clone(), position));
                }
                self.stage = Stage::Running {
                    position,
                    flow: Flow::Open,
                };
            }
            Err(stop) => {
                cx.halt(stop);
                self.stage = Stage::Stopped;
            }
        }
    }

    pub fn answer(&mut self, answer: Answer, cx: &mut Context, out: &mut Effects) {
        match (&mut self.stage, &mut self.progress, answer) {
            (
                Stage::TakingOver {
                    steps: [Step::Restore, ..],
                    ..
                },
                progress,
                Answer::Offsets(_, end),
            ) => {
                *progress = Some(RedirectedProgress::new(end, self.began));
                out.push_back(Effect::Follow(self.redirected));
                self.redirected_reached(0, cx, out);
            }
            (Stage::TakingOver { steps, facts }, _, answer) => {
                facts.learn(steps[0], answer);
                *steps = &steps[1..];
                self.take_step(cx, out);
            }
            (_, Some(progress), Answer::Offsets(_, end)) => progress.found_end(end),
            _ => {}
        }
    }

    pub fn read_redirected(
        &mut self,
        offset: i64,
        record: &RedirectedRecord,
        cx: &mut Context,
        out: &mut Effects,
    ) {
        if !self
            .progress
            .as_ref()
            .is_some_and(|progress| progress.is_new(offset))
            || self.is_stale(cx.now)
        {
            return;
        }
        if let Some(fault) = record.fault() {
            let what = format!(
                "cannot read Redirected partition {} offset {offset}: {fault}",
                self.redirected
            );
            match fault {
                Unreadable::Newer(_) => cx.halt(Stop::Refused(what)),
                Unreadable::Damaged(_) => error!("{what}"),
            }
        }
        if let RedirectedRecord::Manifest(Ok(stored)) = record {
            let changes = cx.settings.manifest.changes(stored).join(", and ");
            self.conflict = (!changes.is_empty()).then(|| {
                format!(
                    "another instance has changed {changes}; give all instances the same settings"
                )
            });
        }
        self.lane.read_redirected(record, cx);
        self.redirected_reached(offset + 1, cx, out);
    }

    pub fn redirected_reached(&mut self, position: i64, cx: &mut Context, out: &mut Effects) {
        let stale = self.is_stale(cx.now);
        let Some(progress) = self.progress.as_mut().filter(|_| !stale) else {
            return;
        };
        progress.reached(position);
        match &mut self.stage {
            Stage::TakingOver {
                steps: steps @ [Step::Restore, ..],
                ..
            } if progress.is_caught_up() => {
                *steps = &steps[1..];
                self.lane.restored();
                self.take_step(cx, out);
            }
            Stage::Running { .. } => {
                if let Some(conflict) = self.conflict.take() {
                    cx.halt(Stop::Refused(conflict));
                }
            }
            _ => {}
        }
    }

    pub fn is_following(&self) -> bool {
        self.progress.is_some()
    }

    /// Whether what it knows can no longer be trusted.
    pub fn is_stale(&self, now: Millis) -> bool {
        matches!(&self.stage, Stage::TakingOver { facts, .. } if facts.is_outdated)
            || self
                .progress
                .as_ref()
                .is_some_and(|progress| progress.is_stale(now))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
    }

    /// Takes in a record, and says whether there is room for more.
    pub fn read(
        &mut self,
        offset: i64,
        timestamp: Millis,
        record: Record,
        room: Load,
        cx: &mut Context,
    ) -> bool {
        let Stage::Running { position, flow } = &mut self.stage else {
            return true;
        };
        if offset >= *position && *flow != Flow::Paused {
            *position = offset + 1;
            self.lane.read(offset, timestamp, record, cx);
            if *flow == Flow::Open && self.lane.unfinished().reaches(room) {
                *flow = Flow::Full { since: cx.now };
            }
        }
        !self.holds_up_reader()
    }

    pub fn reached(&mut self, end: i64, cx: &mut Context) {
        if let Stage::Running {
            position,
            flow: Flow::Open | Flow::Full { .. },
        } = &mut self.stage
        {
            *position = end.max(*position);
            self.lane.reached(*position, cx);
        }
    }

    pub fn holds_up_reader(&self) -> bool {
        matches!(
            self.stage,
            Stage::Running {
                flow: Flow::Full { .. },
                ..
            }
        )
    }

    /// Pauses and resumes the partition, and keeps its view of Redirected fresh.
    pub fn tick(&mut self, room: Load, cx: &mut Context, out: &mut Effects) {
        let Stage::Running { position, flow } = &mut self.stage else {
            return self.warn_if_slow(cx);
        };
        self.lane.advance(room, cx);
        if !self.lane.unfinished().reaches(room.share(2)) {
            if std::mem::replace(flow, Flow::Open) == Flow::Paused {
                out.push_back(Effect::Read(self.partition.clone(), *position));
            }
        } else if matches!(*flow, Flow::Full { since } if cx.now >= since + GRACE) {
            *flow = Flow::Paused;
            out.push_back(Effect::Pause(self.partition.clone()));
        }
        out.extend(
            self.lane
                .take_trim(cx)
                .map(|below| Effect::Trim(self.partition.clone(), below)),
        );
        if self
            .progress
            .as_mut()
            .is_some_and(|progress| progress.begins_check(cx.now))
        {
            out.push_back(Effect::Ask(
                self.tenure,
                Question::RedirectedEnd(self.redirected),
            ));
        }
    }

    fn warn_if_slow(&mut self, cx: &Context) {
        if let Stage::TakingOver {
            steps: [step, ..], ..
        } = self.stage
            && cx.now >= self.warned_at + SLOW
        {
            self.warned_at = cx.now;
            warn!(
                "{} is still being taken over, at the step {step:?}; if the brokers are up, look for a hanging transaction on partition {} of Redirected with `kafka-transactions.sh find-hanging`",
                self.partition, self.redirected
            );
        }
    }

    pub fn wakes(&self) -> Option<Millis> {
        match self.stage {
            Stage::Running {
                flow: Flow::Full { since },
                ..
            } => Some(since + GRACE),
            _ => None,
        }
    }

    /// Whether there are records to write, rather than just an offset.
    pub fn has_work(&self) -> bool {
        let finished = self.lane.finished();
        self.refused.is_some() || !finished.endings.is_empty() || !finished.writes.is_empty()
    }

    pub fn has_share(&self) -> bool {
        let offset = self.lane.offset();
        self.is_running() && offset.is_some() && (self.has_work() || offset != self.offset)
    }

    /// Hands in about `bytes` of finished work.
    pub fn take_share(&mut self, bytes: usize) -> Option<Share> {
        let last_offset = self.lane.offset().filter(|_| self.has_share())?;
        self.refused.take().or_else(|| {
            let (work, split_offset) = self.lane.finished_mut().take(bytes);
            let offset = split_offset.unwrap_or(last_offset);
            self.offset = Some(offset);
            Some(Share {
                tenure: self.tenure,
                partition: self.partition.clone(),
                offset,
                work,
            })
        })
    }

    pub fn take_back(&mut self, share: Share) {
        self.refused = Some(share);
    }

    pub fn statistics(&self) -> Statistics {
        let running = usize::from(self.is_running());
        Statistics {
            running,
            restoring: 1 - running,
            ..self.lane.statistics()
        }
    }
}
