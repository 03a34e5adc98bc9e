//! Schema registries: a real one, and a stand-in for what that can't be made to do.

use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock};

use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::json;

use crate::process::Process;
use crate::{RUNTIME, free_port, jars, root, wait_long};

const APICURIO: &str = "apicurio-registry-app-2.6.13.Final";

/// The URL of Confluent's API on an Apicurio Registry that all tests share.
pub fn shared() -> &'static str {
    static REGISTRY: LazyLock<(String, Process)> = LazyLock::new(start);
    &REGISTRY.0
}

fn start() -> (String, Process) {
    let directory = jars::fetch("registry", &root().join("tests/rig/registry/pom.xml"), &[]);
    let mut tar = Command::new("tar");
    tar.arg("-xzf")
        .arg(directory.join(format!("{APICURIO}-all.tar.gz")))
        .arg("-C")
        .arg(&directory);
    Process::start(&tar).wait().expect(0, &[]);

    let port = free_port();
    let mut java = Command::new("java");
    java.args(jars::QUICK_START)
        .arg("-Dquarkus.http.host=127.0.0.1")
        .arg(format!("-Dquarkus.http.port={port}"))
        .arg("-jar")
        .arg(directory.join(format!("{APICURIO}-runner.jar")));
    let process = Process::start(&java);
    wait_long("the schema registry", 180, || {
        process.stdout().contains("Listening on").then_some(())
    });
    (format!("http://127.0.0.1:{port}/apis/ccompat/v7"), process)
}

/// Has one Avro schema, under the id 1 and under every GUID. It wants the login `ada:secret`.
pub struct StandIn {
    pub url: String,
    status: Arc<AtomicU16>,
}

impl StandIn {
    pub fn start(schema: &'static str) -> Self {
        Self::by_query(move |_| schema)
    }

    /// The schema depends on the request's query, as it does in a registry with several contexts.
    pub fn by_query(schema: impl Fn(&str) -> &'static str + Clone + Send + Sync + 'static) -> Self {
        let status = Arc::new(AtomicU16::new(200));
        let current = status.clone();
        let answer = move |uri: Uri, headers: HeaderMap| {
            let login = headers.get("authorization");
            let is_known = uri.path().ends_with("/ids/1") || uri.path().contains("/guids/");
            let (status, body) = match current.load(Ordering::Relaxed) {
                _ if login.is_none_or(|login| login != "Basic YWRhOnNlY3JldA==") => {
                    (401, json!({}))
                }
                200 if is_known => (
                    200,
                    json!({ "schema": schema(uri.query().unwrap_or_default()) }),
                ),
                200 => (404, json!({ "error_code": 40403 })),
                other => (other, json!({})),
            };
            async move { (StatusCode::from_u16(status).unwrap(), body.to_string()) }
        };
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { url, status }
    }

    /// Answers every request with this status from now on.
    pub fn answer(&self, status: u16) {
        self.status.store(status, Ordering::Relaxed);
    }
}
