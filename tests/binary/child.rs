//! The contract of a child process.

use siding_rig::pipe::*;

/// A child that runs `body` for each event `e`, with `reply(**fields)` to answer it.
fn child(body: &str) -> (tempfile::NamedTempFile, String) {
    let (script, path) = file(format!(
        "import json, os, sys, time\nheld = []\ndef reply(to=None, **fields): print(json.dumps({{'id': (to or e)['id'], **fields}}), flush=True)\n\
         def echo(to=None): reply(to, outcome='ok', outputs=[{{'value': (to or e)['value']}}])\n\
         for line in sys.stdin:\n    e = json.loads(line)\n    {}\n",
        body.replace('\n', "\n    ")
    ));
    (script, format!("python3 {path}"))
}

#[test]
fn a_line_describes_the_event_and_outputs_take_what_they_leave_out() {
    let pipe = Pipe::new(ORDERED);
    let (_script, command) = child(
        "print('a stray line', flush=True)
if e['attempt'] == 1: reply(outcome='retry', code='no-price', reason='not yet', after_ms=50); continue
reply(outcome='ok', outputs=[{'value': line}, {'key': None, 'value_base64': '/w==', 'headers': [{'name_base64': '/g==', 'value': None}]}, {'key': 'k', 'value': None}])",
    );
    let event = Rec {
        timestamp: now(),
        ..rec([0xff], "é")
    }
    .with("tenant", [0xfe]);
    pipe.kafka.send(&pipe.source, [event.clone()]);
    let _app = pipe.start(&["--exec", &command, "--backoff", "10ms"]);

    let outputs = pipe.kafka.expect(&pipe.target, 3);
    let parked = pipe.kafka.read(&pipe.retry).remove(0);
    let expected = serde_json::json!({
        "id": 2, "topic": pipe.source, "partition": 0, "offset": 0, "timestamp": event.timestamp, "attempt": 2,
        "idempotency_key": parked.header("siding.idempotency"), "key_base64": "/w==", "value": "é",
        "headers": [{"name": "tenant", "value_base64": "/g=="}],
    });
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&text(&outputs[0].value)).unwrap(),
        expected
    );
    assert_eq!(
        (&outputs[0].key, &outputs[0].headers),
        (&event.key, &event.headers)
    );
    assert_eq!(
        (&outputs[1].key, &outputs[1].value, &outputs[1].headers),
        (&None, &Some(vec![0xff]), &vec![(vec![0xfe], None)])
    );
    assert_eq!(
        (text(&outputs[2].key), &outputs[2].value),
        ("k".into(), &None)
    );
    assert_eq!(
        (
            parked.header("siding.error.code"),
            parked.header("siding.error.reason")
        ),
        ("no-price".into(), "not yet".into())
    );
}

#[test]
fn replies_may_come_in_any_order() {
    let pipe = Pipe::new(DEAD);
    let (_script, command) =
        child("held.append(e)\nif len(held) == 3: [echo(one) for one in reversed(held)]");
    pipe.send("A1 B1 C1");
    let _app = pipe.start(&["--exec", &command]);
    assert_eq!(pipe.outputs_by_key(3), ["A1", "B1", "C1"]);
}

#[test]
fn only_the_event_that_kills_hangs_floods_or_confuses_the_child_has_failed() {
    let pipe = Pipe::new(DEAD);
    let (_script, command) = child(
        "if e['value'] == 'kills': os._exit(9)
if e['value'] == 'hangs': time.sleep(600)
while e['value'] == 'floods': sys.stdout.write('x' * 1000000)
reply(outcome='maybe') if e['value'] == 'confuses' else echo()",
    );
    pipe.send("A1 kills B1 C1 hangs D1 floods E1 confuses F1");
    // A timeout counts against an event only when it recurs while others succeed.
    let others = || {
        pipe.kafka
            .send(&pipe.source, (0..40).map(|n| rec(format!("Z{n}"), "Z")))
    };
    let app = pipe.start(&["--exec", &command, "--handler-timeout", "10s"]);
    app.wait_for_log("waits for the handler");
    others();
    assert_eq!(
        pipe.outputs_by_key(46)[..6],
        ["A1", "B1", "C1", "D1", "E1", "F1"]
    );
    let causes: Vec<_> = pipe
        .dead_letters(4)
        .iter()
        .map(|letter| {
            format!(
                "{} {}",
                text(&letter.value),
                letter.header("siding.error.code")
            )
        })
        .collect();
    assert_eq!(
        causes,
        [
            "kills child-died",
            "hangs timeout",
            "floods child-died",
            "confuses bad-reply"
        ]
    );
    assert!(app.peak_mib() < 400.0, "{} MiB", app.peak_mib());
}

#[test]
fn waiting_in_line_at_a_slow_child_is_no_timeout() {
    let pipe = Pipe::new(DEAD);
    let (_script, command) = child("time.sleep(0.7); echo()");
    pipe.send("A1 B1 C1 D1 E1 F1 G1 H1 I1 J1");
    let _app = pipe.start(&["--exec", &command, "--handler-timeout", "4s"]);
    pipe.outputs(10);
}

#[test]
fn a_child_that_cannot_start_is_an_outage() {
    let (pipe, (broken, path)) = (Pipe::new(DEAD), file(""));
    let (_script, command) = child("echo()");
    pipe.send("A1");
    let app = pipe.start(&[
        "--exec",
        &format!("test -e {path} && sleep 0.2 && exit 5; {command}"),
    ]);
    app.wait_for_log("the child ended with exit status: 5");
    drop(broken);
    assert_eq!(pipe.outputs(1), ["A1"]);
}

#[test]
fn a_command_that_does_not_exist_is_refused() {
    Pipe::new(DEAD)
        .start(&["--exec", "no-such-handler --fast"])
        .wait()
        .expect(2, &["no-such-handler", "not found"]);
}

#[test]
fn a_child_that_takes_longer_to_start_than_a_call_may_costs_no_attempt() {
    let (pipe, (_script, command)) = (Pipe::new(STOP), child("echo()"));
    pipe.send("A1");
    let _app = pipe.start(&[
        "--exec",
        &format!("sleep 9; {command}"),
        "--handler-timeout",
        "3s",
    ]);
    assert_eq!(pipe.outputs(1), ["A1"]);
}
