//! `siding parked`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use siding_patterns::NEVER;
use siding_patterns::store::request::Action;

use super::change::{Changing, read_value};
use super::{Format, Subject};
use crate::cli::output::{
    Listing, nullable, print, print_json, print_with_content, raw, shown, table, when,
};
use crate::clock;
use crate::config::FLAG_ONLY;
use crate::error::{Result, refused};
use crate::operate::json::Decoded::AsJson;
use crate::operate::{Choice, ParkedEvent};

#[derive(Subcommand)]
pub enum Command {
    /// List parked events, each key's in order and the oldest key first
    List(List),
    /// Show one parked event, whole
    Show(Show),
    /// Make the chosen keys' first events due now
    Retry(Retry),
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
pub struct Show {
    /// Its id, or its TOPIC:PARTITION:OFFSET, as `list` shows them
    #[arg(long, help_heading = FLAG_ONLY)]
    id: String,
    /// Print only the value, to be mended and given to `retry --value-file`
    #[arg(long, conflicts_with = "json", help_heading = FLAG_ONLY)]
    raw: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Args)]
pub struct Retry {
    /// Mend one event in its place, with this file as its value: bytes, or JSON where the pipeline
    /// decodes values
    #[arg(long, value_name = "FILE", help_heading = FLAG_ONLY)]
    value_file: Option<PathBuf>,
    #[command(flatten)]
    change: Change,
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
            Self::Show(show) => show.execute(),
            Self::Retry(Retry { value_file, change }) => {
                change
                    .changing
                    .execute(Action::Retry, &change.subject, read_value(value_file)?)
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
                        || AsJson.parked(&event, None),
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

impl Show {
    fn execute(self) -> Result<()> {
        let operator = self.subject.connect()?;
        let parked = operator.parked()?;
        let missing = || {
            refused!(
                "there is no parked event {:?}; `parked list` shows them",
                self.id
            )
        };
        let (queue, index) = parked.find(&self.id)?.ok_or_else(missing)?;
        let (event, record) = operator.whole(parked.event(index)?)?;
        if self.format.json {
            return print_json(&AsJson.parked(&event, record.as_ref())).map(drop);
        }
        let record = record.map(|record| event.view.apply(&record));
        if self.raw {
            return raw(&record
                .ok_or_else(|| refused!("its record is gone from Retry"))?
                .value
                .unwrap_or_default());
        }

        let marker = &event.marker;
        let mut fields = table(["id".into(), event.id.to_string()]);
        let rows = [
            ("event", place(&event)),
            ("parked", when(marker.since)),
            ("attempts", marker.attempts.to_string()),
            ("next call", next_call(&event, index == queue.start)),
            ("code", shown(&marker.code, 300)),
            ("reason", shown(&marker.reason, 2000)),
        ];
        let order = marker
            .ordered_by
            .as_ref()
            .map(|json| ("ordered by", shown(json, 1000)));
        fields.add_rows(
            rows.into_iter()
                .chain(order)
                .map(|(name, text)| [name.into(), text]),
        );
        match record {
            Some(record) => print_with_content(fields, &record),
            None => print(fields.trim_fmt()).map(drop),
        }
    }
}

fn place(ParkedEvent { marker, .. }: &ParkedEvent) -> String {
    shown(
        format!("{}:{}:{}", marker.topic, marker.partition, marker.offset),
        300,
    )
}

fn next_call(event: &ParkedEvent, is_first: bool) -> String {
    match event.marker.due {
        _ if event.lost => "never: LOST".into(),
        _ if !is_first => "in its turn".into(),
        NEVER => "waits for an operator".into(),
        due if due <= clock::wall() => "due now".into(),
        due => when(due),
    }
}

fn row(event: &ParkedEvent, is_first: bool) -> Vec<String> {
    let marker = &event.marker;
    let key = marker
        .ordered_by
        .clone()
        .map(Into::into)
        .or(event.view.key.clone())
        .or(marker.key.clone());
    vec![
        nullable(&key, 40),
        place(event),
        when(marker.since),
        marker.attempts.to_string(),
        next_call(event, is_first),
        shown(&marker.code, 40),
        shown(&marker.reason, 80),
    ]
}
