//! Each cell of the table of patterns, and one story under all four.

use siding_rig::pipe::*;

under!(ok_goes_to_target: all);
fn ok_goes_to_target(pattern: &'static str) {
    let (pipe, handler) = (Pipe::new(pattern), Server::start(Call::echo));
    pipe.send("A1 B1 A2");
    let mut app = pipe.run(&handler, &[]);
    assert_eq!(pipe.outputs_by_key(3), ["A1", "A2", "B1"]);
    pipe.drained();
    app.stop();
    assert_eq!(handler.calls().len(), 3);
}

under!(retry: all);
fn retry(pattern: &'static str) {
    setback(pattern, 409, pattern != DEAD);
}

under!(reject: all);
fn reject(pattern: &'static str) {
    setback(pattern, 422, false);
}

under!(failed: all);
fn failed(pattern: &'static str) {
    setback(pattern, 500, pattern != DEAD);
}

/// The failing event is both the first of a new group and the last of a quiet partition.
fn setback(pattern: &'static str, refusal: u16, parks: bool) {
    let (pipe, handler) = (Pipe::new(pattern), Server::start(refusing("A1", refusal)));
    pipe.send("A1");
    let (mut app, code) = (
        pipe.run(&handler, &["--backoff", "1h"]),
        format!("http-{refusal}"),
    );
    if pattern == STOP {
        app.wait()
            .expect(3, &[&pipe.source, "partition 0 offset 0", &code]);
        return assert_eq!(pipe.offset(), Some(0));
    }
    let stored = pipe
        .kafka
        .expect(if parks { &pipe.retry } else { &pipe.dead }, 1)
        .remove(0);
    assert_eq!(
        (text(&stored.value), stored.header("siding.error.code")),
        ("A1".into(), code)
    );
    assert_eq!(
        (
            stored.header("siding.attempts"),
            stored.header("siding.error.reason")
        ),
        ("1".into(), "no".into())
    );
    if parks {
        wait_until("the marker", || {
            pipe.kafka
                .markers(&pipe.redirected)
                .contains_key(&stored.header("siding.id"))
        });
    }

    pipe.send("A2 B1");
    let holds = parks && pattern == ORDERED;
    assert_eq!(
        pipe.outputs_by_key(if holds { 1 } else { 2 }),
        if holds { vec!["B1"] } else { vec!["A2", "B1"] }
    );
    if holds {
        let behind = pipe.kafka.expect(&pipe.retry, 2).remove(1);
        assert_eq!(
            (
                behind.header("siding.attempts"),
                behind.header("siding.error.code")
            ),
            ("0".into(), "held".into())
        );
        assert!(handler.calls_of("A2").is_empty());
    }
    app.stop();
    assert_eq!(pipe.offset(), Some(3));
}

under!(unavailable_waits: all);
fn unavailable_waits(pattern: &'static str) {
    let (pipe, handler) = (Pipe::new(pattern), Server::start(|_| status(503)));
    pipe.send("A1 A2");
    let app = pipe.run(&handler, &["--max-attempts", "1"]);
    handler.wait_for_calls("A1", 5);
    app.wait_for_log("offset 0 waits for the handler");
    assert_eq!(pipe.offset(), Some(0));
    handler.now(Call::echo);
    assert_eq!(pipe.outputs(2), ["A1", "A2"]);
    assert!(handler.calls().iter().all(|call| call.attempt() == 1));
    assert!(pipe.kafka.read(&pipe.dead).is_empty() && pipe.kafka.read(&pipe.retry).is_empty());
}

under!(attempts_run_out_at_the_limit_and_the_key_goes_on: parking);
fn attempts_run_out_at_the_limit_and_the_key_goes_on(pattern: &'static str) {
    let (pipe, handler) = (Pipe::new(pattern), Server::start(refusing("A1", 409)));
    pipe.send("A1 A2");
    let _app = pipe.run(&handler, &["--max-attempts", "3"]);
    assert_eq!(pipe.dead_letters(1)[0].header("siding.attempts"), "3");
    assert_eq!(pipe.outputs(1), ["A2"]);
    pipe.drained();
    assert_eq!(handler.attempts("A1"), [1, 2, 3]);
}

