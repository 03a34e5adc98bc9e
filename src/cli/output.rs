//! Results, on standard output.

use std::io::{ErrorKind, Write};

use comfy_table::{ContentArrangement, Table, presets};

use crate::error::{Result, failed};

/// Prints a line, and says whether anyone still reads: `head` closes the pipe when it has enough.
pub fn print(line: impl std::fmt::Display) -> Result<bool> {
    match writeln!(std::io::stdout(), "{line}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(failed!("cannot write the result: {error}")),
    }
}

/// A table that fits the terminal.
pub fn table(header: impl IntoIterator<Item = impl ToString>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(header.into_iter().map(|title| title.to_string()));
    table
}

/// A user's bytes as text that can't steer a terminal, cut to about `most` characters.
pub fn shown(bytes: Option<&[u8]>, most: usize) -> String {
    let Some(bytes) = bytes else { return "(null)".into() };
    let mut pieces = bytes.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().chars().map(|letter| match letter {
            '"' | '\'' | '\\' => letter.to_string(),
            _ => letter.escape_debug().to_string(),
        });
        valid.chain(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")))
    });
    let mut text: String = pieces.by_ref().take(most).collect();
    text.extend(pieces.next().map(|_| '…'));
    if text.is_empty() { "(empty)".into() } else { text }
}
