//! The topics that siding makes, accepts and refuses.

use siding_rig::pipe::*;

const KEEP: &[(&str, &str)] = &[("retention.ms", "-1")];
const COMPACT: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("min.compaction.lag.ms", "3600000"),
];

under!(only_the_topics_that_the_pattern_uses_are_made: all);
fn only_the_topics_that_the_pattern_uses_are_made(pattern: &'static str) {
    let pipe = Pipe::on(broker::shared(), pattern, 3);
    pipe.start(&["--handler", "forward"])
        .wait_for_log("took over");
    let made =
        [&pipe.redirected, &pipe.dead, &pipe.retry].map(|topic| pipe.kafka.leaders(topic).len());
    assert_eq!(
        made,
        match pattern {
            STOP => [3, 0, 0],
            DEAD => [3, 3, 0],
            _ => [3, 3, 3],
        }
    );
    assert_eq!(
        pipe.kafka.setting(&pipe.redirected, "cleanup.policy"),
        "compact"
    );
    assert_eq!(
        pipe.kafka
            .setting(&pipe.redirected, "min.compaction.lag.ms"),
        "3600000"
    );
    if pattern == ORDERED {
        assert_eq!(
            [&pipe.retry, &pipe.dead].map(|topic| pipe.kafka.setting(topic, "retention.ms")),
            ["-1", "-1"]
        );
    }
}

#[test]
fn a_topic_in_two_roles_is_refused() {
    for flag in [
        "--target",
        "--retry-topic",
        "--redirected-topic",
        "--dead-letter-topic",
    ] {
        let target: &[&str] = if flag == "--target" {
            &[]
        } else {
            &["--no-target"]
        };
        let args = [
            "run",
            "--pattern",
            ORDERED,
            "--group",
            "g",
            "--source",
            "orders",
            "--handler",
            "forward",
            flag,
            "orders",
        ];
        siding(&[&args, target].concat()).expect(2, &["--source", flag, "orders"]);
    }
}

#[test]
fn partition_counts_may_differ_and_source_may_grow() {
    let pipe = Pipe::on(broker::shared(), ORDERED, 6);
    pipe.kafka.create(&pipe.retry, 2, KEEP);
    pipe.kafka.create(&pipe.redirected, 2, COMPACT);
    pipe.kafka.create(&pipe.dead, 1, &[]);
    let handler = Server::start(|call| match (call.value(), call.attempt()) {
        ("bad", _) => status(400),
        ("first", 1) => status(409),
        _ => call.echo(),
    });
    let events = |partitions: std::ops::Range<i32>| {
        partitions.flat_map(|index| {
            ["first", "bad", "last"].map(|value| rec(index.to_string(), value).on(index))
        })
    };
    let _app = pipe.run(&handler, &["--start-from", "latest"]);
    wait_until("the starting positions", || {
        pipe.kafka.group(&pipe.group).offsets(&pipe.source) == [Some(0); 6]
    });
    pipe.kafka.send(&pipe.source, events(0..6));
    pipe.outputs(12);
    pipe.kafka.grow(&pipe.source, 8);
    pipe.kafka.send(&pipe.source, events(6..8));

    let outputs = pipe.kafka.expect(&pipe.target, 16);
    for key in 0..8 {
        let of_key: Vec<_> = outputs
            .iter()
            .filter(|output| text(&output.key) == key.to_string())
            .cloned()
            .collect();
        assert_eq!(values(&of_key), ["first", "last"]);
    }
    pipe.dead_letters(8);
    pipe.drained();
    for parked in pipe.kafka.read(&pipe.retry) {
        assert_eq!(
            parked.partition,
            Some(parked.header("siding.partition").parse::<i32>().unwrap() % 2)
        );
    }
}

#[test]
fn several_sources_keep_their_keys_apart() {
    let (pipe, handler) = (Pipe::new(ORDERED), Server::start(refusing("A1", 409)));
    let other = format!("{}2", pipe.source);
    pipe.kafka.create(&other, 1, &[]);
    pipe.send("A1");
    let _app = pipe.run(&handler, &["--source", &other]);
    pipe.parked(1);
    pipe.kafka.send(&other, [rec("A", "elsewhere")]);
    assert_eq!(pipe.outputs(1), ["elsewhere"]);
}

