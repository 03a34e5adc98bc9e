//! Results, on standard output. Nothing that a user wrote reaches a terminal as a control character.

use std::fmt::Write as _;
use std::io::{ErrorKind, IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use comfy_table::{ContentArrangement, Table, presets};
use serde_json::Value;
use siding_patterns::Millis;
use siding_patterns::record::Record;

use crate::error::{Result, failed};
use crate::{clock, progress};

/// Prints a line, and breaks if nobody reads any more: `head` closes the pipe when it has enough.
pub fn print(line: impl std::fmt::Display) -> Result<ControlFlow<()>> {
    written(progress::aside(|| writeln!(std::io::stdout(), "{line}")))
}

/// JSON escapes only the first 32 control characters by itself.
pub fn print_json(object: &Value) -> Result<ControlFlow<()>> {
    let json = object.to_string();
    if !json.contains(char::is_control) {
        return print(json);
    }
    print(
        json.chars()
            .map(|letter| {
                if letter.is_control() {
                    format!("\\u{:04x}", letter as u32)
                } else {
                    letter.into()
                }
            })
            .collect::<String>(),
    )
}

/// Prints bytes as they are, unless that is to a terminal.
pub fn raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout();
    if stdout.is_terminal() {
        print(laid_out(bytes))
    } else {
        written(stdout.write_all(bytes).and_then(|()| stdout.flush()))
    }
    .map(drop)
}

fn written(result: std::io::Result<()>) -> Result<ControlFlow<()>> {
    match result {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(failed!("cannot write the result: {error}")),
    }
}

/// A table that fits the terminal.
pub fn table(header: impl IntoIterator<Item = String>) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header);
    table
}

/// Rows that are printed as they come: as lines of JSON, or as one table after another.
pub struct Listing {
    json: bool,
    header: &'static [&'static str],
    rows: Vec<Vec<String>>,
    is_empty: bool,
}

impl Listing {
    const PAGE: usize = 500;

    pub fn new(json: bool, header: &'static [&'static str]) -> Self {
        Self {
            json,
            header,
            rows: Vec::new(),
            is_empty: true,
        }
    }

    pub fn add(
        &mut self,
        object: impl FnOnce() -> Value,
        row: impl FnOnce() -> Vec<String>,
    ) -> Result<ControlFlow<()>> {
        self.is_empty = false;
        if self.json {
            return print_json(&object());
        }
        self.rows.push(row());
        if self.rows.len() < Self::PAGE {
            Ok(ControlFlow::Continue(()))
        } else {
            self.flush()
        }
    }

    /// `nothing` is said in place of an empty table.
    pub fn end(mut self, nothing: &str) -> Result<()> {
        match (self.is_empty && !self.json, self.rows.is_empty()) {
            (true, _) => print(nothing).map(drop),
            (_, false) => self.flush().map(drop),
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<ControlFlow<()>> {
        print(
            table(self.header.iter().map(|title| title.to_uppercase()))
                .add_rows(self.rows.drain(..))
                .trim_fmt(),
        )
    }
}

/// A user's bytes as text that can't steer a terminal, cut to about `most` characters.
pub fn shown(bytes: impl AsRef<[u8]>, most: usize) -> String {
    let mut pieces = bytes.as_ref().utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().chars().map(|letter| match letter {
            '"' | '\'' | '\\' => letter.to_string(),
            _ => letter.escape_debug().to_string(),
        });
        valid.chain(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")))
    });
    let mut text: String = pieces.by_ref().take(most).collect();
    text.extend(pieces.next().map(|_| '…'));
    text
}

/// The same for a key or a value, where null and empty differ.
pub fn nullable(bytes: &Option<Bytes>, most: usize) -> String {
    match bytes.as_deref() {
        None => "(null)".into(),
        Some([]) => "(empty)".into(),
        Some(bytes) => shown(bytes, most),
    }
}

/// A value, whole: text by lines, and anything else as hex.
pub fn laid_out(value: &[u8]) -> String {
    match str::from_utf8(value) {
        Ok("") => "(empty)".into(),
        Ok(text) => text
            .lines()
            .map(|line| shown(line, usize::MAX))
            .collect::<Vec<_>>()
            .join("\n"),
        Err(_) => value
            .chunks(16)
            .enumerate()
            .fold(String::new(), |mut text, (line, bytes)| {
                write!(
                    text,
                    "{}{:08x} ",
                    if line == 0 { "" } else { "\n" },
                    line * 16
                )
                .ok();
                text + &bytes
                    .iter()
                    .map(|byte| format!(" {byte:02x}"))
                    .collect::<String>()
            }),
    }
}

/// Prints the fields of one event, and then its key, its headers and its value.
pub fn print_with_content(mut fields: Table, record: &Record) -> Result<()> {
    fields.add_row(["key".into(), nullable(&record.key, 1000)]);
    for header in &record.headers {
        fields.add_row([
            "header".into(),
            format!(
                "{}: {}",
                shown(&header.name, 200),
                nullable(&header.value, 300)
            ),
        ]);
    }
    let value = record.value.as_deref().map_or("(null)".into(), laid_out);
    print(format!("{}\n\n{value}", fields.trim_fmt())).map(drop)
}

/// `in 40 s`, or `3 h ago`.
pub fn when(time: Millis) -> String {
    let ahead = time.saturating_sub(clock::wall());
    let span = match Duration::from_millis(ahead.unsigned_abs()).as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    if ahead > 0 {
        format!("in {span}")
    } else {
        format!("{span} ago")
    }
}

/// `1 event`, or `2 events`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Prints a line that a script may be waiting for.
pub fn announce(line: &str) -> Result<()> {
    print(line).map(drop)
}
