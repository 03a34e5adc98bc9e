//! Keeps `docs/reference.md` the same as `--help`. `UPDATE=1 cargo test --lib reference` rewrites it.

use std::collections::BTreeMap;
use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};

const HEAD: &str = "# Reference

Made from `--help`. A flag wins over its variable, such as `SIDING_MAX_ATTEMPTS`, which wins over the
same name in the TOML file of `-c`. Flags under *Choice* count only on the command line.

| exit status | meaning |
|---|---|
| 0 | done, or stopped by SIGTERM or SIGINT with finished work committed |
| 1 | something broke, such as the connection at the start |
| 2 | bad usage or settings, or a start that would break a guarantee |
| 3 | halted at an event, which the message names |

## Commands

| command | does |
|---|---|
";

fn leaves<'a>(name: String, command: &'a Command, found: &mut Vec<(String, &'a Command)>) {
    if !command.has_subcommands() {
        return found.push((name.trim().to_owned(), command));
    }
    command
        .get_subcommands()
        .for_each(|inner| leaves(format!("{name} {}", inner.get_name()), inner, found));
}

fn row(arg: &Arg) -> String {
    let short = arg
        .get_short()
        .map(|short| format!("-{short}, "))
        .unwrap_or_default();
    let name = arg
        .get_long()
        .map(|long| format!("--{long} "))
        .unwrap_or_default();
    let choices: Vec<_> = arg
        .get_possible_values()
        .iter()
        .map(|value| value.get_name().to_owned())
        .collect();
    let value = match arg.get_value_names() {
        _ if !arg.get_action().takes_values() => String::new(),
        _ if !choices.is_empty() => choices.join("|"),
        names => names.map_or(arg.get_id().as_str().to_uppercase(), |names| {
            names[0].to_string()
        }),
    };
    let default = arg
        .get_default_values()
        .first()
        .map(|value| format!(" [default: {}]", value.display()))
        .unwrap_or_default();
    let flag = format!("{short}{name}{value}");
    format!(
        "| `{}` | {}{default} |",
        flag.trim().replace('|', "\\|"),
        arg.get_help().unwrap_or_default()
    )
}

#[test]
fn the_reference_is_what_help_says() {
    let (root, mut commands, mut text) = (
        crate::config::with_config_flag(super::Command::command()),
        Vec::new(),
        HEAD.to_owned(),
    );
    root.clone().debug_assert();
    leaves(String::new(), &root, &mut commands);
    let mut sections = BTreeMap::<_, Vec<(String, Vec<&str>)>>::new();
    for (name, command) in &commands {
        writeln!(
            text,
            "| `siding {name}` | {} |",
            command.get_about().unwrap_or_default()
        )
        .unwrap();
        for arg in command.get_arguments() {
            let (rows, row) = (
                sections
                    .entry(arg.get_help_heading().unwrap_or("General"))
                    .or_default(),
                row(arg),
            );
            match rows.iter_mut().find(|(known, _)| *known == row) {
                Some((_, users)) => users.push(name),
                None => rows.push((row, vec![name])),
            }
        }
    }
    for (heading, rows) in sections {
        writeln!(
            text,
            "\n## {heading}\n\n| flag | meaning | commands |\n|---|---|---|"
        )
        .unwrap();
        for (row, users) in rows {
            let users = if users.len() == commands.len() {
                "all".into()
            } else {
                users.join(", ")
            };
            writeln!(text, "{row} {users} |").unwrap();
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "docs/reference.md is out of date: UPDATE=1 cargo test --lib reference"
    );
}
