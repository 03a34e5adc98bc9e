//! The pipeline at a glance, and what needs attention.

use serde::Serialize;
use siding_patterns::Millis;
use siding_patterns::store::manifest::Manifest;
use siding_patterns::store::pause::Pause;

use super::progress::Lag;
use super::{Cause, Choice, Operator, Parked};
use crate::clock;
use crate::error::{Result, failed};
use crate::kafka::admin::topic_admin::Admin;
use crate::kafka::admin::topics::{Durability, Topic};

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// siding's members of the main app's group and of the retry app's, unless the broker won't say.
    pub main_instances: Option<usize>,
    pub retry_instances: Option<usize>,
    /// The other members of those groups.
    pub strangers: Vec<String>,
    #[serde(flatten)]
    pub lag: Lag,
    pub parked: usize,
    pub held_keys: usize,
    /// Those of them that have a backlog, and no failing event.
    pub busy_keys: usize,
    /// Keys whose first event has no due time.
    pub waiting_for_operator: usize,
    pub lost: usize,
    pub paused: bool,
    /// Who paused the calls, when, and until when.
    pub pause: Option<Pause>,
    /// When the oldest failing event was parked.
    pub oldest_parked: Option<Millis>,
    /// The code of that event.
    pub oldest_code: Option<String>,
    /// The open ones.
    pub dead_letters: usize,
    /// When retention may delete the oldest of them.
    pub dead_letters_expire: Option<Millis>,
    /// Operators' requests that no instance has carried out yet.
    pub requests: usize,
    /// How each of siding's own topics that is less durable than Source falls short.
    pub weak_topics: Vec<String>,
}

impl Operator {
    /// Reads each of the pipeline's own topics once, and returns what else that has found.
    pub fn status(&self) -> Result<(Status, Parked, Vec<Cause>)> {
        let (markers, audit_log) = self.markers()?;
        let (parked, causes) = std::thread::scope(|threads| {
            let causes =
                threads.spawn(|| Cause::all(&self.letters(&audit_log)?, &Choice::default()));
            (
                self.find_lost(markers),
                causes
                    .join()
                    .unwrap_or_else(|_| Err(failed!("a thread panicked"))),
            )
        });
        let (parked, causes) = (parked?, causes?);
        let manifest = self.layout.manifest.clone();
        let oldest = parked.oldest_failing()?.map(|event| event.marker);
        let pause = audit_log
            .pause
            .clone()
            .filter(|pause| pause.ends() > clock::wall());

        let mut strangers = Vec::new();
        let main_instances = self.instances(&manifest.group, &mut strangers);
        let retry_instances = manifest
            .retry_topic
            .as_ref()
            .and_then(|_| self.instances(&manifest.retry_group(), &mut strangers));

        let admin = Admin::new(&self.cluster)?;
        let describe = |topic: &str| admin.describe(&self.lookup, topic).ok()?;
        let retention = || {
            describe(manifest.dead_letter_topic.as_ref()?)?
                .number("retention.ms")
                .filter(|time| *time >= 0)
        };
        let first_letter = causes.iter().map(|cause| cause.first).min();

        let status = Status {
            main_instances,
            retry_instances,
            strangers,
            lag: self.lag()?,
            parked: parked.len(),
            held_keys: parked.held_keys(),
            busy_keys: parked.busy_keys(),
            waiting_for_operator: parked.waiting_for_operator(),
            lost: parked.lost(),
            paused: pause.is_some(),
            pause,
            oldest_parked: oldest.as_ref().map(|marker| marker.since),
            oldest_code: oldest.map(|marker| marker.code),
            dead_letters: causes.iter().map(|cause| cause.count).sum(),
            dead_letters_expire: first_letter.and_then(|first| first.checked_add(retention()?)),
            requests: audit_log.waiting.len(),
            weak_topics: self.weak_topics(describe),
            manifest,
        };
        Ok((status, parked, causes))
    }

    /// Counts siding's members of a group, and adds the others to `strangers`.
    fn instances(&self, group: &str, strangers: &mut Vec<String>) -> Option<usize> {
        let members = self.lookup.members(group).ok()?;
        strangers.extend(
            members
                .iter()
                .filter(|member| !member.is_siding())
                .map(|member| member.name()),
        );
        Some(members.iter().filter(|member| member.is_siding()).count())
    }

    fn weak_topics(&self, describe: impl Fn(&str) -> Option<Topic>) -> Vec<String> {
        let sources: Vec<_> = self
            .layout
            .manifest
            .sources
            .keys()
            .filter_map(|name| describe(name))
            .collect();
        let Some(wanted) = Durability::of_all(&sources) else {
            return Vec::new();
        };
        let own = self.layout.topics().filter(|(role, _)| role.is_own());
        own.filter_map(|(_, name)| wanted.shortfall(name, &describe(name)?))
            .collect()
    }
}
