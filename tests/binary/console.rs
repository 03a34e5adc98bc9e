//! `siding console`. The steps in the browser are in `tests/browser`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::Value;
use siding_rig::broker::{Cluster, Plan};
use siding_rig::browser::{self, link};
use siding_rig::nginx::Nginx;
use siding_rig::pipe::*;
use siding_rig::web::{fetch, get};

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
        format!("{base}/api/page"),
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
            Some(r#"{"action":"archive"}"#)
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
        ["page", "plan", "confirm"].map(|name| link.replace("/?", &format!("/api/{name}?")));
    let counts = |counts: [u64; 3]| {
        wait_until("the counts", || {
            let body: Value = serde_json::from_str(&get(&status).1).unwrap();
            ["lag", "parked", "dead_letters"].map(|name| body["status"][name].as_u64())
                == counts.map(Some)
        });
    };
    counts([0, 3, 1]);
    let skip = |choice| {
        fetch(
            &format!("{plan}&{choice}"),
            &[],
            Some(r#"{"action":"skip"}"#),
        )
        .0
    };
    let (apples, pears) = ("key-base64=YXBwbGVz", "key-base64=cGVhcnM=");
    assert_eq!([skip(apples), skip(pears)], [200, 409]);
    let planned = fetch(&plan, &[], Some(r#"{"action":"skip"}"#)).1;
    let answers = [(); 2].map(|()| fetch(&confirm, &[], Some(&planned)));
    assert!(
        answers[0].1.contains("1 parked event skipped") && answers[0] == answers[1],
        "{answers:?}"
    );
    counts([0, 0, 4]);
    let audit: Value = serde_json::from_str(&get(&format!("{status}&view=audit")).1).unwrap();
    assert_eq!(audit["body"]["total"], 1, "a plan is carried out once");
}

#[test]
fn the_demos_console_outlives_a_halt() {
    let demo = Process::start(binary().args(["demo", "--console", "--pattern", STOP]));
    demo.wait_for_log("has halted");
    let page = link(&demo).replace("/?", "/api/page?");
    wait_until("the status", || get(&page).1.contains(STOP));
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
    odd_values.dead_letters(4);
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
    let names = ["BUSY", "EMPTY", "READ_ONLY", "ODD_VALUES"];
    let mut links: Vec<_> = names.into_iter().zip(consoles.iter().map(link)).collect();
    links.push(("ODD_SOURCE", odd_values.source.clone()));
    browser::run("console", &links, |_| {});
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
            ("1".into(), false)
        ]
    );
    assert_eq!(odd_values.ask("dead-letters list")[0]["key"], "second");
    let outputs = busy.outputs(64);
    assert_eq!(outputs[..3], ["-3", "-4", r#"{"qty":2}"#]);
    assert_eq!(outputs[63], "mended");
}

#[test]
fn an_incident_is_worked_in_chromium_behind_a_proxy_while_failures_arrive() {
    let (pipe, handler) = (
        Pipe::on(broker::shared(), ORDERED, 3),
        Server::start(as_told),
    );
    let send = |records: Vec<Rec>| pipe.kafka.send(&pipe.source, records);
    let mut app = pipe.run(&handler, &["--backoff", "1h"]);
    let held = |n: usize| {
        rec(
            format!("order-{n}"),
            format!("409 {}", ["no-price", "in-transit", "locked"][n % 3]),
        )
    };
    let long = "tenant/north/".repeat(8);
    let odd_keys: [Vec<u8>; 5] = [
        vec![0, 0, 1, 0xff],
        vec![0, 0, 0, 7],
        " ".into(),
        format!("{long}1{long}").into(),
        format!("{long}2{long}").into(),
    ];
    send(
        (0..300)
            .map(held)
            .chain((0..20).map(|_| rec("order-7", "later")))
            .collect(),
    );
    send(
        odd_keys
            .iter()
            .map(|key| rec(key, "409 odd"))
            .chain([Rec {
                key: None,
                ..rec("", "409 odd")
            }])
            .collect(),
    );
    pipe.parked(326);
    send(vec![rec("first", "400 old-0")]);
    let model = pipe.dead_letters(1).remove(0);
    let old = |n: i64| {
        let mut letter = Rec {
            timestamp: now() - 3 * 3_600_000 + n * 9000,
            partition: None,
            ..model.clone()
        };
        letter
            .headers
            .iter_mut()
            .filter(|(name, _)| name == b"siding.error.code")
            .for_each(|(_, code)| *code = Some(format!("old-{}", n % 226).into()));
        letter
    };
    pipe.kafka.send(&pipe.dead, (0..600).map(old));
    send(
        (0..6)
            .map(|n| rec(format!("new-{n}"), "422 bad-deploy"))
            .collect(),
    );
    pipe.dead_letters(607);

    let console = Process::start(&pipe.command("console --allow-host ops.localhost"));
    // Under a path, and with its own `Host`, as `proxy_pass` has it by default.
    let direct = link(&console);
    let (base, token) = direct.split_once("/?").unwrap();
    let nginx = Nginx::start("", &format!("location /siding/ {{ proxy_pass {base}/; }}"));
    let link = format!("http://ops.localhost:{}/siding/?{token}", nginx.port);
    let is_arriving = Arc::new(AtomicBool::new(false));
    std::thread::scope(|threads| {
        browser::run("incident", &[("LINK", link)], |cue| match cue {
            "failures begin" => {
                is_arriving.store(true, SeqCst);
                threads.spawn(|| {
                    for n in (0..300).take_while(|_| is_arriving.load(SeqCst)) {
                        send(vec![
                            rec(format!("live-{n}"), "409 live"),
                            rec(format!("dead-{n}"), "400 live"),
                        ]);
                        sleep_ms(300);
                    }
                });
            }
            "failures end" => is_arriving.store(false, SeqCst),
            "one key finishes, and another is held" => {
                let calls = handler.calls_of("409 locked").len();
                handler.now(|call| {
                    if call.key().unwrap() == b"order-2" {
                        call.echo()
                    } else {
                        as_told(call)
                    }
                });
                pipe.ask("parked retry --key order-2");
                handler.wait_for_calls("409 locked", calls + 1);
                send(vec![rec("newcomer", "409 locked")]);
                wait_until("the change", || {
                    pipe.ask("parked list --key newcomer --key order-2")
                        .iter()
                        .map(|row| &row["key"])
                        .eq(["newcomer"])
                });
            }
            "a newer key is held" => send(vec![rec("newer", "409 in-transit")]),
            "the instance stops" => _ = app.stop(),
            other => panic!("{other}"),
        });
        is_arriving.store(false, SeqCst);
    });
    let locked = pipe.ask("parked list --code locked");
    assert!(locked.iter().map(|row| &row["key"]).eq(["newcomer"]));
}

#[test]
fn all_pipelines_and_another_tools_letters_are_shown_in_chromium_through_an_outage() {
    let mut cluster = Cluster::start(&Plan::default());
    let (kafka, handler) = (cluster.client(), Server::start(as_told));
    let named = |group: &str, pattern| {
        let mut pipe = Pipe::on(&kafka, pattern, 1);
        pipe.group = group.into();
        pipe
    };
    let (calm, failing, stopped) = (
        named("audit-feed", STOP),
        named("billing", ORDERED),
        named("shipping", DEAD),
    );
    let _apps = [
        calm.run(&handler, &["--redirected-topic", "feed-state"]),
        failing.run(&handler, &["--backoff", "1h"]),
    ];
    kafka.send(
        &failing.source,
        [rec("A", "409 no-price"), rec("B", "400 malformed")],
    );
    stopped.send("A1");
    let mut app = stopped.run(&handler, &[]);
    stopped.outputs(1);
    app.stop();
    stopped.send("A2");
    kafka.expect("billing-dead-letter", 1);
    wait_until("the start", || calm.offset() == Some(0));
    kafka.create("orders", 1, &[]);
    kafka.create("orders-dlq", 1, &[]);
    kafka.create("notes-redirected", 1, &[]);
    kafka.send("notes-redirected", [rec("manifest", "a stranger's")]);
    kafka.send(
        "orders-dlq",
        [rec("k", "v")
            .with("__connect.errors.topic", "orders")
            .with("__connect.errors.exception.class.name", "DataException")],
    );

    let listed = siding(&["pipelines", "-b", &kafka.brokers, "--json"]).json();
    let fields = |row: &Value| {
        ["group", "pattern", "lag", "parked", "dead_letters"]
            .map(|name| row[name].to_string())
            .join(" ")
            .replace('"', "")
    };
    assert_eq!(
        listed.iter().map(fields).collect::<Vec<_>>(),
        [
            "shipping dead-letter 1 0 0",
            "billing ordered-redirect 0 1 1",
            "audit-feed stop-on-error 0 0 0"
        ]
    );

    let console = Process::start(binary().args(["console", "-b", &kafka.brokers]));
    browser::run("cluster", &[("LINK", link(&console))], |cue| match cue {
        "the broker dies" => cluster.nodes[0].kill(),
        "the broker is back" => {
            cluster.nodes[0].start();
            cluster.client().wait_for_brokers(1);
        }
        "another letter" => cluster
            .client()
            .send(&failing.source, [rec("C", "400 malformed")]),
        other => panic!("{other}"),
    });
    assert_eq!(values(&cluster.client().expect("orders", 1)), ["v"]);
}
