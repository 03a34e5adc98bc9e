//! How siding's cost grows with the job, and its rate with its instances.

use std::time::Duration;

use siding_rig::pipe::*;

use crate::contender::{Program, siding};
use crate::events::{Shape, Tally};
use crate::workloads::{FORWARD, copying};
use crate::{Bench, handler};

pub(crate) fn run(bench: &mut Bench) {
    let jobs = [
        ("siding, 600,000 events", 600_000, 10_000, 6, 200),
        ("siding, 10 × the lag", 6_000_000, 10_000, 6, 200),
        ("siding, 10 × the keys", 600_000, 100_000, 6, 200),
        ("siding, 10 × the value size", 600_000, 10_000, 6, 2000),
    ];
    for (name, count, keys, partitions, size) in jobs {
        let shape = Shape { keys, size };
        let source = shape.topic(&bench.kafka, partitions, count);
        bench.contest(
            "Growth",
            Some(&source),
            &[(name, siding(FORWARD))],
            |pipe, program| copying(pipe, program, shape, 1..count, count),
        );
        bench.kafka.delete(&source);
    }

    for (partitions, names) in [
        (6, ["siding, 6", "bare loop, 6"]),
        (60, ["siding, 60", "bare loop, 60"]),
    ] {
        let shape = Shape {
            keys: 100_000,
            size: 200,
        };
        let source = shape.topic(&bench.kafka, partitions, 3_000_000);
        let contenders = [(names[0], siding(FORWARD)), (names[1], Program::Bare)];
        bench.contest(
            "Copy, by partitions",
            Some(&source),
            &contenders,
            |pipe, program| copying(pipe, program, shape, 500_000..3_000_000, 3_000_000),
        );
        bench.kafka.delete(&source);
    }

    let (shape, url) = (
        Shape {
            keys: 10_000,
            size: 200,
        },
        handler::start(Duration::from_millis(10)),
    );
    for (name, instances) in [("siding × 1", 1), ("siding × 2", 2), ("siding × 3", 3)] {
        let contender = [(name, siding(&["--handler", &url, "--concurrency", "32"]))];
        bench.contest(
            "Instances, with 32 calls of 10 ms each",
            None,
            &contender,
            |pipe, program| {
                let (processes, count) = (
                    Vec::from_iter((0..instances).map(|_| program.start(pipe))),
                    instances * 16_000,
                );
                let owned = |process: &Process| {
                    let count = |words: &str| {
                        process
                            .stderr()
                            .matches(&format!("{words} topic {}", pipe.source))
                            .count()
                    };
                    count("took over") - count("gave up")
                };
                wait_until("an even share", || {
                    processes
                        .iter()
                        .all(|process| owned(process) == 6 / instances)
                });
                shape.send(pipe.kafka, &pipe.source, 0..count, |_| 'S');
                // Transactions this small would swell a count of offsets with their control records.
                let mut tally = Tally::of(pipe, shape);
                tally.until(count / 5, 60);
                let seconds = tally.until(count * 4 / 5, 60);
                tally.verify(count);
                vec![("events/s", (count * 3 / 5) as f64 / seconds)]
            },
        );
    }

    bench.contest(
        "Idle",
        None,
        &[("siding", siding(FORWARD))],
        |pipe, program| {
            let process = program.start(pipe);
            sleep_ms(2000);
            let before = process.cpu_seconds();
            sleep_ms(8000);
            vec![
                (
                    "% of a core",
                    (process.cpu_seconds() - before) / 8.0 * 100.0,
                ),
                ("peak MiB", process.peak_mib()),
            ]
        },
    );
}
