//! What one key that is slow, hot or flooded does to the others.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use siding_rig::client::{Writer, flush, queue};
use siding_rig::pipe::*;

use crate::contender::Program::Java;
use crate::contender::{Program, siding};
use crate::events::{Shape, Tally};
use crate::report::with_costs;
use crate::{Bench, handler};

const SHAPE: Shape = Shape {
    keys: 10_000,
    size: 200,
};
const WARM: usize = 20_000;
/// Each phase has this many events, at 500 a second.
const PHASE: usize = 6000;
/// A contender gets this long for the events that are timed.
const LIMIT: u64 = 60;

fn contenders(url: &str) -> [(&'static str, Program); 3] {
    [
        ("siding", siding(&["--handler", url, "--concurrency", "64"])),
        (
            "Parallel Consumer",
            Java("Parallel", "apart", Some(url.into())),
        ),
        (
            "Parallel Consumer, transactions",
            Java("Parallel", "apart-transactional", Some(url.into())),
        ),
    ]
}

fn warm(pipe: &Pipe<'_>) -> Tally {
    let mut tally = Tally::of(pipe, SHAPE);
    SHAPE.send(pipe.kafka, &pipe.source, 0..WARM, |_| 'S');
    tally.verify(WARM);
    tally
}

fn on_one_key(number: usize) -> Rec {
    Rec {
        key: Some("hot".into()),
        ..SHAPE.event('S', number)
    }
}

/// The trouble's event in place of an ordinary one, if this number has one.
type Trouble = fn(usize) -> Option<Rec>;

pub(crate) fn latency(bench: &mut Bench) {
    let url = handler::start(Duration::from_millis(10));
    let troubles: [Trouble; 3] = [
        |_| None,
        |number| (number % 500 == 0).then(|| SHAPE.event('L', number)),
        // That is 200 a second, on a key that can take 100.
        |number| (number % 5 < 2).then(|| on_one_key(number)),
    ];
    bench.contest(
        "Other keys' p99 ms",
        None,
        &contenders(&url),
        |pipe, program| {
            let process = program.start(pipe);
            let mut tally = warm(pipe);
            let writer = pipe
                .kafka
                .writer(&[("linger.ms", "0"), ("socket.nagle.disable", "true")]);
            // A producer's first record waits for its connection.
            queue(&writer, &pipe.source, &SHAPE.event('S', WARM));
            tally.verify(WARM + 1);
            let [calm, slow, hot] = [0, 1, 2].map(|phase| {
                p99(
                    pipe,
                    &writer,
                    &mut tally,
                    WARM + 1 + phase * PHASE,
                    troubles[phase],
                )
            });
            with_costs(
                &process,
                [
                    ("beside a hot key", hot),
                    ("beside slow calls", slow),
                    ("calm", calm),
                ],
            )
        },
    );
}

fn p99(pipe: &Pipe<'_>, writer: &Writer, tally: &mut Tally, first: usize, trouble: Trouble) -> f64 {
    let sent: Vec<OnceLock<Instant>> = (0..PHASE).map(|_| OnceLock::new()).collect();
    let ordinary = (first..first + PHASE)
        .filter(|number| trouble(*number).is_none())
        .count();
    let began = Instant::now();
    let mut millis = Vec::new();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for (index, sent) in sent.iter().enumerate() {
                std::thread::sleep(
                    (Duration::from_millis(2) * index as u32).saturating_sub(began.elapsed()),
                );
                let event = trouble(first + index).unwrap_or_else(|| {
                    sent.get_or_init(Instant::now);
                    SHAPE.event('S', first + index)
                });
                queue(writer, &pipe.source, &event);
            }
            flush(writer);
        });
        while millis.len() < ordinary && began.elapsed().as_secs() < LIMIT {
            let sent = tally
                .next(Duration::from_secs(1))
                .and_then(|number| sent[number.checked_sub(first)?].get());
            millis.extend(sent.map(|sent| sent.elapsed().as_secs_f64() * 1000.0));
        }
    });
    millis.resize(ordinary, LIMIT as f64 * 1000.0);
    millis.sort_by(f64::total_cmp);
    millis[ordinary * 99 / 100]
}

