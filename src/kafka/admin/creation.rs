//! Creates siding's own topics, with as much of their settings as the cluster's policy allows. Every
//! call here blocks.

use rdkafka::error::RDKafkaErrorCode as Code;
use tracing::{info, warn};

use super::topic_admin::{Admin, TIMEOUT};
use super::topics::{Durability, LARGE_RECORDS, MIN_IN_SYNC, Purpose, Topic};
use crate::error::{Error, Result, refused};
use crate::kafka::client::lookup::Lookup;
use crate::kafka::client::native::{ClientError, NewTopic};

/// How one of siding's own topics is laid out.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub partitions: i32,
    /// Without it, the broker's defaults apply.
    pub durability: Option<Durability>,
    /// Any topic of the cluster. A setting that can't be chosen will be as it is there.
    pub model: Option<&'a Topic>,
}

/// A topic that the cluster has agreed to create.
pub struct Agreed<'a> {
    topic: NewTopic<'a>,
    /// What was given up for that, and why.
    pub concessions: Vec<String>,
}

impl Admin {
    /// Finds out how the cluster would create a topic. This creates nothing.
    pub fn negotiate<'a>(
        &self,
        lookup: &Lookup,
        name: &'a str,
        purpose: Purpose,
        shape: Shape<'_>,
    ) -> Result<Agreed<'a>> {
        let mut wishes: Vec<_> = purpose
            .settings()
            .into_iter()
            .map(|(name, value)| (name, value.to_owned()))
            .collect();
        wishes.extend(
            shape
                .durability
                .map(|durability| (MIN_IN_SYNC, durability.min_in_sync.to_string())),
        );
        let replicas = shape
            .durability
            .map_or(-1, |durability| durability.replicas as i32);
        let mut topic = NewTopic {
            name,
            partitions: shape.partitions,
            replicas,
            settings: wishes.clone(),
        };
        let objection = |topic: &NewTopic<'_>| match self.ask(lookup, topic, true)? {
            Some(error)
                if matches!(
                    error.code,
                    Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest
                ) =>
            {
                Ok(Some(error))
            }
            Some(error) if error.code != Code::TopicAlreadyExists => {
                Err(refusal(name, &error, BEFOREHAND))
            }
            _ => Ok(None),
        };
        let Some(first) = objection(&topic)? else {
            return Ok(Agreed {
                topic,
                concessions: Vec::new(),
            });
        };

        // The broker's words are for people, so each setting is tried in turn. A policy may insist on
        // min.insync.replicas as well as forbid it.
        topic
            .settings
            .retain(|(name, _)| ["cleanup.policy", MIN_IN_SYNC].contains(name));
        if objection(&topic)?.is_some() {
            topic.settings.retain(|(name, _)| *name != MIN_IN_SYNC);
        }
        if objection(&topic)?.is_some() {
            return Err(refusal(name, &first, BEFOREHAND));
        }
        wishes.retain(|wish| !topic.settings.contains(wish));

        let mut concessions = Vec::new();
        for (setting, value) in wishes {
            let with = |value: &dyn ToString| {
                let mut trial = topic.clone();
                trial.settings.push((setting, value.to_string()));
                trial
            };
            let Some(words) = objection(&with(&value))? else {
                topic = with(&value);
                continue;
            };
            if setting == LARGE_RECORDS.0
                && let Some(size) = largest(value.parse().unwrap_or(0), |size| {
                    Ok(objection(&with(&size))?.is_none())
                })?
            {
                topic = with(&size);
                concessions.push(format!(
                    "topic {name} gets {setting}={size}, the most that the cluster allows"
                ));
            } else if purpose.would_lack(setting, shape.model) {
                return Err(refusal(name, &words, &purpose.why_needed(setting, &value)));
            } else {
                concessions.push(format!(
                    "topic {name} does without {setting}={value}, of which the broker says: {words}"
                ));
            }
        }
        Ok(Agreed { topic, concessions })
    }

    /// Creates the topic, or finds that another instance just has.
    pub fn create(
        &self,
        lookup: &Lookup,
        Agreed { topic, concessions }: Agreed<'_>,
    ) -> Result<Topic> {
        let name = topic.name;
        match self.ask(lookup, &topic, false)? {
            None => {
                info!("created topic {name} with {} partitions", topic.partitions);
                concessions
                    .iter()
                    .for_each(|concession| warn!("{concession}"));
            }
            Some(error) if error.code == Code::TopicAlreadyExists => {}
            Some(error) => return Err(refusal(name, &error, BEFOREHAND)),
        }
        loop {
            let exists = |lookup: &Lookup| {
                lookup
                    .partitions(name)?
                    .ok_or(Code::UnknownTopicOrPartition)
            };
            lookup.insist(&format!("Describe topic {name}"), exists)?;
            // The next broker that is asked may not have heard of it yet.
            if let Some(topic) = self.describe(lookup, name)? {
                return Ok(topic);
            }
        }
    }

    /// The broker's refusal, if it refuses.
    fn ask(
        &self,
        lookup: &Lookup,
        topic: &NewTopic<'_>,
        is_rehearsal: bool,
    ) -> Result<Option<ClientError>> {
        let verdict = lookup.insist(&format!("Create topic {}", topic.name), |_| {
            topic.create(self.client().inner(), is_rehearsal, TIMEOUT)
        })?;
        Ok(verdict.err())
    }
}

const BEFOREHAND: &str = "have it made beforehand, as `siding plan` prints";

fn refusal(name: &str, error: &ClientError, cure: &str) -> Error {
    let words = error
        .text
        .trim_end_matches('.')
        .replace(char::is_control, " ");
    refused!(
        "cannot Create topic {name}: {}, and the broker says: {words}; {cure}",
        error.code
    )
}

/// The largest size below `refused` that is allowed, unless no size worth having is.
fn largest(mut refused: u64, is_allowed: impl Fn(u64) -> Result<bool>) -> Result<Option<u64>> {
    let mut allowed = 1_000_000;
    if !is_allowed(allowed)? {
        return Ok(None);
    }
    while allowed + 1 < refused {
        let middle = allowed.midpoint(refused);
        if is_allowed(middle)? {
            allowed = middle;
        } else {
            refused = middle;
        }
    }
    Ok(Some(allowed))
}
