//! What a new owner must learn before it touches a partition, and in which order.

use super::effect::{Answer, Partition, Question};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Waits until the last owner's transaction is committed or aborted.
    Committed,
    /// Notes the last stable offset of the partition itself.
    LastStable,
    /// Notes the high watermark of Redirected, and reads up to it. The last stable offset would
    /// not do: committed markers can lie beyond it, behind someone else's open transaction.
    Restore,
    /// Notes the high watermark of the partition itself.
    HighWatermark,
    /// Notes the topic's id. The answer also vouches that all which was learnt before it is about
    /// the topics that the pipeline started on.
    TopicId,
    /// Looks at the committed offset again. If it has moved, this member has lost the partition and
    /// does not know it yet, and what it has learnt may look like a reason to refuse.
    Confirm,
}

pub(super) const MAIN: &[Step] = &[
    Step::Committed,
    Step::Restore,
    Step::LastStable,
    Step::HighWatermark,
    Step::TopicId,
    Step::Confirm,
];

/// The last stable offset comes before the restore, so each record below it has its marker among
/// those restored: without a live one it is finished. No owner can have seen a record from there
/// on, so each is parked. The high watermark comes after the restore, so each restored marker has
/// its record below that: one that is not met is lost.
pub(super) const RETRY: &[Step] = &[
    Step::Committed,
    Step::LastStable,
    Step::Restore,
    Step::HighWatermark,
    Step::TopicId,
];

impl Step {
    pub fn question(self, partition: &Partition, redirected: i32) -> Question {
        match self {
            Self::Committed | Self::Confirm => Question::Committed(partition.clone()),
            Self::LastStable => Question::LastStable(partition.clone()),
            Self::Restore => Question::RedirectedEnd(redirected),
            Self::HighWatermark => Question::HighWatermark(partition.clone()),
            Self::TopicId => Question::TopicId(partition.topic.clone()),
        }
    }
}

/// The answers about the partition itself.
#[derive(Debug, Default)]
pub(super) struct Facts {
    pub committed: Option<i64>,
    pub log_start: i64,
    pub last_stable: i64,
    pub high_watermark: i64,
    pub topic_id: String,
    pub is_outdated: bool,
}

impl Facts {
    pub fn learn(&mut self, step: Step, answer: Answer) {
        match (step, answer) {
            (Step::Confirm, Answer::Committed(offset)) => {
                self.is_outdated = offset != self.committed
            }
            (_, Answer::Committed(offset)) => self.committed = offset,
            (_, Answer::TopicId(id)) => self.topic_id = id,
            (Step::LastStable, Answer::Offsets(_, end)) => self.last_stable = end,
            (_, Answer::Offsets(start, end)) => {
                (self.log_start, self.high_watermark) = (start, end)
            }
        }
    }
}
