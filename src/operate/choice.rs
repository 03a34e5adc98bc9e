//! Which events a command is about.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use siding_patterns::{Millis, millis};

use crate::clock;
use crate::config::FLAG_ONLY;

/// An event is chosen if it meets every kind of condition that is given.
#[derive(Clone, Debug, Default, clap::Args, serde::Deserialize)]
#[command(next_help_heading = FLAG_ONLY)]
#[serde(default)]
pub struct Choice {
    /// Events with this key, or parked with this value of --order-by; may be repeated
    #[arg(long, allow_hyphen_values = true)]
    key: Vec<String>,

    /// The same, for a key that is not UTF-8
    #[arg(long, value_name = "BASE64", value_parser = base64)]
    key_base64: Vec<String>,

    /// Events that failed with this code; may be repeated
    #[arg(long)]
    code: Vec<String>,

    /// The event with this id, as `list --json` shows it; may be repeated
    #[arg(long)]
    pub id: Vec<String>,

    /// Events that were parked or given up on from this time on: 2026-12-31T08:00Z, a date in UTC,
    /// or a span such as 2h, which counts back from now
    #[arg(long, value_name = "TIME")]
    #[serde(skip)]
    since: Option<Time>,

    /// The same, before this time
    #[arg(long, value_name = "TIME")]
    #[serde(skip)]
    until: Option<Time>,
}

impl Choice {
    pub fn of_id(id: impl ToString) -> Self {
        Self {
            id: vec![id.to_string()],
            ..Self::default()
        }
    }

    pub fn of(key: Option<String>, code: Option<String>) -> Self {
        Self {
            key: Vec::from_iter(key),
            code: Vec::from_iter(code),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.flags().is_empty()
    }

    pub fn takes(&self, id: &dyn fmt::Display, keys: &[Bytes], codes: &[&str], at: Millis) -> bool {
        let is_chosen = |key: &[u8]| {
            self.key.iter().any(|chosen| chosen.as_bytes() == key)
                || (!self.key_base64.is_empty() && self.key_base64.contains(&STANDARD.encode(key)))
        };
        ((self.key.is_empty() && self.key_base64.is_empty())
            || keys.iter().any(|key| is_chosen(key)))
            && (self.code.is_empty()
                || self
                    .code
                    .iter()
                    .any(|chosen| codes.contains(&chosen.as_str())))
            && (self.id.is_empty() || self.id.contains(&id.to_string()))
            && self.since.as_ref().is_none_or(|since| at >= since.at)
            && self.until.as_ref().is_none_or(|until| at < until.at)
    }

    /// The choice as it would be typed.
    pub fn flags(&self) -> String {
        let lists = [
            ("key", &self.key),
            ("key-base64", &self.key_base64),
            ("code", &self.code),
            ("id", &self.id),
        ];
        let times = [("since", &self.since), ("until", &self.until)];
        (lists
            .into_iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value))))
        .chain(
            times
                .into_iter()
                .filter_map(|(name, time)| Some((name, &time.as_ref()?.text))),
        )
        .map(|(name, value)| format!("--{name} {}", shlex::try_quote(value).unwrap_or_default()))
        .collect::<Vec<_>>()
        .join(" ")
    }
}

fn base64(text: &str) -> Result<String, base64::DecodeError> {
    STANDARD.decode(text).map(|_| text.to_owned())
}

#[derive(Clone, Debug)]
struct Time {
    text: String,
    at: Millis,
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let exact = text
            .parse::<Timestamp>()
            .or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?));
        let at = exact
            .map(Timestamp::as_millisecond)
            .ok()
            .or_else(|| Some(clock::wall() - millis(humantime::parse_duration(text).ok()?)));
        Ok(Self {
            text: text.to_owned(),
            at: at.ok_or("write it like 2026-12-31T08:00Z, 2026-12-31 or 2h")?,
        })
    }
}

/// A dead letter's partition and offset on its own topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LetterId(pub i32, pub i64);

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

impl FromStr for LetterId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once(':').and_then(|(partition, offset)| {
            Some(Self(partition.parse().ok()?, offset.parse().ok()?))
        });
        parts.ok_or("a dead letter's id is PARTITION:OFFSET, as `dead-letters list` shows it")
    }
}
