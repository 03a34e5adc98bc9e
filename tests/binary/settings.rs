//! Flags, variables and the TOML file.

use siding_rig::pipe::*;

const NAMES: [&str; 8] = [
    "run",
    "--pattern",
    ORDERED,
    "--group",
    "g",
    "--source",
    "s",
    "--no-target",
];

#[test]
fn flags_win_over_variables_which_win_over_a_file_as_windows_saves_it() {
    let (pipe, handler) = (Pipe::new(DEAD), Server::start(Call::echo));
    let toml = format!(
        "\u{feff}Pattern = 'Dead-Letter'\r\nbrokers = ['{}']\r\ngroup = 'wrong'\r\nsource = ['wrong']\r\nno_target = true\r\nexec = 'wrong'\r\n\
         concurrency = 2\r\nhandler-header = ['X-From: file']\r\n[property]\r\nacks = 'all'\r\nclient.id = 'mine'\r\nenable.auto.commit = true\r\n",
        pipe.kafka.brokers
    );
    let (_file, path) = file(toml);
    let mut command = binary();
    command.args([
        "run",
        "--source",
        &pipe.source,
        "--handler",
        &handler.url,
        "-X",
        "enable.auto.commit=false",
    ]);
    command.envs([
        ("SIDING_CONFIG", path.as_str()),
        ("SIDING_GROUP", &pipe.group),
        ("SIDING_SOURCE", "wrong"),
        ("SIDING_TARGET", &pipe.target),
    ]);
    pipe.send("A1");
    let _app = Process::start(&command);
    assert_eq!(pipe.outputs(1), ["A1"]);
    assert_eq!(
        (pipe.offset(), handler.calls()[0].header("x-from")),
        (Some(1), "file")
    );
}

#[test]
fn a_bad_setting_is_named_with_its_cure() {
    let ((_typo, typo), (_broken, broken)) = (
        file("backof = '1s'"),
        file("\n[property]\nsasl.password = hunter2"),
    );
    let cases: &[(&[&str], &[&str])] = &[
        (&["--backoff", "5"], &["--backoff", "1s..5m"]),
        (&["--backoff", "5m..1s"], &["longer than the last"]),
        (&["--jitter", "1.5"], &["--jitter", "from 0 to 1"]),
        (&["--max-attempts", "0"], &["--max-attempts", "unlimited"]),
        (&["--concurrency", "0"], &["--concurrency"]),
        (&["--retry-topic", "a b"], &["--retry-topic", "characters"]),
        (&["--schema", "no-such.json"], &["no-such.json"]),
        (&["--schema", "Cargo.toml"], &["not a JSON Schema"]),
        (
            &["-X", "isolation.level=read_uncommitted"],
            &["would break a guarantee"],
        ),
        (
            &["-X", "topic.request.required.acks=1"],
            &["would break a guarantee"],
        ),
        (&["-X", "group.id=x"], &["use --group"]),
        (&["-X", "sasl.pasword=hunter2"], &["sasl.pasword"]),
        (
            &["-b", "127.0.0.1:1", "-X", "bootstrap.servers=127.0.0.1:2"],
            &["different brokers"],
        ),
        (&["-X", "hunter2"], &["NAME=VALUE"]),
        (&["-c", &typo], &["unknown setting", "backof"]),
        (&["-c", &broken], &["line 3"]),
        (&["--exec", "cat"], &["cannot be used with"]),
    ];
    for (args, words) in cases {
        let exit = siding(&[&NAMES[..], &["--handler", "forward"], args].concat()).expect(2, words);
        assert!(!exit.stderr.contains("hunter2"), "{}", exit.stderr);
    }
    siding(&NAMES).expect(2, &["name a handler"]);
    siding(&[&NAMES[..], &["--handler", "localhost:8080"]].concat()).expect(2, &["http://"]);
    siding(&[
        "run",
        "--pattern",
        DEAD,
        "--group",
        "g",
        "--source",
        "s",
        "--handler",
        "forward",
    ])
    .expect(2, &["--target"]);
    siding(&[
        "run",
        "--pattern",
        DEAD,
        "--role",
        "retry",
        "--group",
        "g",
        "--source",
        "s",
        "--no-target",
    ])
    .expect(2, &["no retry app"]);
}

under!(the_file_in_config_runs: all);
fn the_file_in_config_runs(pattern: &'static str) {
    let (pipe, handler) = (Pipe::new(pattern), Server::start(Call::echo));
    pipe.kafka
        .send(&pipe.source, [rec("apples", r#"{"qty": 1}"#)]);
    let mut command = binary();
    command
        .args([
            "run",
            "-c",
            &format!("config/{pattern}.toml"),
            "--handler",
            &handler.url,
        ])
        .args(&pipe.flags()[2..]);
    let app = Process::start(&command);
    pipe.outputs(1);
    app.wait_for_log(&format!("running {pattern}"));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let (_file, script) = file(siding(&["completions", "bash"]).expect(0, &[]).stdout);
    let complete = format!(
        "source {script}; COMP_WORDS=(siding run --ins); COMP_CWORD=2; _siding siding --ins run; echo $COMPREPLY"
    );
    assert_eq!(
        Process::run("bash", &["-c", &complete]).stdout,
        "--instance-id\n"
    );
}

#[test]
fn a_misspelt_variable_is_named_a_list_is_a_command_and_a_size_limit_does_no_harm() {
    let pipe = Pipe::new(DEAD);
    let (_file, toml) =
        file("exec = ['python3', 'examples/handlers/prices.py', 'examples/prices.json']");
    pipe.kafka
        .send(&pipe.source, [rec("A", r#"{"item":"beans","qty":2}"#)]);
    let app = Process::start(
        pipe.run_command(&["-c", &toml, "-X", "message.max.bytes=1000000"])
            .env("SIDING_MAX_ATTEMPS", "3"),
    );
    pipe.outputs(1);
    app.wait_for_log(
        "SIDING_MAX_ATTEMPS is not a setting, and is ignored; the nearest is SIDING_MAX_ATTEMPTS",
    );

    let (_file, toml) = file("handler = ['http://a', 'http://b']");
    pipe.start(&["-c", &toml])
        .wait()
        .expect(2, &["takes one value"]);
}
