//! `siding status`.

use clap::Args;

use super::{Format, Subject};
use crate::cli::output::{count, print, print_json, shown, table, when};
use crate::error::Result;
use crate::operate::Status;

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    subject: Subject,
}

impl Command {
    pub fn execute(self) -> Result<()> {
        let (status, _, causes) = self.subject.connect()?.status()?;
        if self.format.json {
            return print_json(&serde_json::json!(status)).map(drop);
        }
        print(summary(&status)).map(drop)?;
        let flags = flags();
        let mut advice = Vec::new();
        let mut advise = |needed: bool, what: String, command: &str| {
            advice.extend(needed.then(|| format!("- {what}\n    siding {command}{flags}")))
        };
        let (waiting, code) =
            (status.lag > 0 || status.requests > 0, shown(status.oldest_code.unwrap_or_default(), 80));
        advise(
            status.lost > 0,
            format!(
                "The Retry topic has lost {}. Their keys stay held until you skip them:",
                count(status.lost, "parked event")
            ),
            "parked list --first",
        );
        advise(
            status.parked > 0,
            format!(
                "{} parked; the oldest was parked {}, with the code {code}:",
                count(status.parked, "event"),
                when(status.oldest_parked.unwrap_or(0))
            ),
            "parked list --first",
        );
        if let Some(cause) = causes.first() {
            let expiry = status
                .dead_letters_expire
                .map(|time| format!(", and the oldest expires {}", when(time)))
                .unwrap_or_default();
            advise(
                true,
                format!(
                    "{} open, {} with the code {}{expiry}:",
                    count(status.dead_letters, "dead letter"),
                    cause.count,
                    shown(&cause.code, 80)
                ),
                "dead-letters groups",
            );
        }
        if status.main_instances == Some(0) && waiting {
            advice.insert(0, "- No main app is running, and work waits. Start one with `siding run`, or see why it stopped in its log.".into());
        } else if let Some(event) = status.overdue.first() {
            advice.insert(0, format!(
                "- The event {} is over 30 s old, and neither finished nor parked. Unless the lag is falling, the\n  handler is down, or drops the calls for that event. The main app's log names the cause.",
                shown(event, 300)
            ));
        }
        if status.retry_instances == Some(0) && status.parked > 0 {
            advice.insert(
                0,
                "- No retry app is running, so nothing parked is called. Start one with `siding run`.".into(),
            );
        }
        print(if advice.is_empty() {
            "\nNothing needs attention.".into()
        } else {
            format!("\nNeeds attention:\n{}", advice.join("\n"))
        })
        .map(drop)
    }
}

fn summary(status: &Status) -> String {
    let manifest = &status.manifest;
    let sources = manifest.sources.keys().cloned().collect::<Vec<_>>().join(", ");
    let instances = [("main", status.main_instances), ("retry", status.retry_instances)];
    let instances: Vec<_> =
        instances.iter().filter_map(|(name, members)| Some(format!("{} {name}", (*members)?))).collect();
    let mut table = table(["pipeline".into(), shown(format!("{}, {}", manifest.group, manifest.pattern), 300)]);
    table.add_row([
        "flow".into(),
        shown(format!("{sources} → {}", manifest.target.as_deref().unwrap_or("no Target")), 1000),
    ]);
    table.add_row_if(|_, _| !instances.is_empty(), ["instances".into(), instances.join(", ")]);
    let counts = [
        ("lag", status.lag as usize),
        ("parked", status.parked),
        ("held keys", status.held_keys),
        ("lost", status.lost),
    ];
    let more = [("dead letters", status.dead_letters), ("requests waiting", status.requests)];
    table.add_rows(counts.into_iter().chain(more).map(|(name, count)| [name.into(), count.to_string()]));
    table.trim_fmt()
}

/// This command's own flags, for the next one. A property may be a secret, so its value is left out.
fn flags() -> String {
    let quoted = |word: String| match word.split_once('=') {
        Some((name, _)) if name.contains('.') => format!("{name}=…"),
        _ => shlex::try_quote(&word).unwrap_or_default().into_owned(),
    };
    std::env::args_os().skip(2).map(|word| format!(" {}", quoted(word.to_string_lossy().into_owned()))).collect()
}
