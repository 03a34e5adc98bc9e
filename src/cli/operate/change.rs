//! What the commands that change something have in common: a choice, a dry run and a question.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use siding_patterns::store::request::Action;

use super::{Format, Subject};
use crate::cli::output::{count, print};
use crate::config::FLAG_ONLY;
use crate::error::{Result, failed, refused};
use crate::operate::{Choice, Mended, who};

#[derive(Args)]
pub struct Changing {
    #[command(flatten)]
    pub choice: Choice,

    /// Every event
    #[arg(long, help_heading = FLAG_ONLY)]
    all: bool,

    /// Count the events, and change nothing
    #[arg(long, help_heading = FLAG_ONLY)]
    dry_run: bool,

    /// Do not ask first
    #[arg(short, long, help_heading = FLAG_ONLY)]
    yes: bool,

    #[command(flatten)]
    format: Format,
}

/// The content of `--value-file`.
pub fn read_value(path: Option<PathBuf>) -> Result<Mended> {
    let read = |path: PathBuf| {
        std::fs::read(&path).map_err(|error| refused!("cannot read {}: {error}", path.display()))
    };
    Ok(path.map(read).transpose()?.map(Into::into))
}

impl Changing {
    pub fn execute(&self, action: Action, subject: &Subject, mended: Mended) -> Result<()> {
        self.check()?;
        let operator = subject.connect()?;
        let change = operator.plan(action, self.choice.clone(), mended)?;
        self.conclude(action, change.count, || change.make(&operator, &who()))
    }

    pub fn check(&self) -> Result<()> {
        match (self.all, self.choice.is_empty()) {
            (false, true) => Err(refused!(
                "choose events with --key, --code, --id, --since or --until, or say --all"
            )),
            (true, false) => Err(refused!(
                "--all can't be combined with a choice; leave one of them out"
            )),
            _ => Ok(()),
        }
    }

    /// Asks about `planned` events, makes the change, and says what it did.
    pub fn conclude(
        &self,
        action: Action,
        planned: usize,
        make: impl FnOnce() -> Result<usize>,
    ) -> Result<()> {
        let (noun, effect) = match action {
            Action::Retry => ("parked event", "made due now"),
            Action::Skip => ("parked event", "skipped to the dead-letter topic"),
            Action::Replay => ("dead letter", "replayed, and closed"),
            Action::Archive => ("dead letter", "archived, with no replay"),
            Action::Pause | Action::Resume => return Err(refused!("that is about no events")),
        };
        if !self.dry_run && !self.yes && planned > 0 && std::io::stdin().is_terminal() {
            eprint!("{} will be {effect}. Go on? [y/N] ", count(planned, noun));
            let answer = std::io::stdin()
                .lines()
                .next()
                .and_then(|line| line.ok())
                .unwrap_or_default();
            if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
                return Err(failed!("nothing was changed"));
            }
        }
        let done = if self.dry_run { planned } else { make()? };
        let line = match (self.format.json, done) {
            (true, _) => serde_json::json!({ "count": done, "dry_run": self.dry_run }).to_string(),
            (_, 0) if noun == "parked event" => "No key's first parked event matches.".into(),
            (_, 0) => "No open dead letter matches.".into(),
            _ if self.dry_run => format!("{} would be {effect}.", count(done, noun)),
            _ => format!("{} {effect}.", count(done, noun)),
        };
        print(line).map(drop)
    }
}
