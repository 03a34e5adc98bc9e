//! A million parked events of 1 KiB, a `kill -9`, and the drain.

use std::time::{Duration, Instant};

use siding_rig::pipe::*;

use crate::contender::siding;
use crate::events::{Shape, Tally, time_growth};
use crate::workloads::latencies;
use crate::{Bench, handler};

pub(crate) fn run(bench: &mut Bench) {
    park_and_drain(bench, &[("siding, 1,000 keys", 1000, 1_000_000)]);
}

pub(crate) fn ten_million(bench: &mut Bench) {
    park_and_drain(
        bench,
        &[("siding, ten million of 200 bytes", 1000, 10_000_000)],
    );
}

pub(crate) fn other_shapes(bench: &mut Bench) {
    let shapes = [
        ("siding, one key", 1, 1_000_000),
        ("siding, 100,000 keys of one event", 100_000, 100_000),
        ("siding, a million keys of one event", 1_000_000, 1_000_000),
    ];
    park_and_drain(bench, &shapes);
    healthy_key(bench);
}

/// Each shape is a name, a number of keys and a number of events.
fn park_and_drain(bench: &mut Bench, shapes: &[(&str, usize, usize)]) {
    let url = handler::start(Duration::ZERO);
    for (name, keys, count) in shapes.iter().copied() {
        // With every event a head, the retry app would spend the whole run on calls that fail.
        let role = if keys == count { "main" } else { "all" };
        let parking = siding(&[
            "--handler",
            &url,
            "--concurrency",
            "256",
            "--instance-id",
            "one",
            "--role",
            role,
            "--backoff",
            "1s",
            "--max-parked",
            "20000000",
        ]);
        let (shape, source) = (
            Shape {
                keys,
                size: if count > 1_000_000 { 200 } else { 1024 },
            },
            Pipe::unmade(&bench.kafka, ORDERED).source,
        );
        bench.kafka.create(&source, 6, &[]);
        shape.send(&bench.kafka, &source, 0..count, |_| 'P');
        bench.contest(
            "Backlog",
            Some(&source),
            &[(name, parking)],
            |pipe, program| {
                let (mut process, began, group) = (
                    program.start(pipe),
                    Instant::now(),
                    pipe.kafka.group(&pipe.group),
                );
                siding_rig::wait_long("all to be parked", 600, || {
                    (group.lag(&pipe.source) == 0).then_some(())
                });
                let (parking, peak) = (began.elapsed().as_secs_f64(), process.peak_mib());
                process.kill();

                let (process, began) = (
                    pipe.start(&["--handler", "forward", "--instance-id", "one"]),
                    Instant::now(),
                );
                time_growth(pipe, 0, 1);
                let first = began.elapsed().as_secs_f64();
                time_growth(pipe, 0, count);
                let drained = began.elapsed().as_secs_f64();
                Tally::of(pipe, shape).verify(count);
                vec![
                    ("first result, s", first),
                    ("drained, s", drained),
                    ("parked in, s", parking),
                    ("peak MiB", peak.max(process.peak_mib())),
                ]
            },
        );
        bench.kafka.delete(&source);
    }
}

fn healthy_key(bench: &mut Bench) {
    let url = handler::start(Duration::ZERO);
    let contenders = [("siding", siding(&["--handler", &url, "--backoff", "1m"]))];
    bench.contest(
        "A healthy key beside a million parked events",
        None,
        &contenders,
        |pipe, program| {
            let (_process, shape) = (
                program.start(pipe),
                Shape {
                    keys: 1000,
                    size: 200,
                },
            );
            let (mut tally, group) = (Tally::of(pipe, shape), pipe.kafka.group(&pipe.group));
            let before = latencies(pipe, &mut tally, shape, 0..2000, 500);
            let backlog = (0..1_000_000).map(|n| Rec {
                key: Some(format!("held-{}", n % 1000).into()),
                ..Shape {
                    keys: 1,
                    size: 1024,
                }
                .event('P', n)
            });
            pipe.kafka.send(&pipe.source, backlog);
            siding_rig::wait_long("all to be parked", 600, || {
                (group.lag(&pipe.source) == 0).then_some(())
            });
            sleep_ms(2000);
            let after = latencies(pipe, &mut tally, shape, 2000..4000, 500);
            tally.verify(4000);
            pipe.kafka.delete(&pipe.source);
            vec![
                ("p50 ms, before", before[0]),
                ("p50 ms, beside", after[0]),
                ("p99 ms, before", before[1]),
                ("p99 ms, beside", after[1]),
            ]
        },
    );
}
