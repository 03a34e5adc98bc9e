//! The questions that each pattern answers in its own file.

pub mod dead_letter;
pub mod held_keys;
pub mod ordered_redirect;
pub mod retry_topic;
pub mod stop_on_error;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// One of the four ways to deal with an event that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// See [`stop_on_error`].
    StopOnError,
    /// See [`dead_letter`].
    DeadLetter,
    /// See [`retry_topic`].
    RetryTopic,
    /// See [`ordered_redirect`].
    OrderedRedirect,
}

/// All that makes one pattern differ from another.
#[derive(Debug)]
pub struct Rules {
    /// The name that users choose it by.
    pub name: &'static str,
    /// Which events the main app handles one after another.
    pub order: Order,
    /// Whether it writes dead letters.
    pub dead_letters: bool,
    /// Whether it parks events in Retry.
    pub parks: bool,
    /// Whether a parked event keeps the later events of its key waiting.
    pub holds_keys: bool,
    /// The limit on calls per event when the user sets none. `None` is unlimited.
    pub max_attempts: Option<u32>,
    /// What becomes of an event after a setback.
    pub decide: fn(Setback, Attempts) -> Decision,
}

/// Which events are handled one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// All of a partition's.
    Partition,
    /// Those with the same key.
    Key,
}

/// An outcome that a pattern has to decide on. Under every pattern `ok` goes to Target and
/// `unavailable` waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// Not yet.
    Retry,
    /// Never.
    Reject,
    /// An error with no verdict.
    Failed,
}

/// Whether the event may be called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempts {
    /// It may.
    Left,
    /// It has had `--max-attempts` calls.
    RunOut,
}

/// What becomes of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Stop the process in front of it.
    Halt,
    /// Park it in Retry, or leave it parked.
    Park,
    /// Give up on it.
    DeadLetter,
    /// Give up on it if the [budget](crate::dispatch::budget) allows, and otherwise call it again later.
    DeadLetterWithinBudget,
}

impl Pattern {
    /// From the simplest to the one that gives up least.
    pub const ALL: [Self; 4] = [Self::StopOnError, Self::DeadLetter, Self::RetryTopic, Self::OrderedRedirect];

    /// This pattern's answers.
    pub fn rules(self) -> &'static Rules {
        match self {
            Self::StopOnError => &stop_on_error::RULES,
            Self::DeadLetter => &dead_letter::RULES,
            Self::RetryTopic => &retry_topic::RULES,
            Self::OrderedRedirect => &ordered_redirect::RULES,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rules().name)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        (Self::ALL.into_iter())
            .find(|pattern| pattern.rules().name.eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("choose one of {}", Self::ALL.map(|p| p.rules().name).join(", ")))
    }
}
