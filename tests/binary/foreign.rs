//! Dead letters that other tools wrote. Spring Kafka, Kafka Streams and Kafka Connect write theirs
//! here and now.

use serde_json::{Value, json};
use siding_rig::jars;
use siding_rig::pipe::*;

fn read(kafka: &Kafka, words: &[&str], topic: &str) -> Vec<Value> {
    siding(
        &[
            &["dead-letters"],
            words,
            &["--topic", topic, "-b", &kafka.brokers, "--json"],
        ]
        .concat(),
    )
    .json()
}

/// Lets a tool fail on the event at offset 1 of partition 2, and checks what siding makes of that.
fn written_by(tool: &str, writer: &str, code: &str, reason: &str) {
    let pipe = Pipe::on(broker::shared(), DEAD, 3);
    let dead = format!("{}-dlt", pipe.source);
    pipe.kafka.create(&dead, 3, &[]);
    pipe.kafka
        .send(&pipe.source, [rec("A", "{}").on(2), rec("B", "{bad").on(2)]);
    let mut java = jars::compiled("tests/rig/writers", jars::QUICK_START, "Writers");
    let _tool =
        Process::start(java.args([tool, &pipe.kafka.brokers, &pipe.group, &pipe.source, &dead]));
    siding_rig::wait_long("the dead letter", 150, || pipe.kafka.read(&dead).pop());

    let listed = read(pipe.kafka, &["list"], &dead).remove(0);
    let found = ["writer", "topic", "partition", "offset", "key", "code"].map(|name| &listed[name]);
    assert_eq!(json!(found), json!([writer, pipe.source, 2, 1, "B", code]));
    assert!(
        listed["reason"].as_str().unwrap().contains(reason),
        "{listed}"
    );
    assert_eq!(read(pipe.kafka, &["groups"], &dead)[0]["code"], code);
    assert_eq!(
        read(pipe.kafka, &["show", listed["id"].as_str().unwrap()], &dead)[0]["value"],
        "{bad"
    );
}

#[test]
fn springs_recoverer() {
    written_by(
        "spring",
        "spring",
        "java.lang.IllegalStateException",
        "not an order",
    );
}

#[test]
fn springs_retry_topics_after_several_hops() {
    written_by(
        "spring-retry",
        "spring",
        "java.lang.IllegalStateException",
        "not an order",
    );
}

#[test]
fn kafka_streams() {
    written_by(
        "streams",
        "streams",
        "java.lang.IllegalStateException",
        "not an order",
    );
}

#[test]
fn kafka_connect() {
    written_by(
        "connect",
        "connect",
        "org.apache.kafka.connect.errors.DataException",
        "Converting byte[]",
    );
}

#[test]
fn smallrye_share_groups_and_records_with_no_headers() {
    let pipe = Pipe::new(DEAD);
    pipe.send("A0 A1");
    let with = |record: Rec, prefix: &str, headers: &[(&str, &str)]| {
        headers.iter().fold(record, |record, (name, value)| {
            record.with(&format!("{prefix}{name}"), value)
        })
    };
    let rye = [
        ("topic", "later-hop"),
        ("topic", "orders"),
        ("partition", "3"),
        ("offset", "41"),
        ("exception-class-name", "a.Boom"),
        ("reason", "why"),
    ];
    let shared = [
        ("topic", pipe.source.as_str()),
        ("partition", "0"),
        ("offset", "1"),
        ("message", "too often"),
        ("delivery.count", "5"),
    ];
    pipe.kafka.send(
        &pipe.target,
        [
            with(rec("k", "v"), "dead-letter-", &rye),
            with(Rec::default(), "__dlq.errors.", &shared),
            rec("k", "bare"),
        ],
    );

    let rows = read(pipe.kafka, &["list"], &pipe.target);
    let rows: Vec<_> = rows
        .iter()
        .map(|row| json!([row["topic"], row["offset"], row["code"], row["reason"]]))
        .collect();
    assert_eq!(
        json!(rows),
        json!([
            ["orders", 41, "a.Boom", "why"],
            [pipe.source, 1, "unknown", "too often"],
            [null, null, "unknown", ""]
        ])
    );
    assert_eq!(
        read(pipe.kafka, &["show", "0:1"], &pipe.target)[0]["value"],
        "A1",
        "the event is read from its origin"
    );
}
