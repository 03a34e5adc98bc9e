//! The machine around the process: its disk, its limits, its clock and its first process.

use std::process::Command;

use siding_rig::pipe::*;
use siding_rig::web::get;

#[test]
fn a_tmpdir_that_cannot_be_written_is_found_by_check_and_at_the_start() {
    let pipe = Pipe::new(ORDERED);
    for word in ["check", "run"] {
        let mut command = binary();
        command
            .arg(word)
            .args(pipe.flags())
            .args(["--handler", "forward"])
            .env("TMPDIR", "/no/such/directory");
        Process::start(&command)
            .wait()
            .expect(2, &["/no/such/directory", "TMPDIR"]);
    }
}

#[test]
fn there_may_be_more_partitions_with_large_parked_events_than_descriptors() {
    const PARTITIONS: i32 = 200;
    let pipe = Pipe::unmade(broker::shared(), ORDERED);
    pipe.kafka.create(&pipe.source, PARTITIONS, &[]);
    pipe.kafka.create(&pipe.target, 1, &[]);
    pipe.kafka.create(&pipe.dead, 1, &[]);
    pipe.kafka.send(
        &pipe.source,
        (0..PARTITIONS).map(|index| rec("A", vec![b'x'; 70_000]).on(index)),
    );
    let handler = Server::start(|_| status(409));
    let run = pipe.run_command(&[
        "--handler",
        &handler.url,
        "--backoff",
        "500ms",
        "--concurrency",
        "4",
    ]);
    let mut app = Process::start(&wrapped(
        &["sh", "-c", "ulimit -n 180; exec \"$@\"", "sh"],
        &run,
    ));

    let retried = || {
        handler
            .calls()
            .iter()
            .filter(|call| call.attempt() == 2)
            .count()
    };
    siding_rig::wait_long("a retry of each", 180, || {
        (retried() >= PARTITIONS as usize || !app.is_running()).then_some(())
    });
    app.stop();
}

/// Sets the wall clock back by an hour once a file exists. libfaketime would also move the deadlines
/// that librdkafka hands to the kernel, whose own clock stays where it is.
const CLOCK_SHIM: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access(getenv("SET_BACK_BY"), F_OK) == 0) time->tv_sec -= 3600;
    return result;
}"#;

#[test]
fn timers_and_probes_go_on_when_the_wall_clock_is_set_back() {
    let (pipe, listen) = (
        Pipe::new(ORDERED),
        format!("127.0.0.1:{}", siding_rig::free_port()),
    );
    let handler = Server::start(refusing("A1", 409));
    let (_source, source) = file(CLOCK_SHIM);
    let (_library, library) = file("");
    let (_signal, signal) = file("");
    std::fs::remove_file(&signal).unwrap();
    Process::run("cc", &["-shared", "-fPIC", "-xc", &source, "-o", &library]).expect(0, &[]);
    let mut command = pipe.run_command(&[
        "--handler",
        &handler.url,
        "--backoff",
        "2s",
        "--listen",
        &listen,
    ]);
    command
        .env("LD_PRELOAD", library)
        .env("SET_BACK_BY", &signal);
    pipe.send("A1");
    let _app = Process::start(&command);
    handler.wait_for_calls("A1", 2);

    std::fs::write(&signal, "").unwrap();
    wait_until("a stored time on the new clock", || {
        pipe.parked(1)[0]["due"].as_i64() < Some(now() - 3_000_000)
    });
    handler.now(Call::echo);
    pipe.send("B1");
    pipe.outputs(2);
    assert_eq!(get(&format!("http://{listen}/readyz")).0, 200);
}

#[test]
fn a_child_gets_sigterm_when_siding_stops() {
    let pipe = Pipe::new(DEAD);
    let (_script, path) = file(
        "import os, signal, sys\nsignal.signal(15, lambda *_: (os.write(2, b'was told'), sys.exit()))\nprint('ready', file=sys.stderr)\nsys.stdin.read()",
    );
    let mut app = pipe.start(&["--exec", &format!("python3 -u {path}; true")]);
    app.wait_for_log("ready");
    app.stop().expect(0, &["was told"]);
}

#[test]
fn a_child_that_ignores_sigterm_is_killed_also_when_calls_have_threads_of_their_own() {
    let child = "trap '' TERM; echo \"child $$ is up\" >&2; exec sleep 100";
    let (pipe, handler) = (Pipe::new(DEAD), ["--exec", child, "--batch-size", "1"]);
    for mut app in [
        pipe.start(&handler),
        Process::start(binary().arg("demo").args(handler)),
    ] {
        app.wait_for_log("is up");
        app.signal(Signal::TERM);
        let log = app.wait().stderr;
        let id = log
            .split(' ')
            .skip_while(|word| !word.ends_with("child"))
            .nth(1)
            .unwrap();
        // One that nobody has reaped yet has no command line.
        wait_until("the child's end", || {
            std::fs::read(format!("/proc/{id}/cmdline"))
                .unwrap_or_default()
                .is_empty()
        });
    }
}

