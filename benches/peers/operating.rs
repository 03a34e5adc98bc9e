//! The operator's commands on a million parked events and a million dead letters.

use std::time::Instant;

use siding_rig::pipe::*;
use siding_rig::web::{fetch, get};

use crate::events::Shape;
use crate::{Bench, handler};

const TITLE: &str = "A million parked events and a million dead letters";

pub(crate) fn run(bench: &mut Bench) {
    let (pipe, shape) = (
        Pipe::on(&bench.kafka, ORDERED, 6),
        Shape {
            keys: 1000,
            size: 200,
        },
    );
    let ((_file, nothing_fits), group) = (file("false"), bench.kafka.group(&pipe.group));
    let url = handler::start(std::time::Duration::ZERO);
    for flags in [&["--schema", &nothing_fits][..], &[]] {
        shape.send(pipe.kafka, &pipe.source, 0..1_000_000, |_| 'P');
        let mut app = pipe.start(
            &[
                &[
                    "--handler",
                    &url,
                    "--backoff",
                    "1h",
                    "--concurrency",
                    "256",
                    "--log-level",
                    "error",
                ],
                flags,
            ]
            .concat(),
        );
        siding_rig::wait_long("the events", 600, || {
            (group.lag(&pipe.source) == 0).then_some(())
        });
        app.stop();
    }
    for _ in 0..bench.options.runs {
        let began = Instant::now();
        std::thread::scope(|threads| {
            for topic in [&pipe.redirected, &pipe.retry, &pipe.dead] {
                threads.spawn(|| pipe.kafka.scan(topic, |_| {}));
            }
        });
        let seconds = began.elapsed().as_secs_f64();
        bench.report.add(
            TITLE,
            "a bare read of the three topics",
            vec![("seconds", seconds), ("peak MiB", f64::NAN)],
        );
        for (words, expected) in [
            ("status --json", "\"parked\":1000000"),
            ("dead-letters groups --json", "\"count\":1000000"),
            ("parked list --first --json", "http-409"),
        ] {
            let (began, mut process, mut peak) =
                (Instant::now(), Process::start(&pipe.command(words)), 0f64);
            while process.is_running() {
                peak = peak.max(process.peak_mib());
                sleep_ms(10);
            }
            assert!(process.wait().expect(0, &[]).stdout.contains(expected));
            bench.report.add(
                TITLE,
                &format!("siding {words}"),
                vec![
                    ("seconds", began.elapsed().as_secs_f64()),
                    ("peak MiB", peak),
                ],
            );
        }
        let console = Process::start(&pipe.command("console"));
        let began = Instant::now();
        let link = siding_rig::browser::link(&console);
        let page = |query: &str| get(&link.replace("/?", &format!("/api/page?{query}&"))).1;
        let mut report = |name: &str, began: Instant| {
            let figures = vec![
                ("seconds", began.elapsed().as_secs_f64()),
                ("peak MiB", console.peak_mib()),
            ];
            bench
                .report
                .add(TITLE, &format!("siding console, {name}"), figures);
        };
        wait_until("the first load", || page("").contains("\"parked\":1000000"));
        report("its first load", began);

        for (name, query) in [
            ("the busiest keys", "sort=busiest"),
            ("a late page of dead letters", "view=letters&from=900000"),
            (
                "dead letters by part of a key",
                "view=letters&key-contains=77&since=1h",
            ),
        ] {
            let began = Instant::now();
            assert!(page(query).matches("\"source\":").count() == 50);
            report(name, began);
        }
        let began = Instant::now();
        let plan = fetch(
            &link.replace("/?", "/api/plan?"),
            &[],
            Some(r#"{"action":"replay"}"#),
        )
        .1;
        assert!(plan.contains("\"count\":1000000"), "{plan}");
        report("counting a replay of all", began);
    }
}