under!(by_default_attempts_run_out_only_under_retry_topic: parking);
fn by_default_attempts_run_out_only_under_retry_topic(pattern: &'static str) {
    let (pipe, handler) = (Pipe::new(pattern), Server::start(refusing("A1", 409)));
    pipe.send("A1");
    let _app = pipe.run(&handler, &["--backoff", "5ms"]);
    if pattern == RETRY {
        assert_eq!(pipe.dead_letters(1)[0].header("siding.attempts"), "20");
    } else {
        handler.wait_for_calls("A1", 40);
        assert_eq!(
            (pipe.parked(1).len(), pipe.kafka.read(&pipe.dead).len()),
            (1, 0)
        );
    }
}

under!(keys_or_partitions_are_handled_side_by_side: all);
fn keys_or_partitions_are_handled_side_by_side(pattern: &'static str) {
    let pipe = Pipe::on(broker::shared(), pattern, 2);
    let gate = Gate::default();
    let held = gate.clone();
    let handler = Server::start(move |call| match call.value() {
        "A1" => call.echo().behind(&held),
        _ => call.echo(),
    });
    pipe.kafka.send(
        &pipe.source,
        ["A1", "A2", "B1"].map(|name| rec(&name[..1], name).on(0)),
    );
    let _app = pipe.run(&handler, &["--handler-timeout", "10m"]);
    handler.wait_for_calls("A1", 1);
    pipe.kafka.send(&pipe.source, [rec("A", "elsewhere").on(1)]);
    pipe.outputs(if pattern == STOP { 1 } else { 2 });
    let waits = |name| handler.calls_of(name).is_empty();
    assert_eq!(
        [waits("A2"), waits("B1"), waits("elsewhere")],
        [true, pattern == STOP, false]
    );
    gate.open();
    pipe.outputs(4);
}

under!(a1_is_not_ready_a2_follows_b_goes_on_and_one_event_is_malformed: all);
fn a1_is_not_ready_a2_follows_b_goes_on_and_one_event_is_malformed(pattern: &'static str) {
    let pipe = Pipe::new(pattern);
    let handler = Server::start(|call| {
        if call.value() == "A1" {
            status(409)
        } else {
            refusing("B?", 400)(call)
        }
    });
    pipe.send("B1 A1 A2 B? B2");
    let attempts: &[&str] = if pattern == RETRY {
        &["--max-attempts", "unlimited"]
    } else {
        &[]
    };
    let mut app = pipe.run(&handler, attempts);
    let (meanwhile, in_the_end, dead): (&[&str], &[&str], &[&str]) = match pattern {
        STOP => {
            app.wait().expect(3, &["offset 1"]);
            (&["B1"], &["B1"], &[])
        }
        DEAD => (&["A2", "B1", "B2"], &["A2", "B1", "B2"], &["A1", "B?"]),
        RETRY => (&["A2", "B1", "B2"], &["A2", "A1", "B1", "B2"], &["B?"]),
        _ => (&["B1", "B2"], &["A1", "A2", "B1", "B2"], &["B?"]),
    };
    assert_eq!(pipe.outputs_by_key(meanwhile.len()), meanwhile);
    handler.now(Call::echo);
    assert_eq!(pipe.outputs_by_key(in_the_end.len()), in_the_end);
    assert_eq!(values(&pipe.dead_letters(dead.len())), dead);

    if pattern == ORDERED {
        pipe.drained();
        sleep_ms(1000);
        pipe.send("A3");
        assert_eq!(pipe.outputs(5)[4], "A3");
        assert_eq!(
            values(&pipe.kafka.read(&pipe.retry)),
            ["A1", "A2"],
            "the key is back with the main app"
        );
    }
}
