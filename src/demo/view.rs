//! Shows what became of the demo's events.

use std::collections::HashMap;

use comfy_table::{Cell, Color};
use serde_json::json;
use siding_patterns::format::text;
use siding_patterns::pattern::Pattern;
use siding_patterns::record::Record;

use crate::cli::output::{print, shown, table};
use crate::error::Result;
use crate::trial::{End, Report};

/// The table shows this many events; the totals count them all.
const ROWS: usize = 40;

/// One line per event, in the order that they ended.
pub fn json_lines(events: &[Record], pattern: Pattern, report: &Report) -> Result<()> {
    for (index, end, attempts) in &report.ends {
        let mut line = json!({ "pattern": pattern, "result": end, "attempts": attempts });
        for (name, bytes) in [("key", &events[*index].key), ("value", &events[*index].value)] {
            match text::split(bytes.as_deref()) {
                (_, Some(base64)) => line[format!("{name}_base64")] = base64.into(),
                (plain, None) => line[name] = plain.into(),
            }
        }
        print(line)?;
    }
    Ok(())
}

/// A row per event, and a column per pattern.
pub fn side_by_side(events: &[Record], runs: &[(Pattern, Report)]) -> Result<()> {
    let mut table = table(["event"].into_iter().chain(runs.iter().map(|(pattern, _)| pattern.rules().name)));
    for (index, event) in events.iter().enumerate().take(ROWS) {
        let name = format!("{} {}", shown(event.key.as_deref(), 16), shown(event.value.as_deref(), 28));
        table.add_row([Cell::new(name)].into_iter().chain(runs.iter().map(|(_, report)| cell(index, report))));
    }
    if events.len() > ROWS {
        table.add_row([format!("and {} more; --json has all", events.len() - ROWS)]);
    }
    let mut total = |title: &str, text: &dyn Fn(&Report) -> String| {
        table.add_row([title.to_owned()].into_iter().chain(runs.iter().map(|(_, report)| text(report))));
    };
    let count = |report: &Report, wanted| report.ends.iter().filter(|(_, end, _)| *end == wanted).count();
    let yes = |is: bool| if is { "yes" } else { "NO" }.to_owned();
    total("", &|_| String::new());
    total("reached Target", &|report| format!("{} of {}", count(report, End::Target), events.len()));
    total("kept each key's order", &|report| yes(keeps_order(events, report)));
    total("kept going", &|report| yes(count(report, End::Halted) == 0));
    print(table.trim_fmt())?;
    print("The numbers give the order in which the events ended.").map(drop)
}

fn cell(index: usize, report: &Report) -> Cell {
    let Some((rank, (_, end, attempts))) = (1..).zip(&report.ends).find(|(_, (ended, ..))| *ended == index) else {
        return Cell::new("");
    };
    let calls = if *attempts > 1 { format!(", {attempts} calls") } else { String::new() };
    match end {
        End::Target => Cell::new(format!("{rank}. Target{calls}")).fg(Color::Green),
        End::DeadLetter => Cell::new(format!("{rank}. dead letter{calls}")).fg(Color::Red),
        End::Parked => Cell::new(format!("parked{calls}")).fg(Color::Yellow),
        End::Halted if *attempts > 0 => Cell::new("halted here").fg(Color::Red),
        End::Halted => Cell::new("never called").fg(Color::DarkGrey),
    }
}

fn keeps_order(events: &[Record], report: &Report) -> bool {
    let mut last = HashMap::new();
    report.ends.iter().all(|(index, ..)| {
        events[*index].key.as_ref().is_none_or(|key| last.insert(key, index).is_none_or(|before| before < index))
    })
}