#[test]
fn as_the_first_process_siding_reaps_orphans_and_obeys_sigterm() {
    let (pipe, (_file, states)) = (Pipe::new(DEAD), file(""));
    let child =
        format!("(sleep 0.1 &); sleep 2; cat /proc/[0-9]*/stat > {states}; kill -TERM 1; cat");
    let unshare = [
        "unshare",
        "--map-root-user",
        "--pid",
        "--kill-child",
        "--mount-proc",
    ];
    Process::start(&wrapped(&unshare, &pipe.run_command(&["--exec", &child])))
        .wait()
        .expect(0, &["stopping"]);
    let states = std::fs::read_to_string(states).unwrap();
    assert!(
        states.contains("(siding)") && !states.contains(") Z "),
        "{states}"
    );
}

#[test]
fn a_renewed_token_file_is_used_without_a_restart() {
    let (pipe, (_file, token)) = (Pipe::new(DEAD), file("old\n"));
    let handler = Server::start(|call| {
        if call.header("x-token") == "new" {
            call.echo()
        } else {
            status(401)
        }
    });
    pipe.send("A1");
    let _app = pipe.run(
        &handler,
        &["--handler-header", &format!("X-Token: ${{file:{token}}}")],
    );
    handler.wait_for_calls("A1", 1);
    std::fs::write(&token, "new\n").unwrap();
    assert_eq!(pipe.outputs(1), ["A1"]);
}

fn with_traces(pipe: &Pipe<'_>, collector: &Server, variables: &[(&str, &str)]) -> Process {
    let mut command: Command =
        pipe.run_command(&["--handler", "forward", "--otlp-endpoint", &collector.url]);
    Process::start(command.envs(variables.iter().copied()))
}

#[test]
fn ratio_sampling_takes_its_share_of_events_that_have_no_trace() {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use prost::Message;

    let (pipe, collector) = (Pipe::new(DEAD), Server::start(|_| status(200)));
    pipe.kafka
        .send(&pipe.source, (0..2000).map(|n| rec(n.to_string(), "")));
    let mut app = with_traces(
        &pipe,
        &collector,
        &[
            ("OTEL_TRACES_SAMPLER", "traceidratio"),
            ("OTEL_TRACES_SAMPLER_ARG", "0.25"),
        ],
    );
    pipe.drained();
    let spans = || -> usize {
        let exports = collector
            .calls()
            .into_iter()
            .map(|call| ExportTraceServiceRequest::decode(call.body).unwrap());
        exports
            .flat_map(|export| export.resource_spans)
            .flat_map(|resource| resource.scope_spans)
            .map(|scope| scope.spans.len())
            .sum()
    };
    wait_until("the spans", || spans() > 350);
    app.stop();
    assert!(spans() < 650, "{} spans", spans());
}

#[test]
fn spans_are_compressed_on_request() {
    let (pipe, collector) = (Pipe::new(DEAD), Server::start(|_| status(200)));
    pipe.send("A1");
    let gzip = [("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")];
    let _app = with_traces(&pipe, &collector, &gzip);
    let export = wait_for("the spans", || collector.calls().pop());
    assert_eq!(export.header("content-encoding"), "gzip");
}

#[test]
fn a_properties_file_may_be_a_pipe_and_refer_to_a_providers_secret() {
    let (pipe, (_secrets, secrets)) = (Pipe::new(DEAD), file("login=user:password"));
    let properties = format!(
        "bootstrap.servers={}\nconfig.providers=file\nbasic.auth.user.info=${{file:{secrets}:login}}",
        pipe.kafka.brokers
    );
    let mut flags = pipe.flags().to_vec();
    flags.drain(2..4);
    let mut shell = Command::new("bash");
    shell
        .args(["-c", r#"exec "$@" -F <(echo "$PROPERTIES")"#, "bash"])
        .arg(binary().get_program())
        .args(["run", "--handler", "forward"])
        .args(flags)
        .env("PROPERTIES", properties);
    let _app = Process::start(&shell);
    pipe.send("A1");
    assert_eq!(pipe.outputs(1), ["A1"]);
}

#[test]
fn a_collector_that_refuses_is_logged_and_one_that_is_disabled_gets_nothing() {
    let (pipe, collector) = (Pipe::new(DEAD), Server::start(|_| status(401)));
    pipe.send("A1");
    let mut app = with_traces(&pipe, &collector, &[("OTEL_SDK_DISABLED", "TRUE")]);
    pipe.drained();
    app.stop();
    assert!(collector.calls().is_empty());

    pipe.send("A2");
    let app = with_traces(&pipe, &collector, &[]);
    app.wait_for_log("the collector did not take 1 spans");
    assert!(app.stderr().contains("401"), "{}", app.stderr());
}
