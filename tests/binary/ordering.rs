//! `--order-by` and `--filter`.

use serde_json::json;
use siding_rig::pipe::*;

fn order(number: usize, customer: &str) -> Rec {
    rec(
        number.to_string(),
        json!({"customer": customer, "n": number}).to_string(),
    )
}

#[test]
fn order_by_a_field_holds_through_a_kill() {
    let pipe = Pipe::new(ORDERED);
    let handler = Server::start(|call| {
        if call.number("siding-offset") == 0 {
            status(409)
        } else {
            call.echo()
        }
    });
    let flags = ["--order-by", "value.customer"];
    pipe.kafka.send(
        &pipe.source,
        [order(0, "ada"), order(1, "ada"), order(2, "bo")],
    );
    let mut first = pipe.run(&handler, &flags);
    pipe.parked(2);
    pipe.outputs(1);
    first.kill();

    pipe.kafka
        .send(&pipe.source, [order(3, "ada"), order(4, "bo")]);
    let mut second = pipe.run(&handler, &flags);
    pipe.parked(3);
    pipe.outputs(2);
    assert_eq!(pipe.ask("parked list --first --key ada")[0]["offset"], 0);
    second.stop();
    pipe.run(&handler, &["--order-by", "value.n"])
        .wait()
        .expect(2, &["--order-by"]);

    handler.now(Call::echo);
    let _third = pipe.run(&handler, &flags);
    let keys: Vec<_> = pipe
        .kafka
        .expect(&pipe.target, 5)
        .into_iter()
        .map(|output| output.key.unwrap())
        .collect();
    assert_eq!(keys, [b"2", b"4", b"0", b"1", b"3"]);
}

#[test]
fn order_by_none_holds_no_key() {
    let (pipe, handler) = (Pipe::new(ORDERED), Server::start(refusing("A1", 409)));
    pipe.send("A1 A2");
    let _app = pipe.run(&handler, &["--order-by", "none"]);
    assert_eq!(pipe.outputs(1), ["A2"]);
}

#[test]
fn a_filter_drops_what_is_false_and_rejects_what_it_fails_on() {
    let (pipe, handler) = (Pipe::new(ORDERED), Server::start(Call::echo));
    pipe.kafka.send(
        &pipe.source,
        [
            order(0, "ada"),
            order(1, "bo"),
            rec("2", "{}"),
            order(3, "bo"),
        ],
    );
    let _app = pipe.run(&handler, &["--filter", "value.customer == 'ada'"]);
    pipe.drained();
    assert_eq!((pipe.outputs(1).len(), handler.calls().len()), (1, 1));
    assert_eq!(
        pipe.dead_letters(1)[0].header("siding.error.code"),
        "filter"
    );
}

#[test]
fn an_event_with_no_order_key_is_rejected_and_a_wrong_expression_is_refused() {
    let (pipe, handler) = (Pipe::new(ORDERED), Server::start(Call::echo));
    pipe.run(&handler, &["--order-by", "valeu.id"])
        .wait()
        .expect(2, &["valeu at column 1"]);
    pipe.kafka
        .send(&pipe.source, [rec("0", "{}"), order(1, "ada")]);
    let _app = pipe.run(&handler, &["--order-by", "value.customer"]);
    assert_eq!(
        pipe.dead_letters(1)[0].header("siding.error.code"),
        "order-by"
    );
    assert_eq!(pipe.outputs(1).len(), handler.calls().len());
}

#[test]
fn order_by_a_field_holds_through_a_rebalance() {
    let pipe = Pipe::on(broker::shared(), ORDERED, 2);
    let handler = Server::start(|call| {
        if call.number("siding-offset") == 0 {
            status(409)
        } else {
            call.echo()
        }
    });
    let run = |id| {
        pipe.run(
            &handler,
            &["--order-by", "value.customer", "--instance-id", id],
        )
    };
    let send = |number| {
        pipe.kafka.send(
            &pipe.source,
            [0, 1].map(|partition| order(number, "ada").on(partition)),
        )
    };
    send(0);
    let _first = run("one");
    pipe.parked(2);
    let second = run("two");
    second.wait_for_log(&format!("took over topic {}", pipe.source));
    send(1);
    pipe.parked(4);
    assert!(
        handler
            .calls()
            .iter()
            .all(|call| call.number("siding-offset") == 0)
    );
    handler.now(Call::echo);
    pipe.outputs(4);
}
