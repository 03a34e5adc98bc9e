//! The examples, as a user would run them.

use std::collections::BTreeMap;

use siding_rig::pipe::*;

#[test]
fn prices_retries_an_order_with_no_price_and_gives_up_on_a_malformed_one() {
    let (pipe, (_file, prices)) = (Pipe::new(RETRY), file(r#"{"beans": 85}"#));
    let order = |item: &str| rec(item, format!(r#"{{"item":"{item}","qty":2}}"#));
    pipe.kafka.send(
        &pipe.source,
        [order("apples"), rec("beans", "two, please"), order("beans")],
    );
    let mut app = Process::start(
        example("prices")
            .args(pipe.flags())
            .args(["--backoff", "500ms..2s"])
            .env("PRICES", &prices),
    );
    assert_eq!(pipe.outputs(1), [r#"{"item":"beans","cents":170}"#]);
    assert_eq!(
        pipe.dead_letters(1)[0].header("siding.error.code"),
        "malformed"
    );
    assert_eq!(pipe.parked(1)[0]["code"], "no-price");
    std::fs::write(&prices, r#"{"apples": 120}"#).unwrap();
    assert_eq!(pipe.outputs(2)[1], r#"{"item":"apples","cents":240}"#);
    app.stop();
}

#[test]
fn a_rust_handler_reads_a_file_of_the_binarys_and_gets_spans() {
    let (pipe, collector) = (Pipe::new(RETRY), Server::start(|_| status(200)));
    pipe.kafka.send(
        &pipe.source,
        [rec("apples", r#"{"item":"apples","qty":1}"#)],
    );
    let settings = [
        "-c",
        "config/retry-topic.toml",
        "--otlp-endpoint",
        &collector.url,
    ];
    let (_file, prices) = file(r#"{"apples": 7}"#);
    let mut app = Process::start(
        example("prices")
            .args(pipe.flags())
            .args(settings)
            .env("PRICES", prices),
    );
    assert_eq!(pipe.outputs(1), [r#"{"item":"apples","cents":7}"#]);
    wait_until("the spans", || !collector.calls().is_empty());
    app.stop();
    let spans = String::from_utf8_lossy(&collector.calls()[0].body).into_owned();
    assert!(spans.contains(&format!("process {}", pipe.source)));
}

#[test]
fn stock_equals_a_sequential_run_though_every_instance_is_killed() {
    let (pipe, mut random) = (
        Pipe::on(broker::shared(), ORDERED, 6),
        fastrand::Rng::with_seed(1),
    );
    let server = Process::start(example("stock").arg("127.0.0.1:0"));
    let url = wait_for("the example", || {
        server.stdout().strip_suffix('\n').map(str::to_owned)
    });
    let start = |role, id| {
        pipe.start(&[
            "--handler",
            &url,
            "--role",
            role,
            "--instance-id",
            id,
            "--backoff",
            "200ms..1s",
            "--concurrency",
            "64",
        ])
    };
    let names = [("main", "a"), ("main", "b"), ("retry", "c")];
    let mut apps = names.map(|(role, id)| start(role, id));
    apps.iter().for_each(|app| app.wait_for_log("took over"));

    let (mut stock, mut expected, mut refused) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new(), 0);
    for round in 0..=names.len() {
        let events: Vec<_> = (0..25_000)
            .map(|_| {
                let (item, qty) = (format!("item-{}", random.u32(..1000)), random.i32(-5..=6));
                let level = stock.entry(item.clone()).or_insert(0);
                if *level + qty < 0 {
                    refused += 1;
                } else {
                    *level += qty;
                    expected
                        .entry(item.clone())
                        .or_default()
                        .push(format!(r#"{{"stock":{level}}}"#));
                }
                let eta = if random.u8(..100) == 0 {
                    random.u32(3000..20_000)
                } else {
                    0
                };
                rec(item, format!(r#"{{"qty":{qty},"eta_ms":{eta}}}"#))
            })
            .collect();
        let before = pipe.kafka.end(&pipe.target, 0);
        pipe.kafka.send(&pipe.source, events);
        if let Some(((role, id), app)) = names.get(round).zip(apps.get_mut(round)) {
            wait_until("work under way", || {
                pipe.kafka.end(&pipe.target, 0) > before + 500
            });
            app.kill();
            *app = start(role, id);
        }
    }
    pipe.drained_within(240);

    let total = expected.values().map(Vec::len).sum();
    pipe.kafka.expect(&pipe.target, total);
    let mut consumer = pipe.kafka.tool("consumer.ConsoleConsumer");
    consumer.args([
        "--topic",
        &pipe.target,
        "--from-beginning",
        "--isolation-level",
        "read_committed",
        "--max-messages",
        &total.to_string(),
        "--property",
        "print.key=true",
    ]);
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (item, level) in Process::start(&consumer)
        .wait_long(120)
        .stdout
        .lines()
        .filter_map(|line| line.split_once('\t'))
    {
        found
            .entry(item.to_owned())
            .or_default()
            .push(level.to_owned());
    }
    assert!(
        found == expected,
        "{:?}",
        expected
            .iter()
            .find(|(item, levels)| found.get(*item) != Some(levels))
            .map(|(item, levels)| (item, levels, found.get(item)))
    );
    pipe.dead_letters(refused);
    // Finished records may have been trimmed from Retry by now, but its end offset stays.
    assert!(pipe.kafka.end(&pipe.retry, 0) > 0, "events were parked");
}

#[test]
fn the_handlers_in_python_and_node_give_each_outcome() {
    let port = siding_rig::free_port().to_string();
    let node = Process::start(std::process::Command::new("node").args([
        "examples/handlers/prices.mjs",
        "examples/prices.json",
        &port,
    ]));
    let url = wait_for("the example", || {
        node.stdout().strip_suffix('\n').map(str::to_owned)
    });
    for handler in [
        ["--handler", &url],
        [
            "--exec",
            "python3 examples/handlers/prices.py examples/prices.json",
        ],
    ] {
        let (pipe, order) = (Pipe::new(ORDERED), |item: &str| {
            rec(item, format!(r#"{{"item":"{item}","qty":2}}"#))
        });
        pipe.kafka.send(
            &pipe.source,
            [order("pears"), rec("beans", "two, please"), order("beans")],
        );
        let _app = pipe.start(&handler);
        assert_eq!(
            pipe.outputs(1)[0].replace(' ', ""),
            r#"{"item":"beans","cents":170}"#
        );
        assert_eq!(
            (
                pipe.dead_letters(1)[0].header("siding.error.code"),
                &pipe.parked(1)[0]["code"]
            ),
            ("malformed".into(), &"no-price".into())
        );
    }
}
