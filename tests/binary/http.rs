//! The contract of an HTTP handler, and `--schema`.

use siding_rig::pipe::*;

#[test]
fn each_status_has_its_outcome() {
    let pipe = Pipe::new(RETRY);
    let handler = Server::start(|call| match call.value().split_once(' ') {
        Some((code, outcome)) => status(code.parse().unwrap())
            .header("siding-outcome", outcome)
            .body("out"),
        None if call.value() == "slow" => call.echo().after_ms(60_000),
        None => status(call.value().parse().unwrap()),
    });
    let (done, parked, dead) = (
        ["200", "204", "500 OK"],
        [
            "409",
            "423",
            "425",
            "408",
            "500",
            "504",
            "599",
            "200 retry",
            "slow",
        ],
        ["400", "413", "422", "200 reject"],
    );
    pipe.kafka.send(
        &pipe.source,
        [&done[..], &parked, &dead]
            .concat()
            .into_iter()
            .map(|value| rec(value, value)),
    );
    let _app = pipe.run(&handler, &["--backoff", "1h", "--handler-timeout", "8s"]);
    assert_eq!(values(&pipe.dead_letters(dead.len())), dead);
    let mut on_retry = pipe.kafka.expect(&pipe.retry, parked.len());
    on_retry.sort_by_key(|record| record.header("siding.offset").parse::<i64>().unwrap());
    assert_eq!(values(&on_retry), parked);
    assert_eq!(
        pipe.outputs(1),
        ["out"],
        "a success with no body has no output"
    );
}

#[test]
fn statuses_that_say_nothing_of_the_event_cost_no_attempt() {
    let statuses = [404, 429, 502, 503, 301, 401, 403, 405, 406, 407, 410, 415];
    let (pipe, handler) = (Pipe::new(STOP), Server::start(|_| status(200)));
    let seen = std::sync::Mutex::new(std::collections::HashSet::new());
    handler.now(move |call| {
        if seen.lock().unwrap().insert(call.body.clone()) {
            status(call.value().parse().unwrap())
        } else {
            call.echo()
        }
    });
    pipe.kafka.send(
        &pipe.source,
        statuses.map(|code| rec("A", code.to_string())),
    );
    let app = pipe.run(&handler, &[]);
    pipe.outputs(statuses.len());
    app.wait_for_log("404 Not Found, which is likely a misconfiguration");
    assert_eq!(
        handler
            .calls()
            .iter()
            .map(Call::attempt)
            .collect::<Vec<_>>(),
        [1; 24]
    );
}

#[test]
fn a_request_describes_the_original_event_and_a_reply_can_set_key_code_and_delay() {
    let pipe = Pipe::new(ORDERED);
    let handler = Server::start(|call| match call.attempt() {
        1 => status(409)
            .header("retry-after", "2")
            .header("siding-error-code", "no-price"),
        2 => status(409).header(
            "retry-after",
            &httpdate::fmt_http_date(
                std::time::SystemTime::now() + std::time::Duration::from_secs(3),
            ),
        ),
        _ => call.echo().header("siding-key", "new%20%FF"),
    });
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let event = Rec {
        timestamp: now() - 9000,
        ..rec("a b", "A1")
    }
    .with("Content-Type", "text/csv")
    .with("traceparent", trace);
    let invalid = rec("B", "B1")
        .with("content-type", "a\r\nb: c")
        .with("traceparent", "00-junk");
    pipe.kafka.send(&pipe.source, [invalid, event.clone()]);
    let url = handler.url.replace("//", "//user:p%40ss@");
    let _app = pipe.run(
        &handler,
        &["--handler", &url, "--handler-header", "X-Token: t0ken"],
    );

    assert_eq!(
        pipe.kafka.expect(&pipe.target, 2)[0].key,
        Some(b"new \xff".to_vec())
    );
    assert_eq!(
        pipe.kafka.read(&pipe.retry)[0].header("siding.error.code"),
        "no-price"
    );
    let calls = handler.calls_of("A1");
    assert!(calls.len() == 3 && calls.windows(2).all(|pair| pair[1].at - pair[0].at >= 2000));
    for call in &calls {
        let names = [
            "siding-topic",
            "siding-partition",
            "siding-offset",
            "siding-key",
            "content-type",
            "traceparent",
            "x-token",
            "authorization",
        ];
        assert_eq!(
            names.map(|name| call.header(name)),
            [
                &pipe.source,
                "0",
                "1",
                "a%20b",
                "text/csv",
                trace,
                "t0ken",
                "Basic dXNlcjpwQHNz"
            ]
        );
        assert_eq!(call.number("siding-timestamp"), event.timestamp);
    }
    let other = &handler.calls_of("B1")[0];
    assert!(
        other.header("content-type") == "application/octet-stream"
            && !other.headers.contains_key("traceparent")
    );
    assert_ne!(
        other.header("idempotency-key"),
        calls[0].header("idempotency-key")
    );
}