pub(crate) fn flood(bench: &mut Bench) {
    const OTHERS: usize = 20_000;
    let url = handler::start(Duration::from_millis(10));
    let contenders = contenders(&url);
    for (title, size, contenders) in [
        ("Flood", 180_000, &contenders[..]),
        ("Flood × 10", 1_800_000, &contenders[..1]),
    ] {
        bench.contest(title, None, contenders, |pipe, program| {
            let mut process = program.start(pipe);
            let mut tally = warm(pipe);
            // Each backlog is written while the contender is frozen, so that writing it is not timed.
            let mut time = |first: usize, flood: usize| {
                process.signal(Signal::STOP);
                pipe.kafka.send(
                    &pipe.source,
                    (0..flood).map(|number| on_one_key(1_000_000 + number)),
                );
                SHAPE.send(pipe.kafka, &pipe.source, first..first + OTHERS, |_| 'S');
                process.signal(Signal::CONT);
                let began = Instant::now();
                let mut done = 0;
                while done < OTHERS && began.elapsed().as_secs() < LIMIT {
                    done += usize::from(
                        tally
                            .next(Duration::from_secs(1))
                            .is_some_and(|number| number < 1_000_000),
                    );
                }
                (
                    began.elapsed().as_secs_f64(),
                    done as f64 * 100.0 / OTHERS as f64,
                )
            };
            let (alone, _) = time(WARM, 0);
            let (beside, done) = time(WARM + OTHERS, size);
            with_costs(
                &process,
                [
                    ("the others, s", beside),
                    ("% done", done),
                    ("alone, s", alone),
                ],
            )
        });
    }
}

pub(crate) fn limits(bench: &mut Bench) {
    const CALL: u64 = 20;
    let handler = Server::start(Call::echo);
    let program = [
        (
            "siding",
            siding(&["--handler", &handler.url, "--concurrency", "64"]),
        ),
        (
            "siding, told the limit",
            siding(&["--handler", &handler.url, "--concurrency", "4"]),
        ),
    ];
    bench.contest(
        "A handler that sheds above 4 calls",
        None,
        &program,
        |pipe, program| {
            let admitted = std::sync::Mutex::new(Vec::<Instant>::new());
            handler.now(move |call| {
                let mut admitted = admitted.lock().unwrap();
                admitted.retain(|at| at.elapsed() < Duration::from_millis(CALL));
                if admitted.len() >= 4 {
                    return status(503);
                }
                admitted.push(Instant::now());
                call.echo().after_ms(CALL)
            });
            let before = handler.calls().len();
            SHAPE.send(pipe.kafka, &pipe.source, 0..4000, |_| 'S');
            let _process = program.start(pipe);
            Tally::of(pipe, SHAPE).verify(4000);
            let calls = &handler.calls()[before..];
            let capacity = (calls[calls.len() - 1].at - calls[0].at) as f64 * 4.0 / CALL as f64;
            vec![
                ("% of capacity", 400_000.0 / capacity),
                ("% shed", 100.0 - 400_000.0 / calls.len() as f64),
            ]
        },
    );

    handler.now(Call::echo);
    let program = [(
        "siding × 2",
        siding(&["--handler", &handler.url, "--rate-limit", "20/s"]),
    )];
    bench.contest("--rate-limit 20/s", None, &program, |pipe, program| {
        let processes = [program.start(pipe), program.start(pipe)];
        processes
            .iter()
            .for_each(|process| process.wait_for_log(&format!("took over topic {}", pipe.source)));
        let before = handler.calls().len();
        SHAPE.send(pipe.kafka, &pipe.source, 0..1000, |_| 'S');
        sleep_ms(15_000);
        let times: Vec<_> = handler.calls()[before..]
            .iter()
            .map(|call| call.at)
            .collect();
        let busiest = times
            .iter()
            .map(|from| {
                times
                    .iter()
                    .filter(|at| (*from..from + 1000).contains(at))
                    .count()
            })
            .max();
        let mean = (times.len() - 1) as f64 * 1000.0 / (times[times.len() - 1] - times[0]) as f64;
        vec![
            ("calls/s", mean),
            ("most in one second", busiest.unwrap() as f64),
        ]
    });
}
