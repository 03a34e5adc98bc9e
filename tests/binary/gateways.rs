//! What can stand between siding and its handler: OAuth, mutual TLS, HTTP/2 and proxies.

use std::collections::BTreeSet;
use std::process::Command;

use siding_rig::nginx::Nginx;
use siding_rig::pipe::*;
use siding_rig::pki::Pki;

fn listening(command: &Command, port: u16) -> Process {
    let process = Process::start(command);
    wait_until("the server", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    process
}

fn token_server(port: u16, life: u32) -> Process {
    listening(
        Command::new("target/venv/bin/python").args([
            "tests/binary/token_server.py",
            &port.to_string(),
            &life.to_string(),
        ]),
        port,
    )
}

fn with_tokens(command: &str, pipe: &Pipe<'_>, port: u16, secret: &str) -> Process {
    let flags = format!(
        "--handler http://127.0.0.1:{port}/ --handler-token-url http://127.0.0.1:{port}/token --handler-client-id siding --handler-client-secret ${{env:SECRET}} --handler-scope orders --log-level trace"
    );
    Process::start(
        binary()
            .arg(command)
            .args(pipe.flags())
            .args(flags.split(' '))
            .env("SECRET", secret),
    )
}

const SECRET: &str = "a+b:c/marker";

#[test]
fn a_token_is_renewed_before_it_expires_and_none_is_logged() {
    let (pipe, port) = (Pipe::new(DEAD), siding_rig::free_port());
    let server = token_server(port, 8);
    let refused = with_tokens("check", &pipe, port, "wrong-marker")
        .wait()
        .expect(2, &["answers 401"]);
    with_tokens("check", &pipe, port, SECRET)
        .wait()
        .expect(0, &[]);
    let mut app = with_tokens("run", &pipe, port, SECRET);
    for count in 1..=12 {
        pipe.send("A1");
        pipe.outputs(count);
        sleep_ms(1000);
    }
    let (log, events) = (app.stop().stderr + &refused.stderr, server.stdout());
    let tokens: Vec<_> = events
        .lines()
        .map(|line| line.strip_prefix("granted ").expect(line))
        .collect();
    assert!(
        tokens.len() >= 4
            && tokens
                .iter()
                .chain(&["marker"])
                .all(|secret| !log.contains(secret))
    );
}

#[test]
fn events_wait_for_a_token_endpoint_and_a_revoked_token_is_replaced() {
    let (pipe, port) = (Pipe::new(DEAD), siding_rig::free_port());
    pipe.kafka
        .send(&pipe.source, [rec("A", "Revoke"), rec("A", "after")]);
    let app = with_tokens("run", &pipe, port, SECRET);
    app.wait_for_log("no-token");
    let server = token_server(port, 3600);
    assert_eq!(pipe.outputs(2), ["Revoke", "after"]);
    assert!(server.stdout().contains("refused") && pipe.kafka.read(&pipe.dead).is_empty());
}

/// nginx with TLS in front of a handler, which it tells the protocol, the connection and the client.
fn gateway(pki: &Pki, handler: &Server, more: &str) -> Nginx {
    let server = format!(
        "ssl_certificate {0}; ssl_certificate_key {0}; ssl_client_certificate {1}; {more}
        location / {{ proxy_pass {2}; proxy_set_header Via \"$server_protocol $ssl_client_s_dn\"; proxy_set_header Line $connection; }}",
        pki.path("server.both"), pki.path("ca.pem"), handler.url
    );
    Nginx::start("ssl http2", &server)
}

#[test]
fn mutual_tls_over_http2_repeats_no_call_though_the_server_retires_its_connections() {
    let (pipe, pki, handler) = (Pipe::new(DEAD), Pki::create(), Server::start(Call::echo));
    let nginx = gateway(
        &pki,
        &handler,
        "ssl_verify_client on; keepalive_requests 100;",
    );
    // As Windows saves it, and in the older form that is not PKCS#8.
    pki.run(
        r"printf '\357\273\277' > old.key; openssl ec -in client.key | sed 's/$/\r/' >> old.key",
    );
    let url = format!("https://127.0.0.1:{}/", nginx.port);
    let start = |command, more: &[&str]| {
        Process::start(
            binary()
                .arg(command)
                .args(pipe.flags())
                .args(["--handler", &url, "--handler-ca", &pki.path("ca.pem")])
                .args(more),
        )
    };
    start("check", &[]).wait().expect(1, &["--handler-cert"]);
    let cert = pki.path("client.pem");
    start(
        "check",
        &[
            "--handler-cert",
            &cert,
            "--handler-key",
            &pki.path("server.key"),
        ],
    )
    .wait()
    .expect(2, &["not that of the first certificate"]);

    pipe.kafka
        .send(&pipe.source, (0..3000).map(|n| rec(n.to_string(), "v")));
    let mut app = start(
        "run",
        &[
            "--handler-cert",
            &cert,
            "--handler-key",
            &pki.path("old.key"),
        ],
    );
    pipe.outputs(3000);
    let calls = handler.calls();
    assert!(
        calls.len() == 3000
            && calls
                .iter()
                .all(|call| call.header("via") == "HTTP/2.0 CN=client")
    );
    let log = app.stop().stderr;
    assert!(!log.contains("waits for the handler"), "{log}");
}

#[test]
fn a_busy_connection_is_replaced_in_time() {
    let (pipe, handler) = (
        Pipe::new(DEAD),
        Server::start(|call| call.echo().after_ms(100)),
    );
    let nginx = Nginx::start(
        "",
        &format!(
            "location / {{ proxy_pass {}; proxy_set_header Line $connection; }}",
            handler.url
        ),
    );
    pipe.kafka
        .send(&pipe.source, (0..400).map(|n| rec("A", n.to_string())));
    let _app = pipe.start(&["--handler", &format!("http://127.0.0.1:{}/", nginx.port)]);
    pipe.drained_within(120);
    let calls = handler.calls();
    let connections = BTreeSet::from_iter(calls.iter().map(|call| call.header("line")));
    assert!(
        calls.len() == 400 && (2..10).contains(&connections.len()),
        "{connections:?}"
    );
}

/// Only the proxy knows where `handler.test` is.
#[test]
fn https_goes_through_the_proxy_unless_no_proxy_names_its_host() {
    let (pipe, pki, handler) = (Pipe::new(DEAD), Pki::create(), Server::start(Call::echo));
    let (nginx, port) = (gateway(&pki, &handler, ""), siding_rig::free_port());
    let (_config, config) = file(format!(
        "Port {port}\nListen 127.0.0.1\nBasicAuth team proxy-marker\n"
    ));
    let (_hosts, hosts) = file("127.0.0.1 handler.test\n");
    let (_names, only_files) = file("hosts: files\n");
    let (_empty, no_hosts) = file("");
    let knowing = |hosts: &str, command: &Command| {
        let script = format!(
            "mount --bind {hosts} /etc/hosts; mount --bind {only_files} /etc/nsswitch.conf"
        );
        with_own_mounts(&script, command)
    };
    let _proxy = listening(
        &knowing(
            &hosts,
            Command::new("tinyproxy").args(["-d", "-c", &config]),
        ),
        port,
    );

    let start = |scheme: &str, no_proxy: &str| {
        let run = pipe.run_command(&[
            "--handler",
            &format!("https://handler.test:{}/", nginx.port),
            "--handler-ca",
            &pki.path("ca.pem"),
            "--instance-id",
            "one",
            "--log-level",
            "trace",
        ]);
        Process::start(
            knowing(&no_hosts, &run)
                .env(
                    "HTTPS_PROXY",
                    format!("{scheme}://team:proxy-marker@127.0.0.1:{port}"),
                )
                .env("NO_PROXY", no_proxy),
        )
    };
    pipe.send("A1");
    start("https", "")
        .wait()
        .expect(2, &["HTTPS_PROXY must be an http:// URL"]);
    start("http", "other.test, .test").wait_for_log("no-connection");
    let mut app = start("http", "other.test");
    assert_eq!(pipe.outputs(1), ["A1"]);
    assert!(
        handler.calls()[0].header("via").starts_with("HTTP/2")
            && !app.stop().stderr.contains("proxy-marker")
    );
}
