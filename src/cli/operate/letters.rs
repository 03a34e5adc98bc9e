//! `siding dead-letters`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;
use siding_patterns::store::letter::Letter;
use siding_patterns::store::request::Action;

use super::change::{Changing, read_value};
use super::{Format, Subject};
use crate::cli::output::{Listing, nullable, print_with_content, shown, table, when};
use crate::config::FLAG_ONLY;
use crate::error::{Result, refused};
use crate::kafka::client::cluster::Cluster;
use crate::kafka::client::lookup::{Isolation, Lookup};
use crate::operate::json::Decoded::AsJson;
use crate::operate::{Cause, Choice, DeadLetter, LetterSource, Letters, Mended};
use crate::rabbitmq::{Address, DeadLetterQueue};

#[derive(Subcommand)]
pub enum Command {
    /// List open dead letters
    List(Look),
    /// Count open dead letters by cause
    Groups(Look),
    /// Show one dead letter, whole
    Show(Show),
    /// Hand dead letters to this pipeline again, and close them
    Replay(Replay),
    /// Close dead letters without a replay
    Archive(Change),
}

/// Where the dead letters are.
#[derive(Args)]
pub struct Place {
    #[command(flatten)]
    subject: Subject,

    #[command(flatten)]
    address: Address,

    /// The work queue whose dead letters these are, in place of --group
    #[arg(long, help_heading = "RabbitMQ")]
    queue: Option<String>,
}

#[derive(Args)]
pub struct Reading {
    /// Read any dead-letter topic, in place of --group: siding's, Spring's, Connect's, Streams',
    /// SmallRye's or a share group's. It shows every record, closed or not
    #[arg(long, help_heading = FLAG_ONLY)]
    topic: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Look {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Show {
    /// Its id, as `list` shows it
    id: String,
    /// Print only the value's bytes, to be mended and given to `replay --value-file`
    #[arg(long, conflicts_with = "json", help_heading = FLAG_ONLY)]
    raw: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    changing: Changing,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
pub struct Replay {
    /// Replay one dead letter with this file as its value: bytes, or JSON where the pipeline decodes
    /// values. The original stays as it was
    #[arg(long, value_name = "FILE", help_heading = FLAG_ONLY)]
    value_file: Option<PathBuf>,
    #[command(flatten)]
    change: Change,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::List(Look { choice, reading }) => {
                reading.with(|letters| list(letters, &choice, reading.format))
            }
            Self::Groups(Look { choice, reading }) => {
                reading.with(|letters| groups(letters, &choice, reading.format))
            }
            Self::Show(Show { id, raw, reading }) => {
                reading.with(|letters| show(letters, &id, raw, reading.format))
            }
            Self::Archive(change) => change.execute(Action::Archive, None),
            Self::Replay(Replay { value_file, change }) => {
                change.execute(Action::Replay, read_value(value_file)?)
            }
        }
    }
}

impl Place {
    fn queue(&self) -> Result<Option<DeadLetterQueue>> {
        if self.queue.is_some() && self.subject.group.is_some() {
            return Err(refused!(
                "both a group and a queue are set; say which is meant with --group or --queue"
            ));
        }
        self.queue
            .as_deref()
            .map(|queue| DeadLetterQueue::connect(&self.address, queue))
            .transpose()
    }
}

impl Change {
    fn execute(self, action: Action, mended: Mended) -> Result<()> {
        self.changing.check()?;
        let Some(queue) = self.place.queue()? else {
            return self.changing.execute(action, &self.place.subject, mended);
        };
        let ids = queue.plan(&self.changing.choice, &mended)?;
        self.changing
            .conclude(action, ids.len(), || queue.change(action, &ids, &mended))
    }
}

impl Reading {
    fn with(&self, look: impl FnOnce(&dyn LetterSource) -> Result<()>) -> Result<()> {
        if let Some(topic) = &self.topic {
            let cluster = Cluster::new(&self.place.subject.connection)?;
            return look(&Letters::on(
                &cluster,
                &Lookup::connect(&cluster, Letters::NO_GROUP, Isolation::Uncommitted)?,
                topic,
            )?);
        }
        if let Some(queue) = self.place.queue()? {
            return look(&queue);
        }
        let operator = self.place.subject.connect()?;
        look(&operator.letters(&operator.audit_log()?)?)
    }
}

fn origin(letter: &Letter) -> String {
    let parts = [
        letter.topic.clone(),
        letter.partition.map(|partition| partition.to_string()),
        letter.offset.map(|offset| offset.to_string()),
    ];
    shown(
        parts.into_iter().flatten().collect::<Vec<_>>().join(":"),
        80,
    )
}

fn none(choice: &Choice) -> &'static str {
    if choice.is_empty() {
        "There are no open dead letters."
    } else {
        "No open dead letter matches."
    }
}

fn list(letters: &dyn LetterSource, choice: &Choice, format: Format) -> Result<()> {
    let mut listing = Listing::new(
        format.json,
        &["id", "key", "event", "when", "code", "reason"],
    );
    letters.read(choice, &mut |dead| {
        let DeadLetter {
            id,
            at,
            letter,
            view,
        } = &dead;
        let row = || {
            vec![
                shown(id, 40),
                nullable(&view.key.clone().or(letter.record.key.clone()), 40),
                origin(letter),
                when(*at),
                shown(&letter.code, 80),
                shown(&letter.reason, 80),
            ]
        };
        listing.add(|| AsJson.dead_letter(&dead), row)
    })?;
    listing.end(none(choice))
}

fn groups(letters: &dyn LetterSource, choice: &Choice, format: Format) -> Result<()> {
    let mut listing = Listing::new(
        format.json,
        &["code", "count", "first", "last", "last reason"],
    );
    for cause in Cause::all(letters, choice)? {
        let row = || {
            vec![
                shown(&cause.code, 80),
                cause.count.to_string(),
                when(cause.first),
                when(cause.last),
                shown(&cause.reason, 80),
            ]
        };
        if listing.add(|| json!(cause), row)?.is_break() {
            break;
        }
    }
    listing.end(none(choice))
}

fn show(letters: &dyn LetterSource, id: &str, raw: bool, format: Format) -> Result<()> {
    let (dead, is_closed) = letters.show(id)?;
    let (letter, record) = (&dead.letter, &dead.view.apply(&dead.letter.record));
    if raw {
        return crate::cli::output::raw(record.value.as_deref().unwrap_or_default());
    }
    if format.json {
        return crate::cli::output::print_json(&AsJson.whole(&dead, is_closed)).map(drop);
    }
    let mut fields = table([
        "id".into(),
        shown(&dead.id, 80) + if is_closed { " (closed)" } else { "" },
    ]);
    let attempts = letter
        .attempts
        .map_or("unknown".into(), |attempts| attempts.to_string());
    let facts = [
        ("event", origin(letter)),
        ("when", when(dead.at)),
        ("written by", letter.writer.into()),
        ("attempts", attempts),
    ];
    let texts = [
        ("code", shown(&letter.code, 300)),
        ("reason", shown(&letter.reason, 2000)),
    ];
    fields.add_rows(
        facts
            .into_iter()
            .chain(texts)
            .map(|(name, text)| [name.into(), text]),
    );
    print_with_content(fields, record)
}
