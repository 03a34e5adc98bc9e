//! Policies, limits and rights that the broker's administrator has set.

use std::sync::LazyLock;

use serde_json::json;
use siding_rig::pipe::*;
use siding_rig::rabbit::{PASSWORD, Rabbit};

use crate::{Queues, gaps};

pub static STRICT: LazyLock<Rabbit> =
    LazyLock::new(|| Rabbit::with("max_message_size = 10000\n", &["rabbitmq_management"]));

/// Sets a policy on the delay queue with this delay, and on all that is named after the work queue but itself.
pub fn set_policy(queues: &Queues<'_>, delay: &str, definition: &str) {
    let pattern = format!("^{}\\.|^siding\\.delay\\.{delay}$", queues.work);
    STRICT.control(&[
        "set_policy",
        "--apply-to",
        "queues",
        &queues.work,
        &pattern,
        definition,
    ]);
}

pub fn ready_at_second_call() -> Server {
    Server::start(|call| match (call.value(), call.attempt()) {
        ("bad", _) => status(400),
        (_, 1) => status(409),
        _ => call.echo(),
    })
}

#[test]
fn a_delivery_limit_is_used_up_neither_by_looking_nor_by_restarts() {
    let (queues, handler) = (
        Queues::on(&STRICT),
        Server::start(|call| status(if call.value() == "bad" { 400 } else { 503 })),
    );
    STRICT.control(&[
        "set_policy",
        "--apply-to",
        "queues",
        &queues.work,
        &queues.work,
        r#"{"delivery-limit": 2}"#,
    ]);
    STRICT.publish(&queues.work, ["bad", "A"]);
    for _ in 0..5 {
        let (calls, mut app) = (handler.calls_of("A").len(), queues.run(&handler, &[]));
        handler.wait_for_calls("A", calls + 1);
        wait_until("the dead letter", || STRICT.length(&queues.dead) > 0);
        app.kill();
    }
    for _ in 0..5 {
        assert!(!queues.ask(&["list"]).is_empty());
    }
    handler.now(Call::echo);
    let _app = queues.run(&handler, &[]);
    assert_eq!(queues.bodies(&queues.target, 1), ["A"]);
}

#[test]
fn a_ttl_policy_makes_no_retry_early() {
    let (queues, handler) = (Queues::on(&STRICT), ready_at_second_call());
    set_policy(&queues, "5001ms", r#"{"message-ttl": 1000}"#);
    STRICT.publish(&queues.work, ["A"]);
    let _app = queues.run(&handler, &["--backoff", "5001ms"]);
    queues.bodies(&queues.target, 1);
    assert!(gaps(&handler, "A")[0] >= 5001 && handler.attempts("A") == [1, 2]);
}

#[test]
fn an_output_above_the_brokers_limit_is_a_dead_letter_and_its_neighbours_are_called_once() {
    let queues = Queues::on(&STRICT);
    let handler = Server::start(|call| {
        if call.value() == "7" {
            status(200).body("x".repeat(20_000))
        } else {
            call.echo()
        }
    });
    STRICT.publish(&queues.work, 0..50);
    let mut app = queues.run(&handler, &[]);
    assert_eq!(STRICT.take(&queues.target, 49).len(), 49);
    let dead = STRICT.take(&queues.dead, 1).remove(0);
    assert_eq!(
        json!([dead["body"], dead["headers"]["siding.error.code"]]),
        json!(["7", "output-too-large"])
    );
    assert!(!app.stop().stderr.contains("connecting again") && handler.calls().len() == 50);
}

#[test]
fn a_user_who_may_not_write_takes_no_message_and_one_who_loses_the_right_halts() {
    let (queues, handler) = (Queues::on(&STRICT), Server::start(Call::echo));
    let (user, url) = (
        &queues.work,
        STRICT.url().replacen("siding", &queues.work, 1),
    );
    let may_write = |pattern| STRICT.control(&["set_permissions", user, ".*", pattern, ".*"]);
    STRICT.control(&["add_user", user, PASSWORD]);
    may_write(".*");
    let mut app = queues.run(&handler, &["--url", &url]);
    app.wait_for_log("consuming");

    may_write("^(?!amq\\.default$)");
    STRICT.publish(&queues.work, ["A"]);
    app.wait()
        .expect(3, &["halted at message", "ACCESS_REFUSED"]);
    queues
        .run(&handler, &["--url", &url])
        .wait()
        .expect(2, &["may not write"]);
    assert_eq!((handler.calls().len(), STRICT.length(&queues.work)), (1, 1));
}
