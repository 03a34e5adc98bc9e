//! `siding dead-letters` on a queue.

use serde_json::json;
use siding_rig::pipe::*;
use siding_rig::web::{fetch, get};

use crate::{Queues, RABBIT};

#[test]
fn dead_letters_are_listed_without_loss_and_then_replayed_mended_and_archived() {
    let queues = Queues::on(&RABBIT);
    let handler = Server::start(|call| {
        status(400)
            .header("siding-error-code", &call.value()[..1])
            .body("why")
    });
    let _app = queues.run(&handler, &[]);
    RABBIT.publish(&queues.work, ["a1", "a2", "b1", "c1"]);
    RABBIT.wait_for_length(&queues.dead, 4);
    let ask = |args: &[&str]| queues.ask(args);

    // A quorum queue with the usual limit would have dropped them by now.
    for _ in 0..22 {
        assert_eq!(ask(&["list"]).len(), 4);
    }
    let groups = ask(&["groups"]);
    assert_eq!(
        (groups.len(), &groups[0]["code"], &groups[0]["count"]),
        (3, &"a".into(), &2.into())
    );
    let id = ask(&["list", "--code", "b"])[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let shown = ask(&["show", &id]).remove(0);
    assert_eq!(
        (&shown["value"], &shown["reason"]),
        (&"b1".into(), &"why".into())
    );

    assert_eq!(ask(&["replay", "--all", "--dry-run"])[0]["count"], 4);
    assert_eq!(
        ask(&["replay", "--code", "c"])[0]["count"],
        1,
        "it does not chase the dead letter that it makes"
    );
    let calls = handler.wait_for_calls("c1", 2);
    assert!(
        calls[1].attempt() == 1
            && calls[0].header("idempotency-key") != calls[1].header("idempotency-key")
    );
    let is_replay = |call: &Call| call.headers.contains_key("siding-replay");
    assert_eq!([is_replay(&calls[0]), is_replay(&calls[1])], [false, true]);
    RABBIT.wait_for_length(&queues.dead, 4);

    handler.now(Call::echo);
    let (_file, mended) = file("mended");
    assert_eq!(ask(&["replay", "--code", "a"])[0]["count"], 2);
    assert_eq!(
        ask(&["replay", "--id", &id, "--value-file", &mended])[0]["count"],
        1
    );
    assert_eq!(ask(&["archive", "--all"])[0]["count"], 1);
    let mut outputs = queues.bodies(&queues.target, 3);
    outputs.sort();
    assert_eq!(
        (outputs, ask(&["list"]).len()),
        (vec!["a1".into(), "a2".into(), "mended".into()], 0)
    );
}

#[test]
fn two_commands_at_once_each_see_all_dead_letters() {
    let (queues, handler) = (Queues::on(&RABBIT), Server::start(|_| status(400)));
    RABBIT.publish(&queues.work, 0..1000);
    let mut app = queues.run(&handler, &["--log-level", "error"]);
    RABBIT.wait_for_length(&queues.dead, 1000);
    app.stop();
    std::thread::scope(|threads| {
        let looks = [(); 2].map(|()| threads.spawn(|| queues.ask(&["list"])));
        let [first, second] = looks.map(|look| look.join().unwrap());
        assert!(first.len() == 1000 && first == second);
    });
}

#[test]
fn dead_letters_are_worked_in_chromium() {
    let queues = Queues::on(&RABBIT);
    let handler = Server::start(|call| status(400).header("siding-error-code", &call.value()[..1]));
    let _app = queues.run(&handler, &[]);
    RABBIT.publish(&queues.work, ["a1", "a2", "b1"]);
    RABBIT.wait_for_length(&queues.dead, 3);

    let console = queues.console();
    siding_rig::browser::run(
        "rabbitmq",
        &[("LINK", siding_rig::browser::link(&console))],
        |cue| match cue {
            "another letter" => RABBIT.publish(&queues.work, ["c1"]),
            _ => handler.now(Call::echo),
        },
    );
    let mut outputs = queues.bodies(&queues.target, 3);
    outputs.sort();
    assert_eq!(outputs, ["a1", "a2", "mended"]);
    assert!(queues.ask(&["list"]).is_empty());
}

#[test]
fn a_console_that_reads_while_it_changes_loses_nothing_and_takes_only_what_it_counted() {
    let (queues, handler) = (
        Queues::on(&RABBIT),
        Server::start(|call| status(400).header("siding-error-code", &call.value()[..1])),
    );
    RABBIT.publish(&queues.work, 1000..3000);
    let mut app = queues.run(
        &handler,
        &["--log-level", "error", "--max-rejects", "unlimited"],
    );
    RABBIT.wait_for_length(&queues.dead, 2000);
    app.stop();
    RABBIT.publish(&queues.dead, ["no id"]);

    let console = queues.console();
    let link = siding_rig::browser::link(&console);
    let api = |path: &str| link.replace("/?", &format!("/api/{path}"));
    siding_rig::wait_long("the first load", crate::LOOK_SECONDS, || {
        get(&api("page?")).1.find("\"dead_letters\":2001")
    });
    let plan = fetch(
        &api("plan?code=1&code=unknown&"),
        &[],
        Some(r#"{"action":"archive"}"#),
    )
    .1;
    RABBIT.publish(&queues.dead, ["no id"]);
    std::thread::scope(|threads| {
        let confirming = threads.spawn(|| fetch(&api("confirm?"), &[], Some(&plan)).1);
        while !confirming.is_finished() {
            get(&api("page?"));
            sleep_ms(50);
        }
        let answer = confirming.join().unwrap();
        assert!(answer.contains("\"count\":1001"), "{plan:.300}: {answer}");
    });
    assert_eq!(queues.ask(&["list"]).len(), 1001);
}

/// Queues with the dead letters `a1`, `a2` and `b1`, whose codes are their first letters.
fn with_three_dead_letters() -> Queues<'static> {
    let queues = Queues::on(&RABBIT);
    let handler = Server::start(|call| status(400).header("siding-error-code", &call.value()[..1]));
    let mut app = queues.run(&handler, &[]);
    RABBIT.publish(&queues.work, ["a1", "a2", "b1"]);
    RABBIT.wait_for_length(&queues.dead, 3);
    app.stop();
    queues
}

#[test]
fn a_queue_that_is_slow_to_answer_is_not_taken_for_empty() {
    let queues = with_three_dead_letters();
    std::thread::scope(|threads| {
        let listing = RABBIT.stall(&queues.dead, || {
            let listing = threads.spawn(|| queues.ask(&["list"]));
            sleep_ms(3000);
            listing
        });
        assert_eq!(listing.join().unwrap().len(), 3);
    });
}

#[test]
fn the_console_changes_a_queue_however_long_it_takes_to_read() {
    let queues = with_three_dead_letters();
    let console = queues.console();
    let link = siding_rig::browser::link(&console);
    let api = |path: &str| link.replace("/?", &format!("/api/{path}"));
    wait_until("the first load", || {
        get(&api("page?")).1.contains("\"dead_letters\":3")
    });
    let (_, plan) = fetch(&api("plan?code=a&"), &[], Some(r#"{"action":"archive"}"#));

    std::thread::scope(|threads| {
        let confirming = RABBIT.stall(&queues.dead, || {
            let confirming = threads.spawn(|| fetch(&api("confirm?"), &[], Some(&plan)));
            // This is longer than the console waits for the present state of a pipeline.
            sleep_ms(21_000);
            confirming
        });
        let (_, answer) = confirming.join().unwrap();
        assert!(answer.contains("\"count\":2"), "{answer}");
    });
    assert_eq!(queues.ask(&["list"]).len(), 1);
}

#[test]
fn dead_letters_of_every_priority_outlast_a_look_and_are_replayed_with_it() {
    let (queues, handler) = (Queues::on(&RABBIT), Server::start(|_| status(400)));
    let bodies = Vec::from_iter((0..400).map(|n| n.to_string()));
    let bodies = Vec::from_iter(bodies.iter().map(String::as_str));
    queues.publish(&bodies[..100], json!({"priority": 9}));
    queues.publish(&bodies[100..200], json!({"priority": 1}));
    queues.publish(&bodies[200..], json!({}));
    let mut app = queues.run(&handler, &["--log-level", "error"]);
    RABBIT.wait_for_length(&queues.dead, 400);
    app.stop();

    for _ in 0..2 {
        assert_eq!(queues.ask(&["list"]).len(), 400);
    }
    assert_eq!(queues.ask(&["replay", "--all"])[0]["count"], 400);
    for message in RABBIT.take(&queues.work, 400) {
        let priority = match message["body"].as_str().unwrap().parse().unwrap() {
            0..100 => Some(9),
            100..200 => Some(1),
            _ => None,
        };
        assert_eq!(message["priority"].as_u64(), priority, "{message}");
        assert!(message["headers"]["siding.round"].is_null(), "{message}");
    }
}

#[test]
fn a_replay_reaches_every_letter_although_those_that_fail_again_overtake() {
    let (queues, handler) = (Queues::on(&RABBIT), Server::start(|_| status(400)));
    let _app = queues.run(
        &handler,
        &["--log-level", "error", "--max-rejects", "unlimited"],
    );
    queues.publish(&["urgent"; 600], json!({"priority": 9}));
    RABBIT.wait_for_length(&queues.dead, 600);

    assert_eq!(queues.ask(&["replay", "--all"])[0]["count"], 600);
}

#[test]
fn a_look_drops_no_letter_when_others_expire_meanwhile() {
    let (queues, handler) = (Queues::on(&RABBIT), Server::start(|_| status(400)));
    let mut app = queues.run(&handler, &["--log-level", "error"]);
    RABBIT.publish(&queues.work, 0..250);
    RABBIT.wait_for_length(&queues.dead, 250);
    app.stop();
    // A message expires only at the head of its queue, and is counted until then.
    let expiring = json!({
        "do": "publish", "queue": queues.dead, "bodies": vec![""; 20], "properties": {"expiration": "1"},
    });
    RABBIT.pika(&RABBIT.url(), expiring);

    for _ in 0..2 {
        assert_eq!(queues.ask(&["list", "--code", "http-400"]).len(), 250);
    }
}

#[test]
fn other_writers_letters_are_told_apart_and_keep_the_brokers_headers_however_large() {
    let queues = with_three_dead_letters();
    queues.ask(&["archive", "--all"]);
    let publish = |properties| {
        let command = json!({"do": "publish", "queue": queues.dead, "bodies": ["same"], "properties": properties});
        RABBIT.pika(&RABBIT.url(), command);
    };
    publish(json!({"timestamp": 1_000_000_000, "headers": {"x-first-death-reason": "expired"}}));
    publish(json!({"timestamp": 1_700_000_000, "expiration": "600000"}));
    // This one fits a frame of 128 KiB, but not with one more header.
    publish(json!({"timestamp": 1_700_000_000, "headers": {"large": "x".repeat(131_000)}}));

    assert_eq!(
        queues.ask(&["archive", "--since", "2020-01-01"])[0]["count"],
        2
    );
    let left = RABBIT.take(&queues.dead, 1).remove(0);
    assert_eq!(
        json!([left["timestamp"], left["headers"]["x-first-death-reason"]]),
        json!([1_000_000_000, "expired"])
    );
}
