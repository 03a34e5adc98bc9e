//! Real RabbitMQ on loopback, and pika as a client that shares no code with siding.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::pki::Pki;
use crate::process::{Exit, Process};
use crate::{free_port, root, wait_long, wait_until};

pub const PASSWORD: &str = "amqp-marker-91c2";

/// After a restart a delay queue may forward a message before the work queue is back. It sends that one
/// again after this many milliseconds, which are usually three minutes.
const RESEND: &str = "-rabbit dead_letter_worker_publisher_confirm_timeout 20000";

pub struct Rabbit {
    pub port: u16,
    pub tls_port: u16,
    /// The management API, if that plugin is enabled.
    pub management_url: String,
    pub pki: Pki,
    process: Option<Process>,
    _name_server: Process,
    environment: Vec<(&'static str, String)>,
    directory: tempfile::TempDir,
}

/// The release in `SIDING_TEST_RABBITMQ_VERSION`, or else 4, from conda-forge.
fn installation() -> PathBuf {
    let version = std::env::var("SIDING_TEST_RABBITMQ_VERSION").unwrap_or_else(|_| "4".into());
    let prefix = root().join(format!("target/rabbitmq-{version}"));
    if !prefix.join("bin/rabbitmq-server").exists() {
        let mut install = Command::new("micromamba");
        install
            .args([
                "create",
                "-qy",
                "-c",
                "conda-forge",
                &format!("rabbitmq-server={version}"),
                "-p",
            ])
            .arg(&prefix);
        assert!(
            install.status().is_ok_and(|status| status.success()),
            "these tests need real RabbitMQ: install micromamba"
        );
    }
    prefix
}

impl Rabbit {
    pub fn start() -> Self {
        Self::with("", &[])
    }

    /// With more lines for `rabbitmq.conf`, and with plugins.
    pub fn with(more_settings: &str, plugins: &[&str]) -> Self {
        let management_port = free_port();
        let (directory, pki, prefix) =
            (tempfile::tempdir().unwrap(), Pki::create(), installation());
        let ([port, tls_port, names, peers], home) = (
            [(); 4].map(|()| free_port()),
            directory.path().display().to_string(),
        );
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\ndistribution.listener.interface = 127.0.0.1\n\
             ssl_options.certfile = {}\nssl_options.keyfile = {}\ndefault_user = siding\ndefault_pass = {PASSWORD}\nlog.console = false\n",
            pki.path("server.pem"),
            pki.path("server.key"),
        );
        let management =
            format!("management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {management_port}\n");
        let settings = settings + more_settings + if plugins.is_empty() { "" } else { &management };
        std::fs::write(directory.path().join("rabbitmq.conf"), settings).unwrap();
        std::fs::write(
            directory.path().join("plugins"),
            format!("[{}].", plugins.join(",")),
        )
        .unwrap();
        let environment = vec![
            (
                "PATH",
                format!(
                    "{}/bin:{}",
                    prefix.display(),
                    std::env::var("PATH").unwrap()
                ),
            ),
            ("RABBITMQ_NODENAME", "test@localhost".into()),
            ("RABBITMQ_CONFIG_FILE", format!("{home}/rabbitmq.conf")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", format!("{home}/plugins")),
            ("RABBITMQ_PID_FILE", format!("{home}/pid")),
            ("RABBITMQ_MNESIA_BASE", format!("{home}/data")),
            ("RABBITMQ_LOG_BASE", format!("{home}/log")),
            ("RABBITMQ_DIST_PORT", peers.to_string()),
            // With this the start script becomes the broker, and `kill -9` reaches it.
            ("RABBITMQ_ALLOW_INPUT", "1".into()),
            (
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                format!(
                    "-noinput -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none {RESEND}"
                ),
            ),
            ("ERL_EPMD_PORT", names.to_string()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
            ("HOME", home),
        ];
        let _name_server = Process::start(Command::new("epmd").envs(environment.clone()));
        let mut rabbit = Self {
            port,
            tls_port,
            management_url: format!("http://127.0.0.1:{management_port}"),
            pki,
            process: None,
            _name_server,
            environment,
            directory,
        };
        rabbit.revive();
        rabbit
    }

    pub fn revive(&mut self) {
        let mut server = Command::new("rabbitmq-server");
        let process = self.process.insert(Process::start(
            server
                .envs(self.environment.clone())
                .current_dir(&self.directory),
        ));
        wait_long("RabbitMQ", 120, || {
            assert!(process.is_running(), "{}", process.stdout());
            std::net::TcpStream::connect(("127.0.0.1", self.tls_port)).ok()
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn url(&self) -> String {
        format!("amqp://siding:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    pub fn control(&self, args: &[&str]) -> Exit {
        Process::start(
            Command::new("rabbitmqctl")
                .args(args)
                .envs(self.environment.clone()),
        )
        .wait()
        .expect(0, &[])
    }

    /// Keeps a quorum queue from answering for as long as `meanwhile` runs, as a slow disk would.
    pub fn stall<T>(&self, queue: &str, meanwhile: impl FnOnce() -> T) -> T {
        let leader = format!(
            r#"amqqueue:get_pid(element(2, rabbit_amqqueue:lookup({{resource, <<"/">>, queue, <<"{queue}">>}})))"#
        );
        self.control(&["eval", &format!("sys:suspend({leader}, 60000).")]);
        let result = meanwhile();
        self.control(&["eval", &format!("sys:resume({leader}, 60000).")]);
        result
    }

    /// Runs one command of `pika_client.py`.
    pub fn pika(&self, url: &str, command: Value) -> Value {
        let python = root().join("target/venv/bin/python");
        assert!(
            python.exists(),
            "these tests need pika, which tests/run installs"
        );
        let (_file, path) = crate::pipe::file(command.to_string());
        Process::start(Command::new(python).args(["tests/rig/pika_client.py", url, &path]))
            .wait_long(180)
            .json()
            .remove(0)
    }

    /// A new quorum queue.
    pub fn queue(&self) -> String {
        let name = format!("q{:08x}", fastrand::u32(..));
        self.pika(&self.url(), json!({"do": "declare", "queue": name}));
        name
    }

    pub fn publish(&self, queue: &str, bodies: impl IntoIterator<Item = impl ToString>) {
        let bodies: Vec<_> = bodies.into_iter().map(|body| body.to_string()).collect();
        self.pika(
            &self.url(),
            json!({"do": "publish", "queue": queue, "bodies": bodies}),
        );
    }

    /// Takes messages until there have been this many different bodies.
    #[track_caller]
    pub fn take(&self, queue: &str, count: usize) -> Vec<Value> {
        self.pika(
            &self.url(),
            json!({"do": "take", "queue": queue, "count": count}),
        )
        .as_array()
        .unwrap()
        .clone()
    }

    /// The queue need not exist yet.
    #[track_caller]
    pub fn wait_for_length(&self, queue: &str, length: u64) {
        wait_until(&format!("{length} messages on {queue}"), || {
            self.pika(&self.url(), json!({"do": "length", "queue": queue})) == length
        });
    }

    pub fn length(&self, queue: &str) -> u64 {
        self.pika(&self.url(), json!({"do": "length", "queue": queue}))
            .as_u64()
            .unwrap()
    }
}
