//! What the main app commits: every event that has ended, not only the oldest ones.
//!
//! The offset is that of the oldest unfinished event, and its metadata lists what is finished beyond
//! it. Events are taken in Source order, so where not all fit, a key's results still keep theirs.

use std::ops::Range;

use super::{Ending, Entry, MainLane};
use crate::Millis;
use crate::engine::context::Context;
use crate::engine::lane::{Commits, Room, Taken};
use crate::engine::settings::Load;
use crate::engine::transaction::{Destination, Work};
use crate::event::Event;
use crate::outcome::End;
use crate::store::marker::Marker;
use crate::store::offset_metadata::Position;
use crate::store::request::{Action, Ticket};

/// Finding what fits a full list takes a while, so it is not tried again sooner than this.
const FULL_LIST_PAUSE: Millis = 20;

impl Commits for MainLane {
    fn finished(&self) -> Load {
        if self.new_claim.is_some() {
            return Load::one(0);
        }
        self.ended - self.held_back
    }

    fn offset(&self) -> Option<i64> {
        if self.held_back_until.is_some() {
            return None;
        }
        let first = self.window.iter().find(|(_, entry)| !entry.is_replay);
        Some(first.map_or(self.position, |(_, entry)| entry.event.offset))
    }

    fn take_work(&mut self, room: Room, cx: &Context) -> Taken {
        let mut slots = self.ended_slots(room.work);
        let (mut position, mut list) = self.position_after(&slots);
        let is_list_full = list.len() > room.list;
        if is_list_full {
            slots.truncate(self.most_that_fit(&slots, room.list));
            (position, list) = self.position_after(&slots);
        }

        let mut work = Work::with_capacity(slots.len());
        let redirected = cx.settings.manifest.partition_for(self.partition.index);
        if let Some(claim) = self.new_claim.take() {
            work.write(Destination::Redirected, redirected, claim.record());
        }
        for slot in slots {
            let Some(Entry {
                event,
                is_replay,
                ending: Some(ending),
            }) = self.window.remove(slot)
            else {
                continue;
            };
            self.ended -= Load::one(ending.weight);
            write(&mut work, event, ending, cx);
            if is_replay && let Some((id, load)) = self.replaying.remove(&slot) {
                self.replaying_load -= load;
                work.write(
                    Destination::Redirected,
                    redirected,
                    Ticket {
                        action: Action::Replay,
                        id,
                    }
                    .tombstone(),
                );
            }
        }

        self.committed_end = position.end();
        self.is_list_filling = is_list_full || list.len() > room.list / 2;
        // Only an unfinished event can hold others back, and its end brings the next try.
        let is_held_back = is_list_full
            && self
                .window
                .iter()
                .next()
                .is_some_and(|(_, first)| first.ending.is_none());
        self.held_back = if is_held_back {
            self.ended
        } else {
            Load::default()
        };
        self.held_back_until = is_held_back.then_some(cx.now + FULL_LIST_PAUSE);
        Taken {
            work,
            position,
            list,
        }
    }

    fn committed(&mut self, _: i64) {
        self.is_claimed = true;
    }
}

impl MainLane {
    /// The oldest events that have ended, up to about this weight.
    fn ended_slots(&self, bytes: usize) -> Vec<u64> {
        let ended = self
            .window
            .iter()
            .filter_map(|(slot, entry)| Some((slot, entry.ending.as_ref()?.weight)));
        let mut slots = Vec::with_capacity(self.ended.events);
        let mut total = 0;
        for (slot, weight) in ended.take(self.ended.events) {
            slots.push(slot);
            total += weight;
            if total >= bytes {
                break;
            }
        }
        slots
    }

    /// How many of these slots can be taken with a list of at most this size. Those in front of the
    /// oldest unfinished event always can, since they only shorten the list.
    fn most_that_fit(&self, slots: &[u64], size: usize) -> usize {
        let in_front = self
            .window
            .iter()
            .take_while(|(_, entry)| entry.ending.is_some())
            .count();
        let mut fits = in_front.min(slots.len());
        let mut too_many = slots.len();
        while too_many - fits > 1 {
            let middle = fits.midpoint(too_many);
            if self.position_after(&slots[..middle]).1.len() <= size {
                fits = middle;
            } else {
                too_many = middle;
            }
        }
        fits
    }

    /// The position once these first ended slots are committed, and its list.
    fn position_after(&self, slots: &[u64]) -> (Position, String) {
        let last_taken = slots.last().copied();
        let mut end = self.committed_end;
        let mut unfinished: Vec<Range<i64>> = Vec::new();
        for (slot, entry) in self.window.iter().filter(|(_, entry)| !entry.is_replay) {
            let offset = entry.event.offset;
            if entry.ending.is_some() && Some(slot) <= last_taken {
                end = end.max(offset + 1);
                continue;
            }
            extend(&mut unfinished, offset..offset + 1);
            if Some(slot) > last_taken && offset >= end {
                break;
            }
        }

        if unfinished.last().is_none_or(|last| last.end <= end) {
            // What has not been read is unfinished too, but for what earlier owners have finished.
            let mut unread = self.position;
            for finished in &self.finished_before {
                extend(&mut unfinished, unread..finished.start);
                unread = finished.end;
            }
            extend(&mut unfinished, unread..i64::MAX);
        }

        // An offset with no event, such as a control record's, counts as finished. Those behind the
        // last finished event are left out, or the list could grow with no event taken.
        let gaps = unfinished
            .windows(2)
            .map(|pair| pair[0].end..pair[1].start.min(end));
        let position = Position {
            offset: unfinished[0].start,
            finished: gaps.filter(|gap| gap.start < end).collect(),
        };
        let list = if position.finished.is_empty() {
            String::new()
        } else {
            position.list(&self.topic_id)
        };
        (position, list)
    }
}

fn extend(ranges: &mut Vec<Range<i64>>, next: Range<i64>) {
    match ranges.last_mut() {
        Some(last) if last.end == next.start => last.end = next.end,
        _ => ranges.push(next),
    }
}

/// Turns an event that has ended into records.
fn write(work: &mut Work, event: Event, ending: Ending, cx: &Context) {
    match ending.failure.map(|boxed| *boxed) {
        None => work.deliver(&event, ending.outputs, cx),
        Some((failure, None)) => work.give_up(event, failure, cx),
        Some((failure, Some(parking))) => {
            let index = cx.settings.manifest.partition_for(event.partition());
            let marker = Marker::new(&event, &failure, cx.to_wall(cx.now), parking.due);
            work.end(&event, End::Parked);
            work.write(Destination::Redirected, index, marker.record(parking.id));
            work.write(
                Destination::Retry,
                index,
                cx.seal(event, failure, Some(parking)),
            );
        }
    }
}
