//! `siding status`.

use clap::parser::ValueSource;
use clap::{Args, CommandFactory};

use super::{Format, Subject};
use crate::cli::output::{count, print, print_json, shown, table, when};
use crate::config::{may_be_shown, with_config_flag};
use crate::error::Result;
use crate::operate::{Cause, Status};

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    subject: Subject,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        let operator = self.subject.connect()?;
        operator.watch_progress()?;
        let (status, _, causes) = operator.status()?;
        if self.format.json {
            return print_json(&serde_json::json!(status)).map(drop);
        }
        print(summary(&status)).map(drop)?;
        let advice: Vec<_> = [on_running(&status), on_failures(&status, &causes)]
            .concat()
            .iter()
            .map(|line| format!("- {line}"))
            .collect();
        print(if advice.is_empty() {
            "\nNothing needs attention.".into()
        } else {
            format!("\nNeeds attention:\n{}", advice.join("\n"))
        })
        .map(drop)
    }
}

/// What keeps the pipeline from running as it should.
fn on_running(status: &Status) -> Vec<String> {
    let mut advice = Vec::new();
    let is_main_absent = status.main_instances == Some(0);
    if is_main_absent {
        let waiting = if status.lag.lag > 0 || status.requests > 0 {
            ", and work waits"
        } else {
            ""
        };
        advice.push(format!(
            "No main app is running{waiting}. Start one with `siding run`, or see why it stopped in its log."
        ));
    }
    if let Some(pause) = &status.pause {
        let until = pause
            .until
            .map(|until| format!(" They resume by themselves {}.", when(until)));
        advice.push(format!(
            "{} paused the calls {}.{}\n    siding resume{}",
            shown(&pause.who, 80),
            when(pause.at),
            until.unwrap_or_default(),
            flags()
        ));
    }
    if status.retry_instances == Some(0) {
        advice.push(
            "No retry app is running, so nothing parked is called. Start one with `siding run`."
                .into(),
        );
    }
    for stranger in &status.strangers {
        advice.push(format!(
            "The group has a member that is not siding, and takes its events: {}. Stop it.",
            shown(stranger, 300)
        ));
    }
    if let Some(place) = &status.lag.open_transaction {
        advice.push(format!(
            "A transaction has been open at {} for over 5 s, and every read_committed reader is stuck behind it.\n  If that lasts, look for it with `kafka-transactions.sh find-hanging`.",
            shown(place, 300)
        ));
    }
    match (status.lag.overdue.first(), &status.lag.stalled) {
        _ if is_main_absent || status.paused => {}
        (Some(event), _) => advice.push(format!(
            "The event {} is over 30 s old, and neither finished nor parked. Unless the lag is falling, the\n  handler is down, or drops the calls for that event. The main app's log names the cause.",
            shown(event, 300)
        )),
        (None, Some(event)) => advice.push(format!(
            "The event {} has been unfinished for over 5 s. The handler is down, or slow.\n  The main app's log names the cause.",
            shown(event, 300)
        )),
        (None, None) => {}
    }
    advice.extend(
        status
            .weak_topics
            .iter()
            .map(|shortfall| format!("The {}.", shown(shortfall, 1000))),
    );
    advice
}

/// What has failed, each with the command that shows more.
fn on_failures(status: &Status, causes: &[Cause]) -> Vec<String> {
    let flags = flags();
    let mut advice = Vec::new();
    if status.lost > 0 {
        let lost = count(status.lost, "parked event");
        advice.push(format!("The Retry topic has lost {lost}. Their keys stay held until you skip them:\n    siding parked list --first{flags}"));
    }
    if status.waiting_for_operator > 0 {
        advice.push(format!(
            "{} held until an operator retries, mends or skips its first event:\n    siding parked list --first{flags}",
            count(status.waiting_for_operator, "key")
        ));
    }
    if let (Some(since), Some(code)) = (status.oldest_parked, &status.oldest_code) {
        advice.push(format!(
            "{} parked; the oldest that fails was parked {}, with the code {}:\n    siding parked list --first{flags}",
            count(status.parked, "event"),
            when(since),
            shown(code, 80)
        ));
    }
    if status.busy_keys > 0 {
        advice.push(format!(
            "{} had more events than one call at a time can take. They have not failed, and are worked off in order:\n    siding parked list --first --code backlog{flags}",
            count(status.busy_keys, "busy key")
        ));
    }
    if let Some(cause) = causes.first() {
        let expiry = status
            .dead_letters_expire
            .map(|time| format!(", and the oldest expires {}", when(time)));
        advice.push(format!(
            "{} open, {} with the code {}{}:\n    siding dead-letters groups{flags}",
            count(status.dead_letters, "dead letter"),
            cause.count,
            shown(&cause.code, 80),
            expiry.unwrap_or_default()
        ));
    }
    advice
}

fn summary(status: &Status) -> String {
    let manifest = &status.manifest;
    let sources = manifest
        .sources
        .keys()
        .cloned()
        .collect::<Vec<_>>()
        .join(", ");
    let targets = Vec::from_iter(manifest.targets()).join(", ");
    let instances = [
        ("main", status.main_instances),
        ("retry", status.retry_instances),
    ];
    let instances: Vec<_> = instances
        .iter()
        .filter_map(|(name, members)| Some(format!("{} {name}", (*members)?)))
        .collect();
    let mut table = table([
        "pipeline".into(),
        shown(format!("{}, {}", manifest.group, manifest.pattern), 300),
    ]);
    table.add_row([
        "flow".into(),
        shown(
            format!(
                "{sources} → {}",
                if targets.is_empty() {
                    "no Target"
                } else {
                    &targets
                }
            ),
            1000,
        ),
    ]);
    table.add_row_if(
        |_, _| !instances.is_empty(),
        ["instances".into(), instances.join(", ")],
    );
    let counts = [
        ("lag", status.lag.lag as usize),
        ("parked", status.parked),
        ("held keys", status.held_keys),
        ("of them busy", status.busy_keys),
        ("lost", status.lost),
    ];
    let more = [
        ("dead letters", status.dead_letters),
        ("requests waiting", status.requests),
    ];
    table.add_rows(
        counts
            .into_iter()
            .chain(more)
            .map(|(name, count)| [name.into(), count.to_string()]),
    );
    table.trim_fmt()
}

/// The settings on this command line, for the next command. They are taken as they were parsed, so
/// that a secret is left out however it was typed.
fn flags() -> String {
    let parsed = with_config_flag(crate::cli::Command::command())
        .ignore_errors(true)
        .get_matches();
    let Some((_, parsed)) = parsed.subcommand() else {
        return String::new();
    };
    let known = [
        ("config", "-c"),
        ("brokers", "-b"),
        ("properties_file", "-F"),
        ("property", "-X"),
        ("group", "--group"),
        ("redirected_topic", "--redirected-topic"),
    ];
    let mut flags = String::new();
    for (id, flag) in known
        .into_iter()
        .filter(|(id, _)| parsed.value_source(id) == Some(ValueSource::CommandLine))
    {
        for value in parsed
            .get_raw(id)
            .into_iter()
            .flatten()
            .map(|value| value.to_string_lossy())
        {
            let word = match value.split_once('=') {
                Some((name, secret)) if id == "property" && !may_be_shown(name, secret) => {
                    format!("{name}=…")
                }
                _ => shlex::try_quote(&value).unwrap_or_default().into_owned(),
            };
            flags += &format!(" {flag} {}", shown(word, usize::MAX));
        }
    }
    flags
}