#[test]
fn a_topic_that_would_break_a_guarantee_is_refused_with_the_command_that_mends_it() {
    let pipe = Pipe::new(ORDERED);
    pipe.kafka.create(
        &pipe.retry,
        1,
        &[
            ("cleanup.policy", "compact"),
            ("retention.bytes", "1000000"),
        ],
    );
    pipe.kafka.create(&pipe.redirected, 2, &[]);
    pipe.kafka
        .create(&pipe.dead, 1, &[("cleanup.policy", "compact")]);
    let faults = [
        "has cleanup.policy=compact and retention.ms=604800000 and retention.bytes=1000000",
        "has cleanup.policy=delete",
        "has 1 partitions",
    ];
    let refusal = pipe
        .start(&["--handler", "forward"])
        .wait()
        .expect(2, &faults);
    let commands: Vec<_> = refusal
        .stderr
        .lines()
        .filter(|line| line.contains(".sh "))
        .collect();
    assert_eq!(commands.len(), 4);
    for command in commands {
        follow_advice(command, "");
    }
    pipe.send("A1");
    let _app = pipe.start(&["--handler", "forward"]);
    assert_eq!(pipe.outputs(1), ["A1"]);
}

#[test]
fn a_misspelt_topic_is_named_and_no_topic_is_made() {
    let pipe = Pipe::unmade(broker::shared(), ORDERED);
    pipe.start(&["--handler", "forward"]).wait().expect(
        2,
        &[
            &format!("{} does not exist", pipe.source),
            &format!("{} does not exist", pipe.target),
        ],
    );
    for topic in [
        &pipe.source,
        &pipe.target,
        &pipe.retry,
        &pipe.redirected,
        &pipe.dead,
    ] {
        assert!(pipe.kafka.leaders(topic).is_empty(), "{topic}");
    }
}

#[test]
fn a_wrong_broker_address_is_named() {
    let nowhere = Kafka::at(&format!("127.0.0.1:{}", siding_rig::free_port()));
    let exit = Pipe::unmade(&nowhere, ORDERED)
        .start(&["--handler", "forward"])
        .wait_long(20);
    exit.expect(
        1,
        &[
            "cannot reach Kafka",
            &nowhere.brokers,
            "Connection refused",
            "--brokers",
        ],
    );
}

#[test]
fn another_groups_redirected_topic_is_refused() {
    let (theirs, ours) = (Pipe::new(DEAD), Pipe::new(DEAD));
    theirs
        .start(&["--handler", "forward"])
        .wait_for_log("running");
    ours.start(&[
        "--handler",
        "forward",
        "--redirected-topic",
        &theirs.redirected,
    ])
    .wait()
    .expect(2, &["belongs to group", &theirs.group]);
}

#[test]
fn growing_retry_and_redirected_orphans_no_parked_event_and_no_replay() {
    let pipe = Pipe::on(broker::shared(), ORDERED, 2);
    pipe.kafka.create(&pipe.retry, 1, KEEP);
    pipe.kafka.create(&pipe.redirected, 1, COMPACT);
    let handler = Server::start(|call| status(if call.value() == "B1" { 400 } else { 409 }));
    pipe.kafka
        .send(&pipe.source, [rec("A", "A1").on(1), rec("B", "B1").on(1)]);
    let mut app = pipe.run(&handler, &[]);
    pipe.dead_letters(1);
    app.stop();
    pipe.ask("dead-letters replay --all");
    [&pipe.retry, &pipe.redirected]
        .iter()
        .for_each(|topic| pipe.kafka.grow(topic, 2));

    handler.now(refusing("A1", 409));
    pipe.kafka.send(&pipe.source, [rec("A", "A2").on(1)]);
    let app = pipe.run(&handler, &[]);
    assert_eq!(
        (pipe.outputs(1), pipe.parked(2).len()),
        (vec!["B1".into()], 2)
    );
    handler.now(Call::echo);
    assert!(
        pipe.outputs(3)
            .into_iter()
            .filter(|name| name != "B1")
            .eq(["A1", "A2"])
            && !app.stderr().contains("lost")
    );
}

#[test]
fn the_pause_and_the_claims_follow_a_redirected_topic_that_has_grown() {
    let (pipe, handler) = (
        Pipe::on(broker::shared(), DEAD, 2),
        Server::start(Call::echo),
    );
    pipe.kafka.create(&pipe.redirected, 1, COMPACT);
    pipe.kafka
        .send(&pipe.source, [rec("A", "A1").on(0), rec("B", "B1").on(1)]);
    let mut app = pipe.start(&["--handler", &handler.url]);
    pipe.outputs(2);
    app.stop();
    pipe.ask("pause");
    pipe.kafka.grow(&pipe.redirected, 2);
    pipe.kafka.delete_group(&pipe.group);
    pipe.kafka.group(&pipe.group).set_offset(&pipe.source, 0, 1);

    pipe.start(&["--handler", &handler.url])
        .wait()
        .expect(2, &["partition 1 before, but its offset there is gone"]);
    let records = pipe.kafka.read(&pipe.redirected);
    let is_new_pause = |record: &Rec| record.partition == Some(1) && text(&record.key) == "pause";
    assert!(records.iter().any(is_new_pause));
}
