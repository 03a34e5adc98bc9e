//! Retries, rebalances and exits each keep their own time. The bounds here are wide: they tell one
//! behaviour from another, and measure no speed.

use siding_rig::pipe::*;

under!(a_member_that_joins_neither_skips_nor_charges_a_retry: parking);
fn a_member_that_joins_neither_skips_nor_charges_a_retry(pattern: &'static str) {
    let pipe = Pipe::on(broker::shared(), pattern, 2);
    let handler = Server::start(|_| status(409).after_ms(300));
    pipe.kafka
        .send(&pipe.source, [rec("A", "A1").on(0), rec("B", "B1").on(1)]);
    let _first = pipe.run(&handler, &["--max-attempts", "unlimited"]);
    handler.wait_for_calls("A1", 2);
    let second = pipe.run(
        &handler,
        &["--max-attempts", "unlimited", "--instance-id", "two"],
    );
    second.wait_for_log(&format!("took over topic {}", pipe.retry));
    sleep_ms(1000);
    handler.now(Call::echo);
    pipe.outputs(2);
    for name in ["A1", "B1"] {
        let mut attempts = handler.attempts(name);
        attempts.dedup();
        assert!(
            attempts.iter().copied().eq(1..=attempts.len() as i64),
            "{attempts:?}"
        );
    }
}

#[test]
fn long_calls_and_delays_cause_no_rebalance() {
    let pipe = Pipe::new(ORDERED);
    let handler = Server::start(|call| {
        if (call.value(), call.attempt()) == ("A1", 1) {
            status(409)
        } else {
            call.echo()
        }
        .after_ms(4000)
    });
    pipe.send("A1 A2 B1 B2 B3 B4");
    let mut app = pipe.run(
        &handler,
        &["-X", "max.poll.interval.ms=10000", "--backoff", "30s"],
    );
    assert_eq!(pipe.outputs(6), ["B1", "B2", "B3", "B4", "A1", "A2"]);
    assert_eq!(
        (
            handler.calls().len(),
            app.stop().stderr.matches("took over").count()
        ),
        (7, 2)
    );
}

under!(a_long_delay_holds_up_no_short_one: parking);
fn a_long_delay_holds_up_no_short_one(pattern: &'static str) {
    let pipe = Pipe::new(pattern);
    let handler = Server::start(|call| match (call.value(), call.attempt()) {
        ("long", _) => status(409).header("retry-after", "60"),
        (_, 1) => status(409),
        _ => call.echo(),
    });
    pipe.send("long");
    let _app = pipe.run(&handler, &["--backoff", "1s"]);
    pipe.parked(1);
    pipe.kafka.send(
        &pipe.source,
        (0..100).map(|n| rec(n.to_string(), n.to_string())),
    );
    pipe.outputs(100);
    for n in 0..100 {
        let calls = handler.calls_of(&n.to_string());
        assert!(calls.len() == 2 && (1000..15_000).contains(&(calls[1].at - calls[0].at)));
    }
    assert_eq!(handler.attempts("long"), [1]);
}

#[test]
fn sigterm_does_not_wait_for_a_backoff_or_a_call() {
    let pipe = Pipe::new(ORDERED);
    let handler = Server::start(|call| {
        if call.value() == "A1" {
            status(409)
        } else {
            call.echo().after_ms(600_000)
        }
    });
    pipe.send("A1 B1");
    let mut app = pipe.run(&handler, &["--backoff", "10m", "--handler-timeout", "10m"]);
    handler.wait_for_calls("B1", 1);
    pipe.parked(1);
    app.signal(Signal::INT);
    app.wait_long(10).expect(0, &[]);
    assert_eq!((pipe.offset(), pipe.markers().len()), (Some(1), 1));
}

#[test]
fn a_rolling_restart_under_load_loses_and_doubles_nothing() {
    let pipe = Pipe::on(broker::shared(), ORDERED, 4);
    let handler = Server::start(|call| {
        if call.value().ends_with("77") && call.attempt() < 3 {
            status(409)
        } else {
            call.echo().after_ms(5)
        }
    });
    let start = || pipe.start(&["--handler", &handler.url, "--backoff", "200ms"]);
    let mut apps = [start(), start()];
    for round in 0..3 {
        pipe.kafka.send(
            &pipe.source,
            (round * 3000..(round + 1) * 3000).map(|n| rec(format!("k{}", n % 50), n.to_string())),
        );
        handler.wait_for_calls(&(round * 3000 + 100).to_string(), 1);
        if let Some(app) = apps.get_mut(round) {
            app.stop();
            *app = start();
        }
    }
    pipe.drained();
    let mut next: Vec<usize> = (0..50).collect();
    for n in pipe
        .outputs(9000)
        .iter()
        .map(|value| value.parse::<usize>().unwrap())
    {
        assert_eq!(std::mem::replace(&mut next[n % 50], n + 50), n);
    }
}
