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
    pipe.kafka.send(
        &pipe.source,
        [
            rec("A", "{}").on(2),
            rec("B", "{bad")
                .with("tenant", "north")
                .with("dead-letter-policy", "ours")
                .on(2),
        ],
    );
    let mut java = jars::compiled("tests/rig/writers", jars::QUICK_START, "Writers");
    let mut running =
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
    assert!(
        tool != "spring-retry" || listed["attempts"] == 3,
        "{listed}"
    );

    // The tool would fail on the event again.
    running.kill();
    let replay = [
        "dead-letters",
        "replay",
        "--all",
        "--topic",
        &dead,
        "-b",
        &pipe.kafka.brokers,
    ];
    siding(&replay).expect(
        0,
        &[&format!("Every reader of topic {} will see", pipe.source)],
    );
    assert_eq!(read(pipe.kafka, &["replay", "--all"], &dead)[0]["count"], 0);
    let events = pipe.kafka.expect(&pipe.source, 3);
    let content = |event: &Rec| {
        (
            event.partition,
            event.key.clone(),
            event.value.clone(),
            event.headers.clone(),
        )
    };
    assert_eq!(content(&events[2]), content(&events[1]));
    assert!(read(pipe.kafka, &["list"], &dead).is_empty());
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
        ("exception-class-name", "a.EarlierHop"),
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

    let replay = |id: &str| {
        siding(&[
            "dead-letters",
            "replay",
            "--id",
            id,
            "--topic",
            &pipe.target,
            "-b",
            &pipe.kafka.brokers,
        ])
    };
    replay("0:2").expect(2, &["names no original topic"]);
    replay("0:1").expect(0, &[]);
    assert_eq!(
        values(&pipe.kafka.expect(&pipe.source, 3)),
        ["A0", "A1", "A1"]
    );

    pipe.kafka.send(
        &pipe.target,
        [with(Rec::default(), "__dlq.errors.", &shared)],
    );
    pipe.kafka.delete_records(&pipe.source, 0, 2);
    replay("0:3").expect(2, &["no longer has the event"]);
}

#[test]
fn a_replay_that_is_killed_or_raced_writes_each_event_back_once() {
    const COUNT: usize = 30_000;
    let pipe = Pipe::on(broker::shared(), DEAD, 2);
    let letter = |n: usize| {
        rec((n % 50).to_string(), n.to_string())
            .with("__connect.errors.topic", &pipe.source)
            .with("__connect.errors.partition", "1")
    };
    pipe.kafka.send(&pipe.target, (0..COUNT).map(letter));
    let start = || {
        Process::start(binary().args([
            "dead-letters",
            "replay",
            "--all",
            "--topic",
            &pipe.target,
            "-b",
            &pipe.kafka.brokers,
        ]))
    };

    let mut killed = start();
    wait_until("a part of the replay", || {
        pipe.kafka.end(&pipe.source, 1) > 6000
    });
    killed.kill();
    let racers = [start(), start()].map(|mut racer| racer.wait().status);
    assert!(racers.contains(&Some(0)));
    assert_eq!(
        read(pipe.kafka, &["replay", "--all"], &pipe.target)[0]["count"],
        0
    );

    let mut numbers: Vec<usize> = values(&pipe.kafka.expect(&pipe.source, COUNT))
        .iter()
        .map(|number| number.parse().unwrap())
        .collect();
    numbers.sort_by_key(|number| number % 50);
    assert!(
        numbers
            .into_iter()
            .eq((0..50).flat_map(|key| (key..COUNT).step_by(50)))
    );
    let audit = siding(&[
        "audit",
        "--topic",
        &pipe.target,
        "-b",
        &pipe.kafka.brokers,
        "--json",
    ])
    .json();
    assert_eq!(audit[0]["finished"], false);
}

#[test]
fn sidings_own_dead_letters_are_changed_only_through_their_pipeline() {
    let (pipe, handler) = (Pipe::new(DEAD), Server::start(|_| status(400)));
    pipe.send("A1");
    let _app = pipe.run(&handler, &[]);
    pipe.dead_letters(1);
    for action in ["replay", "archive"] {
        siding(&[
            "dead-letters",
            action,
            "--all",
            "--topic",
            &pipe.dead,
            "-b",
            &pipe.kafka.brokers,
        ])
        .expect(2, &["--group"]);
    }
}

#[test]
fn a_share_groups_letters_are_replayed_from_their_places_in_any_order() {
    let (pipe, other) = (Pipe::new(DEAD), Pipe::new(DEAD));
    for topic in [&pipe.source, &other.source] {
        pipe.kafka
            .send(topic, (0..600).map(|n| rec("A", n.to_string())));
    }
    let offsets = || (0..50).map(|n| n * 77 % 600);
    let letter = |topic: &str, offset: usize| {
        Rec::default()
            .with("__dlq.errors.topic", topic)
            .with("__dlq.errors.partition", "0")
            .with("__dlq.errors.offset", offset.to_string())
    };
    let letters =
        offsets().flat_map(|offset| [letter(&pipe.source, offset), letter(&other.source, offset)]);
    pipe.kafka.send(&pipe.target, letters);

    assert_eq!(
        read(pipe.kafka, &["replay", "--all"], &pipe.target)[0]["count"],
        100
    );
    let expected = Vec::from_iter(offsets().map(|offset| offset.to_string()));
    for topic in [&pipe.source, &other.source] {
        assert_eq!(values(&pipe.kafka.expect(topic, 650))[600..], expected);
    }
}
