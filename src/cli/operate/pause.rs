//! `siding pause` and `siding resume`.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::{Format, Subject};
use crate::cli::output::{print, print_json};
use crate::config::{self, FLAG_ONLY};
use crate::error::Result;
use crate::operate::who;
use crate::operate::words::when;

#[derive(Args)]
pub struct Pause {
    /// Resume by itself after this long
    #[arg(long = "for", value_name = "TIME", value_parser = config::span, help_heading = FLAG_ONLY)]
    span: Option<Duration>,
    #[command(flatten)]
    resume: Resume,
}

#[derive(Args)]
pub struct Resume {
    /// Changes nothing, since these commands never ask
    #[arg(short, long, hide = true, help_heading = FLAG_ONLY)]
    yes: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    subject: Subject,
}

impl Pause {
    pub fn execute(self) -> Result<()> {
        let pause = self.resume.subject.connect()?.pause(self.span, &who())?;
        let printed = match pause.until {
            _ if self.resume.format.json => {
                print_json(&json!({ "paused": true, "until": pause.until }))
            }
            Some(until) => print(format!(
                "Calls are paused, and resume {}. Those in flight finish.",
                when(until)
            )),
            None => print("Calls are paused until `siding resume`. Those in flight finish."),
        };
        printed.map(drop)
    }
}

impl Resume {
    pub fn execute(self) -> Result<()> {
        self.subject.connect()?.resume(&who())?;
        let printed = if self.format.json {
            print_json(&json!({ "paused": false }))
        } else {
            print("Calls are resumed.")
        };
        printed.map(drop)
    }
}
