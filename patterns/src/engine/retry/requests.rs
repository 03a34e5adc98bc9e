//! Carries out operators' requests to retry or skip a parked event.

use std::sync::Arc;

use tracing::info;

use super::{RetryLane, Stage};
use crate::Millis;
use crate::engine::context::Context;
use crate::engine::settings::Load;
use crate::engine::transaction::Destination;
use crate::event::{Event, Idempotency, Origin};
use crate::outcome::End;
use crate::pattern::Decision;
use crate::record::Record;
use crate::store::marker::{self, Marker};
use crate::store::request::{self, Action, Ticket};

/// Requests that had to wait are looked at again this often.
const REVIEW_EVERY: Millis = 200;
/// A request can be read before its event is. If the event has not come to the head of its queue
/// after this long, it had finished.
const DROP_AFTER: Millis = 30_000;

pub(super) struct Request {
    pub marker: Marker,
    pub first_missed: Option<Millis>,
}

impl RetryLane {
    pub(super) fn review_requests(&mut self, room: Load, cx: &mut Context) {
        if self.requests.is_empty()
            || self.stage != Stage::Running
            || cx.now < self.reviewed_at + REVIEW_EVERY
        {
            return;
        }
        self.reviewed_at = cx.now;
        let mut requests = std::mem::take(&mut self.requests);
        requests.retain(|ticket, request| {
            let done = !self.finished.load().reaches(room) && self.carry_out(*ticket, request, cx);
            if done {
                self.finished.write(
                    Destination::Redirected,
                    self.partition.index,
                    ticket.tombstone(),
                );
            }
            !done
        });
        self.requests = requests;
    }

    /// Returns whether the request can be closed.
    fn carry_out(
        &mut self,
        Ticket { action, id }: Ticket,
        request: &mut Request,
        cx: &mut Context,
    ) -> bool {
        let marker = &request.marker;
        if self.reconciliation.unmet.contains(id) {
            if action == Action::Skip {
                self.skip_lost(id, marker, cx);
            }
            return true;
        }
        let queue = cx.keys.queue(id, marker);
        let head = self
            .schedule
            .head(queue)
            .and_then(|entry| Some((entry, self.load(queue, entry, cx)?)));
        let Some((entry, head)) = head.filter(|(_, head)| head.parking.id == id) else {
            let has_expired = cx.now - *request.first_missed.get_or_insert(cx.now) >= DROP_AFTER;
            if has_expired {
                info!(
                    "the request to {} {id} is dropped: that is no key's first parked event any more",
                    action.name()
                );
            }
            return has_expired;
        };
        if self.called.contains_key(&(entry.offset as u64)) || !self.schedule.take(queue) {
            // It is in a call or behind a lost event, so a retry has nothing to add.
            return action == Action::Retry;
        }
        if action == Action::Skip {
            self.end(head, Decision::DeadLetter(request::skipped(marker)), cx);
        } else {
            if entry.due > cx.now {
                let due_now = Marker {
                    attempts: entry.attempts,
                    due: cx.to_wall(cx.now),
                    ..marker.clone()
                };
                self.finished.write(
                    Destination::Redirected,
                    self.partition.index,
                    due_now.record(id),
                );
            }
            self.schedule
                .postpone(queue, entry.attempts, entry.due.min(cx.now));
        }
        true
    }

    fn skip_lost(&mut self, id: uuid::Uuid, marker: &Marker, cx: &Context) {
        let Marker {
            topic,
            partition,
            offset,
            key,
            attempts,
            ..
        } = marker.clone();
        let origin = Arc::new(Origin {
            topic: topic.into(),
            partition,
            idempotency: Idempotency::Whole(String::new()),
        });
        let event = Event {
            origin,
            offset,
            timestamp: -1,
            attempt: attempts,
            record: Record {
                key,
                ..Record::default()
            },
        };
        self.allow_split();
        self.finished.end(&event, End::DeadLetter);
        self.finished.write(
            Destination::DeadLetter,
            partition,
            cx.seal(event, request::skipped_lost(marker), None),
        );
        self.finished.write(
            Destination::Redirected,
            self.partition.index,
            marker::tombstone(id),
        );
        self.forget(id);
    }
}