#[test]
fn another_group_has_other_idempotency_keys_and_may_have_no_target() {
    let (pipe, handler) = (Pipe::new(DEAD), Server::start(Call::echo));
    pipe.send("A1");
    let _first = pipe.run(&handler, &[]);
    let group = format!("{}2", pipe.group);
    let args = [
        "run",
        "--pattern",
        DEAD,
        "-b",
        &pipe.kafka.brokers,
        "--group",
        &group,
        "--source",
        &pipe.source,
        "--no-target",
        "--handler",
        &handler.url,
    ];
    let _second = Process::start(binary().args(args));
    let calls = handler.wait_for_calls("A1", 2);
    assert_ne!(
        calls[0].header("idempotency-key"),
        calls[1].header("idempotency-key")
    );
    wait_until("the commit", || {
        pipe.kafka.group(&group).lag(&pipe.source) == 0
    });
    pipe.outputs(1);
}

#[test]
fn a_reply_past_the_limit_is_a_reject() {
    let pipe = Pipe::new(DEAD);
    pipe.kafka
        .alter(&pipe.target, &[("max.message.bytes", "100000000")]);
    let huge = bytes::Bytes::from(vec![b'x'; 400 << 20]);
    let handler = Server::start(move |call| {
        if call.value() == "A1" {
            status(200).body(huge.clone())
        } else {
            call.echo()
        }
    });
    pipe.send("A1 A2");
    let app = pipe.run(&handler, &[]);
    assert_eq!(
        pipe.dead_letters(1)[0].header("siding.error.code"),
        "output-too-large"
    );
    assert_eq!(pipe.outputs(1), ["A2"]);
    assert!(app.peak_mib() < 250.0, "{} MiB", app.peak_mib());
}

#[test]
fn a_value_that_fails_the_schema_is_rejected_with_no_call() {
    let (pipe, handler) = (Pipe::new(ORDERED), Server::start(Call::echo));
    let (_file, schema) = file(
        "\u{feff}{\"type\": \"object\", \"properties\": {\"qty\": {\"type\": \"integer\"}}}\r\n",
    );
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let (good, bad) = (
        [r#"{"qty":1}"#.to_owned(), nested(100)],
        [
            r#"{"qty":"secret"}"#.to_owned(),
            "{".into(),
            nested(100_000),
        ],
    );
    pipe.kafka.send(
        &pipe.source,
        bad.iter().chain(&good).map(|value| rec("A", value)),
    );
    let _app = pipe.run(&handler, &["--schema", &schema]);
    assert_eq!(pipe.outputs(2), good);
    let dead = pipe.dead_letters(3);
    assert_eq!(
        dead.iter()
            .map(|letter| letter.header("siding.error.code"))
            .collect::<Vec<_>>(),
        ["schema", "not-json", "not-json"]
    );
    assert_eq!(
        dead[0].header("siding.error.reason"),
        r#"at "/qty": value is not of type "integer""#
    );
    assert_eq!(handler.calls().len(), 2);
}
