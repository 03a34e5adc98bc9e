//! Where an output goes, and the headers that pass between a record and an HTTP call.

use siding_rig::pipe::*;

#[test]
fn an_output_goes_to_the_target_that_it_names_and_to_no_other_topic() {
    let pipe = Pipe::new(ORDERED);
    let second = format!("{}-second", pipe.target);
    pipe.kafka.create(&second, 3, &[]);
    let (named, source) = (second.clone(), pipe.source.clone());
    let handler = Server::start(move |call| match call.value() {
        "B1" => call
            .echo()
            .header("siding-target", &named)
            .header("siding-header", "tenant=a%20b"),
        "C1" => call.echo().header("siding-target", &source),
        _ => call.echo(),
    });
    pipe.send("A1 B1 C1");
    let _app = pipe.run(&handler, &["--target", &second]);

    let routed = pipe.kafka.expect(&second, 1);
    assert_eq!(
        (pipe.outputs(1), values(&routed)),
        (vec!["A1".into()], vec!["B1".into()])
    );
    assert_eq!(
        (routed[0].header("tenant"), routed[0].headers.len()),
        ("a b".into(), 1)
    );
    assert_eq!(pipe.parked(1)[0]["offset"], 2);
}

#[test]
fn cloud_events_reach_an_http_handler_in_binary_mode() {
    let (pipe, handler) = (
        Pipe::new(ORDERED),
        Server::start(|call| call.echo().header("ce-type", "order.priced")),
    );
    pipe.kafka.send(
        &pipe.source,
        [rec("A", "{}")
            .with("ce_specversion", "1.0")
            .with("ce_type", "order.made")],
    );
    let _app = pipe.run(&handler, &[]);
    assert_eq!(
        pipe.kafka.expect(&pipe.target, 1)[0].header("ce_type"),
        "order.priced"
    );
    let call = &handler.calls()[0];
    assert_eq!(
        (call.header("ce-specversion"), call.header("ce-type")),
        ("1.0", "order.made")
    );
}
