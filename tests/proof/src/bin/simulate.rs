//! `simulate FIRST [COUNT]` runs that many seeds of the simulation, and stops at one that fails.

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut numbers = std::env::args().skip(1).map(|number| {
        number
            .parse::<u64>()
            .expect("usage: simulate FIRST [COUNT]")
    });
    let (first, count) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(1));
    let (mut events, mut calls, mut lives) = (0, 0, 0);
    for seed in first..first + count {
        match siding_proof::sim::run(seed) {
            Ok(history) => {
                (events, calls, lives) = (
                    events + history.source.len(),
                    calls + history.calls.len(),
                    lives + history.lives,
                )
            }
            Err(story) => {
                eprintln!("{story}");
                return ExitCode::FAILURE;
            }
        }
    }
    println!("{count} seeds passed: {events} events, {calls} calls, {lives} processes");
    ExitCode::SUCCESS
}
