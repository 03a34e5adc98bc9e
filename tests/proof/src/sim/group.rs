//! A consumer group under the cooperative protocol.

use std::collections::{BTreeMap, BTreeSet};

use siding_patterns::Millis;
use siding_patterns::engine::Fence;

const SESSION: Millis = 10_000;

pub type MemberId = usize;

struct Member {
    heard_at: Millis,
    /// What it said it owns, once it has joined the rebalance under way.
    joined: Option<BTreeSet<i32>>,
    /// Its assignment, until it fetches that.
    assignment: Option<BTreeSet<i32>>,
}

/// What a member learns from the coordinator.
pub enum Heard {
    Nothing,
    Unknown,
    Rejoin,
    Assignment(Fence, BTreeSet<i32>),
}

#[derive(Default)]
pub struct Group {
    pub partitions: i32,
    generation: i32,
    members: BTreeMap<MemberId, Member>,
    ids: usize,
    rebalancing: bool,
    /// The last owner of each partition. Another member's claim to it is stale.
    owners: BTreeMap<i32, MemberId>,
    /// Each with its metadata.
    pub offsets: BTreeMap<i32, (i64, String)>,
}

impl Group {
    pub fn of(partitions: i32) -> Self {
        Self {
            partitions,
            ..Self::default()
        }
    }

    pub fn enter(&mut self, now: Millis) -> MemberId {
        self.ids += 1;
        self.members.insert(
            self.ids,
            Member {
                heard_at: now,
                joined: None,
                assignment: None,
            },
        );
        self.rebalancing = true;
        self.ids
    }

    /// A static member comes back under a new id, and gets its partitions with no rebalance.
    pub fn replace(&mut self, old: MemberId, now: Millis) -> MemberId {
        if self.rebalancing || self.members.remove(&old).is_none() {
            self.leave(old);
            return self.enter(now);
        }
        self.ids += 1;
        self.owners
            .values_mut()
            .filter(|owner| **owner == old)
            .for_each(|owner| *owner = self.ids);
        let assignment = self
            .owners
            .iter()
            .filter(|(_, owner)| **owner == self.ids)
            .map(|(partition, _)| *partition)
            .collect();
        self.members.insert(
            self.ids,
            Member {
                heard_at: now,
                joined: None,
                assignment: Some(assignment),
            },
        );
        self.ids
    }

    pub fn leave(&mut self, id: MemberId) {
        self.rebalancing |= self.members.remove(&id).is_some();
    }

    pub fn rebalance(&mut self) {
        self.rebalancing = true;
    }

    pub fn heartbeat(&mut self, id: MemberId, now: Millis) -> Heard {
        let fence = self.fence(id);
        let Some(member) = self.members.get_mut(&id) else {
            return Heard::Unknown;
        };
        member.heard_at = now;
        match member.assignment.take() {
            Some(assignment) => Heard::Assignment(fence, assignment),
            None if self.rebalancing && member.joined.is_none() => Heard::Rejoin,
            None => Heard::Nothing,
        }
    }

    pub fn join(&mut self, id: MemberId, owned: BTreeSet<i32>) {
        if let Some(member) = self.members.get_mut(&id) {
            (member.joined, self.rebalancing) = (Some(owned), true);
        }
    }

    /// Drops silent members, and begins a generation once all others have joined.
    pub fn tick(&mut self, now: Millis, random: &mut fastrand::Rng) {
        let before = self.members.len();
        self.members
            .retain(|_, member| now - member.heard_at < SESSION);
        self.rebalancing |= self.members.len() < before;
        if !self.rebalancing
            || self.members.is_empty()
            || self.members.values().any(|member| member.joined.is_none())
        {
            return;
        }
        (self.generation, self.rebalancing) = (self.generation + 1, false);
        let claims: BTreeMap<_, _> = self
            .members
            .iter_mut()
            .map(|(id, member)| (*id, member.joined.take().unwrap()))
            .collect();
        self.members
            .values_mut()
            .for_each(|member| member.assignment = Some(BTreeSet::new()));
        for partition in 0..self.partitions {
            let owner = self.owners.get(&partition).filter(|owner| {
                claims
                    .get(owner)
                    .is_some_and(|owned| owned.contains(&partition))
            });
            // A partition moves in two rebalances: in the first it is only taken away.
            let next = match owner {
                Some(_) if claims.len() > 1 && random.u8(..4) == 0 => None,
                Some(owner) => Some(*owner),
                None => random.choice(claims.keys()).copied(),
            };
            if let Some(next) = next {
                self.owners.insert(partition, next);
                self.members
                    .get_mut(&next)
                    .unwrap()
                    .assignment
                    .as_mut()
                    .unwrap()
                    .insert(partition);
            }
        }
    }

    fn fence(&self, id: MemberId) -> Fence {
        Fence {
            generation: self.generation,
            member: id.to_string().into(),
        }
    }

    /// As in Kafka, ownership is not looked at, and a negative generation passes.
    pub fn accepts(&self, fence: &Fence) -> bool {
        fence.generation < 0
            || (fence.generation == self.generation
                && fence
                    .member
                    .parse()
                    .is_ok_and(|id| self.members.contains_key(&id)))
    }
}
