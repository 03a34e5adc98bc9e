//! Memory does not grow with the work that waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdkafka::Message;
use siding_rig::pipe::*;

#[test]
fn a_million_events_behind_one_key_take_little_memory_and_drain_in_order() {
    const COUNT: usize = 1_000_000;
    let pipe = Pipe::new(ORDERED);
    let events = (0..COUNT).map(|n| rec("A", format!("{n:0300}")));
    pipe.kafka.send(&pipe.source, events);
    let handler = Server::start(|_| status(409));
    let mut app = pipe.run(&handler, &["--backoff", "1s"]);
    let group = pipe.kafka.group(&pipe.group);
    siding_rig::wait_long("all to be parked", 400, || {
        (group.lag(&pipe.source) == 0).then_some(())
    });
    assert!(app.peak_mib() < 300.0, "{} MiB", app.peak_mib());
    app.kill();

    let app = pipe.start(&["--handler", "forward", "--instance-id", "one"]);
    pipe.drained_within(400);
    assert!(app.peak_mib() < 300.0, "{} MiB", app.peak_mib());
    let mut next = 0;
    pipe.kafka.scan(&pipe.target, |output| {
        assert_eq!(
            output.payload_view::<str>().unwrap().unwrap().parse(),
            Ok(next)
        );
        next += 1;
    });
    assert_eq!(next, COUNT);
}

#[test]
fn memory_does_not_grow_with_lag_or_with_outputs_behind_a_slow_call() {
    let (pipe, large) = (Pipe::new(DEAD), bytes::Bytes::from(vec![b'x'; 500_000]));
    let handler_calls = Arc::new(AtomicUsize::new(0));
    let counter = handler_calls.clone();
    let handler = Server::on(siding_rig::free_port(), false, move |call| {
        counter.fetch_add(1, Ordering::Relaxed);
        status(200)
            .body(large.clone())
            .after_ms(if call.value() == "slow" { 600_000 } else { 0 })
    });
    pipe.send("slow");
    pipe.kafka.send(
        &pipe.source,
        (0..30_000).map(|n| rec(n.to_string(), vec![b'x'; 10_000])),
    );
    let app = pipe.run(&handler, &["--handler-timeout", "10m"]);
    app.wait_for_log("took over");
    let calls = || handler_calls.load(Ordering::Relaxed);
    wait_until("calls behind the slow one", || calls() > 20);
    sleep_ms(8000);
    assert!(app.peak_mib() < 200.0, "{} MiB", app.peak_mib());
}

#[test]
fn the_main_app_pauses_at_max_parked() {
    let (pipe, handler) = (Pipe::new(ORDERED), Server::start(refusing("first", 409)));
    pipe.kafka.send(&pipe.source, [rec("A", "first")]);
    let _app = pipe.run(&handler, &["--max-parked", "20"]);
    pipe.parked(1);
    pipe.kafka.send(
        &pipe.source,
        (0..100)
            .map(|_| rec("A", "behind"))
            .chain([rec("B", "last")]),
    );
    pipe.parked(20);
    sleep_ms(1000);
    assert_eq!(
        (pipe.offset(), handler.calls_of("last").len()),
        (Some(20), 0)
    );
    handler.now(Call::echo);
    pipe.outputs(102);
}
