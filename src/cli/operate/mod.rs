//! The commands of an operator.

mod change;
pub mod letters;
pub mod parked;
pub mod pause;
pub mod status;

use clap::Args;

use super::output::{Listing, shown, when};
use crate::config::Connection;
use crate::error::{Result, refused};
use crate::operate::{Operator, json};

/// The pipeline that a command is about.
#[derive(Args)]
pub struct Subject {
    /// The pipeline's consumer group
    #[arg(long, help_heading = "Pipeline")]
    group: Option<String>,

    /// Its Redirected topic [default: GROUP-redirected, or the one that the group's offsets name]
    #[arg(long, value_name = "TOPIC", help_heading = "Pipeline")]
    redirected_topic: Option<String>,

    #[command(flatten)]
    connection: Connection,
}

impl Subject {
    pub fn connect(&self) -> Result<Operator> {
        let group = self
            .group
            .as_deref()
            .ok_or_else(|| refused!("name the pipeline with --group, or its file with -c"))?;
        Operator::connect(&self.connection, group, self.redirected_topic.as_deref())
    }
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON object per line
    #[arg(long, help_heading = None)]
    json: bool,
}

#[derive(Args)]
pub struct Trail {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    subject: Subject,
}

impl Trail {
    pub fn execute(self) -> Result<()> {
        let mut listing = Listing::new(
            self.format.json,
            &["when", "who", "did", "choice", "count", "events"],
        );
        for run in self.subject.connect()?.audit_log()?.runs() {
            let row = || {
                let did = if run.last {
                    run.action.name().to_owned()
                } else {
                    format!("{} (cut short)", run.action.name())
                };
                vec![
                    when(run.at),
                    shown(&run.who, 60),
                    did,
                    shown(&run.choice, 80),
                    run.count.to_string(),
                    shown(run.events.join(" "), 60),
                ]
            };
            if listing.add(|| json::audit(&run), row)?.is_break() {
                break;
            }
        }
        listing.end("Nobody has retried, skipped, replayed or archived anything.")
    }
}
