//! `siding console`. The steps in the browser are in `tests/browser`.

use siding_rig::pipe::*;
use siding_rig::web::{fetch, get};

pub fn link(console: &Process) -> String {
    wait_for("the link", || {
        console.stdout().strip_suffix('\n').map(str::to_owned)
    })
}

#[test]
fn it_wants_its_token_its_host_and_its_origin() {
    let pipe = Pipe::new(DEAD);
    pipe.start(&["--handler", "forward"])
        .wait_for_log("running");
    let mut console = Process::start(pipe.command("console").args([
        "--read-only",
        "--allow-host",
        "ops.example",
    ]));
    let link = link(&console);
    let (base, token) = link.split_once("/?token=").unwrap();
    assert!(base.starts_with("http://127.0.0.1:"));
    let (bearer, status) = (
        format!("Authorization: Bearer {token}"),
        format!("{base}/api/status"),
    );
    assert_eq!(
        [
            link.clone(),
            format!("{base}/"),
            status.clone(),
            format!("{status}?token=wrong")
        ]
        .map(|url| get(&url).0),
        [200, 401, 401, 401]
    );
    let headers = [
        &format!("Origin: {base}"),
        "Host: ops.example",
        "Host: other.example",
        "Host: 192.0.2.1",
        "Origin: http://other.example",
        "Origin: null",
    ];
    assert_eq!(
        headers.map(|header| fetch(&status, &[&bearer, header], None).0),
        [200, 200, 403, 403, 403, 403]
    );
    assert_eq!(
        fetch(
            &format!("{base}/api/plan"),
            &[&bearer],
            Some(r#"{"action":"archive","choice":{}}"#)
        )
        .0,
        403
    );
    console.stop();
}

#[test]
fn the_demo_serves_it_with_no_broker() {
    let demo = Process::start(binary().args(["demo", "--console"]));
    let link = link(&demo);
    let [status, plan, confirm] =
        ["status", "plan", "confirm"].map(|name| link.replace("/?", &format!("/api/{name}?")));
    let counts = |counts: [u64; 3]| {
        wait_until("the counts", || {
            let body: serde_json::Value = serde_json::from_str(&get(&status).1).unwrap();
            ["lag", "parked", "dead_letters"].map(|name| body["status"][name].as_u64())
                == counts.map(Some)
        });
    };
    counts([0, 3, 1]);
    let planned = fetch(&plan, &[], Some(r#"{"action":"skip","choice":{}}"#)).1;
    assert_eq!(
        [(); 2].map(|()| fetch(&confirm, &[], Some(&planned)).0),
        [200, 409],
        "a plan is carried out once"
    );
    counts([0, 0, 4]);
}

#[test]
fn its_main_paths_work_in_chromium() {
    let (busy, empty, odd_values) = (Pipe::new(ORDERED), Pipe::new(ORDERED), Pipe::new(DEAD));
    let picky =
        Server::start(|call| status(400).header("siding-error-code", call.header("siding-key")));
    let null = Rec {
        value: None,
        ..rec("null", "")
    };
    odd_values.kafka.send(
        &odd_values.source,
        [
            rec("lines", "a\r\nb\rc"),
            null,
            rec("first", "1"),
            rec("second", "2"),
        ],
    );
    // One call at a time, so that the dead letters are in Source order.
    let _odd_app = odd_values.run(&picky, &["--concurrency", "1"]);
    let null_letter = format!("0:{}", odd_values.dead_letters(4)[1].offset);
    picky.now(|_| status(204));
    let handler = Server::start(|call| {
        let refusal = |code, name, reason: &str| {
            status(code)
                .header("siding-error-code", name)
                .body(reason.to_owned())
        };
        match call.value() {
            "(binary)" => refusal(
                400,
                "malformed",
                "expected value at line 1 column 1 <script>",
            ),
            "sale" => refusal(422, "unknown-store", "there is no store 17"),
            value if value.contains("lot") => {
                refusal(409, "in-transit", "the goods have not arrived yet")
            }
            _ => call.echo(),
        }
    });
    let held = [
        ("apples", r#"{"qty":10,"lot":12345678901234567890}"#),
        ("apples", "-3"),
        ("apples", "-4"),
    ];
    let odd = rec("<img src=x onerror=alert(1)>", [0xff, 0, b'{']).with("tenant", "north");
    busy.kafka.send(
        &busy.source,
        held.map(|(key, value)| rec(key, value))
            .into_iter()
            .chain([odd])
            .chain((0..60).map(|n| rec(format!("item-{n}"), "sale"))),
    );
    let _apps =
        [&busy, &empty].map(|pipe| pipe.run(&handler, &["--backoff", "10m", "--concurrency", "1"]));
    busy.dead_letters(61);
    busy.kafka
        .send(&busy.source, [rec("pears", r#"{"qty":2,"lot":7}"#)]);
    busy.parked(4);
    wait_until("the start", || empty.offset() == Some(0));
    handler.now(|call| {
        if call.value().contains("lot") {
            status(409).header("siding-error-code", "in-transit")
        } else {
            call.echo()
        }
    });

    let consoles = [
        (&busy, "console"),
        (&empty, "console"),
        (&busy, "console --read-only"),
        (&odd_values, "console"),
    ]
    .map(|(pipe, words)| Process::start(&pipe.command(words)));
    let mut node = std::process::Command::new("node");
    node.args(["--test", "tests/browser/console.test.js"]).envs(
        ["BUSY", "EMPTY", "READ_ONLY", "ODD_VALUES"]
            .into_iter()
            .zip(consoles.iter().map(link)),
    );
    node.env("NULL_LETTER", null_letter);
    Process::start(&node).wait_long(240).expect(0, &[]);
    wait_until("the replays", || picky.calls().len() == 7);
    let replayed: Vec<_> = picky.calls()[4..]
        .iter()
        .map(|call| {
            (
                call.value().to_owned(),
                call.headers.contains_key("siding-null-value"),
            )
        })
        .collect();
    assert_eq!(
        replayed,
        [
            ("a\r\nb\rc!".into(), false),
            (String::new(), true),
            ("2".into(), false)
        ]
    );
    assert_eq!(odd_values.ask("dead-letters list")[0]["key"], "first");
    let outputs = busy.outputs(63);
    assert_eq!(
        (&outputs[..2], outputs[62].as_str()),
        (&["-3".to_owned(), "-4".to_owned()][..], "mended")
    );
}
