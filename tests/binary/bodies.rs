//! What a request says of its body, and what an output says of its own.

use std::process::Command;

use siding_rig::pipe::*;

fn header_names(record: &Rec) -> Vec<String> {
    record
        .headers
        .iter()
        .map(|(name, _)| String::from_utf8_lossy(name).into_owned())
        .collect()
}

fn wait_for_port(port: &str) {
    wait_until("the server", || {
        std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
    });
}

#[test]
fn fastapi_with_a_model_gets_json_and_tombstones_and_check_finds_a_wrong_path() {
    let (pipe, port) = (Pipe::new(ORDERED), siding_rig::free_port().to_string());
    let mut uvicorn = Command::new(siding_rig::root().join("target/venv/bin/python"));
    uvicorn.args([
        "-Bm",
        "uvicorn",
        "--app-dir",
        "examples/handlers",
        "prices_fastapi:app",
        "--port",
        &port,
    ]);
    let _server = Process::start(uvicorn.env("PRICES", "examples/prices.json"));
    wait_for_port(&port);

    let order = |item: &str| rec(item, format!(r#"{{"item":"{item}","qty":2}}"#));
    let tombstone = Rec {
        value: None,
        ..order("beans")
    };
    pipe.kafka.send(
        &pipe.source,
        [
            order("pears"),
            tombstone,
            rec("beans", r#"{"qty":"two"}"#),
            order("beans"),
        ],
    );
    let url = format!("http://127.0.0.1:{port}/orders");
    let _app = pipe.start(&["--handler", &url]);
    assert_eq!(pipe.outputs(1), [r#"{"item":"beans","cents":170}"#]);
    assert_eq!(values(&pipe.dead_letters(1)), [r#"{"qty":"two"}"#]);
    assert_eq!(pipe.parked(1)[0]["code"], "no-price");

    let check = |url: &str| {
        Process::start(
            binary()
                .arg("check")
                .args(pipe.flags())
                .args(["--handler", url]),
        )
        .wait()
    };
    assert!(
        check(&url)
            .expect(0, &[])
            .stdout
            .contains("not tried: handing over an event")
    );
    check(&url.replace("orders", "order")).expect(1, &["404", "check the path"]);
}

#[test]
fn a_request_says_what_its_body_is() {
    let (pipe, handler) = (Pipe::new(STOP), Server::start(|_| status(204)));
    let events = [
        (rec("A", r#" {"a": [1]} "#), "application/json - 12"),
        (rec("A", "{broken"), "application/octet-stream - 7"),
        (rec("A", b"\"\xff\""), "application/octet-stream - 3"),
        (
            rec("A", "{}").with("Content-Type", "text/plain"),
            "text/plain - 2",
        ),
        (
            rec("A", [0x1f, 0x8b]).with("content-encoding", "gzip"),
            "application/octet-stream gzip 2",
        ),
        (
            rec("A", "{}").with("content-encoding", "UTF-8"),
            "application/json - 2",
        ),
        (rec("A", ""), "application/octet-stream - 0"),
        (Rec::default(), "- - 0"),
    ];
    pipe.kafka
        .send(&pipe.source, events.clone().map(|(event, _)| event));
    let _app = pipe.run(&handler, &[]);
    pipe.drained();

    let described = |call: &Call| {
        let header = |name| {
            call.headers
                .get(name)
                .map_or("-", |value| value.to_str().unwrap())
        };
        ["content-type", "content-encoding", "content-length"]
            .map(header)
            .join(" ")
    };
    assert_eq!(
        handler.calls().iter().map(described).collect::<Vec<_>>(),
        events.map(|(_, expected)| expected)
    );
}

#[test]
fn an_output_does_not_inherit_what_described_the_old_value() {
    let pipe = Pipe::new(STOP);
    let handler = Server::start(|call| match call.value() {
        "same" => call.echo(),
        "plain" => status(200)
            .body("new")
            .header("content-type", "text/plain")
            .header("siding-key", "other"),
        _ => status(200)
            .body("new")
            .header("content-encoding", "br")
            .header("ce-id", "a%20b"),
    });
    let names = [
        "tenant",
        "content-type",
        "content-encoding",
        "__value_schema_id",
        "__key_schema_id",
        "ce_id",
    ];
    let event = |value| {
        names
            .iter()
            .fold(rec("A", value), |event, name| event.with(name, "old"))
    };
    pipe.kafka
        .send(&pipe.source, ["same", "plain", "described"].map(event));
    let _app = pipe.run(&handler, &[]);

    let outputs = pipe.kafka.expect(&pipe.target, 3);
    assert_eq!(header_names(&outputs[0]), names);
    assert_eq!(
        outputs[1].headers,
        rec("", "")
            .with("tenant", "old")
            .with("content-type", "text/plain")
            .headers
    );
    assert_eq!(
        header_names(&outputs[2]),
        [
            "tenant",
            "__key_schema_id",
            "ce_id",
            "content-encoding",
            "content-type"
        ]
    );
    assert_eq!(
        [
            outputs[2].header("ce_id"),
            outputs[2].header("content-encoding")
        ],
        ["a b", "br"]
    );
}

#[test]
fn a_childs_output_does_not_inherit_it_either() {
    let pipe = Pipe::new(STOP);
    let order = rec("A", r#"{"item":"beans","qty":2}"#)
        .with("tenant", "a")
        .with("__value_schema_id", "7");
    pipe.kafka.send(&pipe.source, [order]);
    let _app = pipe.start(&[
        "--exec",
        "python3 examples/handlers/prices.py examples/prices.json",
    ]);
    assert_eq!(
        header_names(&pipe.kafka.expect(&pipe.target, 1)[0]),
        ["tenant"]
    );
}

#[test]
fn an_output_keeps_its_events_timestamp_where_target_would_take_it_and_keep_it() {
    const HOUR: i64 = 3_600_000;
    let limits = [
        ("retention.ms", "36000000"),
        ("message.timestamp.before.max.ms", "18000000"),
    ];
    for limit in limits {
        let pipe = Pipe::new(RETRY);
        let handler = Server::start(|call| {
            if call.value() == "retried" && call.attempt() == 1 {
                status(409)
            } else {
                call.echo()
            }
        });
        pipe.kafka.alter(&pipe.target, &[limit]);
        let began = now();
        let aged = |value, hours| Rec {
            timestamp: began - hours * HOUR,
            ..rec(value, value)
        };
        pipe.kafka.send(
            &pipe.source,
            [aged("young", 1), aged("old", 20), aged("retried", 2)],
        );
        let _app = pipe.run(&handler, &[]);

        let outputs = pipe.kafka.expect(&pipe.target, 3);
        let timestamp = |value: &str| {
            outputs
                .iter()
                .find(|output| text(&output.value) == value)
                .unwrap()
                .timestamp
        };
        assert_eq!(
            [timestamp("young"), timestamp("retried")],
            [began - HOUR, began - 2 * HOUR]
        );
        assert!(timestamp("old") >= began, "{limit:?}");
    }
}

#[test]
fn headers_that_overflow_node_are_named_and_can_be_left_out() {
    let (pipe, port) = (Pipe::new(DEAD), siding_rig::free_port().to_string());
    let _node = Process::start(Command::new("node").args([
        "examples/handlers/prices.mjs",
        "examples/prices.json",
        &port,
    ]));
    wait_for_port(&port);
    let url = format!("http://127.0.0.1:{port}/");
    pipe.kafka.send(
        &pipe.source,
        [rec("A", r#"{"item":"beans","qty":2}"#).with("trail", "x".repeat(20_000))],
    );

    let mut app = pipe.start(&["--handler", &url]);
    let reason = pipe.dead_letters(1)[0].header("siding.error.reason");
    assert!(
        reason.contains("headers are too large") && reason.contains("--pass-headers"),
        "{reason}"
    );
    app.stop();
    pipe.ask("dead-letters replay --all");
    let _app = pipe.start(&["--handler", &url, "--pass-headers", "none"]);
    assert_eq!(
        pipe.kafka.expect(&pipe.target, 1)[0].header("trail").len(),
        20_000
    );
}

#[test]
fn pass_headers_chooses_by_name() {
    let (pipe, handler) = (Pipe::new(DEAD), Server::start(Call::echo));
    pipe.kafka.send(
        &pipe.source,
        [rec("A", "A1")
            .with("Tenant", "a")
            .with("other", "b")
            .with("user", "c")],
    );
    let _app = pipe.run(&handler, &["--pass-headers", "tenant, user"]);
    let call = handler.wait_for_calls("A1", 1).remove(0);
    assert_eq!(
        Vec::from_iter(call.headers.get_all("siding-header")),
        ["Tenant=a", "user=c"]
    );
}
