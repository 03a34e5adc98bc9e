//! `siding parked`.

use clap::{Args, Subcommand};
use siding_patterns::store::request::Action;

use super::change::Changing;
use super::{Format, Subject};
use crate::cli::output::{Listing, nullable, shown, when};
use crate::error::Result;
use crate::operate::{Choice, ParkedEvent, json};

#[derive(Subcommand)]
pub enum Command {
    /// List parked events, each key's in order and the oldest key first
    List(List),
    /// Make the chosen keys' first events due now
    Retry(Change),
    /// Make the chosen keys' first events dead letters, so that the keys go on
    Skip(Change),
}

#[derive(Args)]
pub struct List {
    /// Only each key's first event, which is the one that holds it
    #[arg(long)]
    first: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    subject: Subject,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::List(list) => list.execute(),
            Self::Retry(Change { changing, subject }) => {
                changing.execute(Action::Retry, &subject, None)
            }
            Self::Skip(Change { changing, subject }) => {
                changing.execute(Action::Skip, &subject, None)
            }
        }
    }
}

impl List {
    fn execute(self) -> Result<()> {
        let parked = self.subject.connect()?.parked()?;
        let mut listing = Listing::new(
            self.format.json,
            &[
                "key",
                "event",
                "parked",
                "attempts",
                "next call",
                "code",
                "reason",
            ],
        );
        let most = if self.first { 1 } else { usize::MAX };
        for (queue, index) in parked
            .queues()
            .iter()
            .flat_map(|queue| queue.clone().take(most).map(move |index| (queue, index)))
        {
            let event = parked.event(index)?;
            if self.choice.takes_parked(&event)
                && listing
                    .add(
                        || json::parked(&event),
                        || row(&event, index == queue.start),
                    )?
                    .is_break()
            {
                break;
            }
        }
        listing.end(if self.choice.is_empty() {
            "Nothing is parked."
        } else {
            "No parked event matches."
        })
    }
}

fn row(ParkedEvent { marker, lost, .. }: &ParkedEvent, is_first: bool) -> Vec<String> {
    let next = match (lost, is_first) {
        (true, _) => "never: LOST".into(),
        (_, false) => "in its turn".into(),
        _ if marker.due <= crate::clock::wall() => "due now".into(),
        _ => when(marker.due),
    };
    let event = shown(
        format!("{}:{}:{}", marker.topic, marker.partition, marker.offset),
        80,
    );
    vec![
        nullable(&marker.key, 40),
        event,
        when(marker.since),
        marker.attempts.to_string(),
        next,
        shown(&marker.code, 40),
        shown(&marker.reason, 80),
    ]
}
