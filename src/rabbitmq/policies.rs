//! Refuses to run under a policy that would delete waiting messages or dead letters.
//!
//! A policy overrides a queue's own arguments, and AMQP does not show it. Only the management API does.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, Method};
use lapin::uri::{AMQPScheme, AMQPUri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use tracing::warn;

use super::{Queues, topology};
use crate::config::{WatchedFiles, reveal};
use crate::error::{Result, failed, refused};
use crate::http::Tls;
use crate::http::{Client, basic_login};

/// The command that exempts siding's queues in this virtual host.
fn cure(vhost: &str) -> String {
    const POLICY: &str = r#"--priority 1000 --apply-to queues siding '^siding\.|\.dead-letter$' '{"overflow": "reject-publish"}'"#;
    let vhost = shlex::try_quote(vhost).unwrap_or_default();
    format!(
        "Exempt siding's queues with a policy of higher priority:\n  rabbitmqctl set_policy -p {vhost} {POLICY}"
    )
}

#[derive(Deserialize)]
struct Queue {
    name: String,
    /// Older releases give an empty string, or an empty list, for none.
    #[serde(default)]
    policy: Value,
    #[serde(default)]
    operator_policy: Value,
    #[serde(default)]
    effective_policy_definition: Value,
}

/// The queues must have been declared.
pub async fn check(queues: &Queues) -> Result<()> {
    let uri = queues.address.uri()?;
    let unchecked = |cause: &dyn std::fmt::Display| {
        warn!(
            "cannot see whether a policy deletes waiting messages or dead letters: {cause}; name the management API with --management-url"
        );
    };
    let found = match (&queues.management_url, usual_url(&uri)) {
        (Some(url), _) => {
            let url = reveal(url, &mut WatchedFiles::default())?;
            fetch(&url, &uri, queues.address.roots()?).await?
        }
        (None, Some(url)) => fetch(&url, &uri, queues.address.roots()?)
            .await
            .inspect_err(|error| unchecked(error))
            .unwrap_or_default(),
        (None, None) => {
            unchecked(&"the broker is not on its usual port");
            Vec::new()
        }
    };

    for queue in &found {
        let has_dead_letters = queue.name == topology::ORPHANS
            || queues
                .queue
                .iter()
                .any(|work| topology::dead_letter_queue(work) == queue.name);
        let Some(key) = harmful_key(queue, has_dead_letters) else {
            continue;
        };
        let names: Vec<_> = [
            ("policy", &queue.policy),
            ("operator policy", &queue.operator_policy),
        ]
        .into_iter()
        .filter_map(|(kind, name)| {
            Some(format!(
                "{kind} {:?}",
                name.as_str().filter(|name| !name.is_empty())?
            ))
        })
        .collect();
        let value = &queue.effective_policy_definition[key];
        return Err(refused!(
            "{} sets {key} to {value} on queue {}, with which RabbitMQ would delete messages there. {}\nAn operator policy needs the same from set_operator_policy, with '{{\"delivery-limit\": 1000}}'.",
            names.join(" or "),
            queue.name,
            cure(&uri.vhost)
        ));
    }
    Ok(())
}

/// A delay queue is safe from a TTL and from a limit on its length: what it drops comes back early,
/// and waits again.
fn harmful_key(queue: &Queue, has_dead_letters: bool) -> Option<&'static str> {
    let policy = &queue.effective_policy_definition;
    let overflow = policy["overflow"].as_str();
    let keys: &[&str] = match (has_dead_letters, overflow) {
        (true, Some("reject-publish")) => &["expires", "message-ttl"],
        (true, _) => &["expires", "message-ttl", "max-length", "max-length-bytes"],
        _ if !queue.name.starts_with(topology::DELAY_PREFIX) => &[],
        (false, Some("reject-publish") | None) => &["expires"],
        // With any other, the broker falls back to dead-lettering at most once.
        (false, Some(_)) => &["expires", "overflow"],
    };
    keys.iter().copied().find(|key| !policy[key].is_null())
}

/// The management API beside a broker on its usual port. The login goes there as safely as to the broker.
fn usual_url(uri: &AMQPUri) -> Option<String> {
    let host = &uri.authority.host;
    match (&uri.scheme, uri.authority.port) {
        (AMQPScheme::AMQP, 5672) => Some(format!("http://{host}:15672")),
        (AMQPScheme::AMQPS, 5671) => Some(format!("https://{host}:15671")),
        _ => None,
    }
}

async fn fetch(base: &str, uri: &AMQPUri, roots: Option<String>) -> Result<Vec<Queue>> {
    const TIMEOUT: Duration = Duration::from_secs(5);
    let unreachable = |cause| failed!("cannot ask the management API: {cause}");
    let vhost = utf8_percent_encode(&uri.vhost, NON_ALPHANUMERIC);
    let url = format!(
        "{}/api/queues/{vhost}?disable_stats=true",
        base.trim_end_matches('/')
    );
    let login = &uri.authority.userinfo;

    let client = Client::new(&url, &Tls::trusting(roots), TIMEOUT).map_err(unreachable)?;
    let headers = HeaderMap::from_iter([(
        AUTHORIZATION,
        basic_login(format!("{}:{}", login.username, login.password)),
    )]);
    let response = client
        .fetch(client.request(Method::GET, headers, Bytes::new()), TIMEOUT)
        .await
        .map_err(unreachable)?;
    if !response.status().is_success() {
        return Err(unreachable(format!("it answers {}", response.status())));
    }
    serde_json::from_slice(response.body())
        .map_err(|_| failed!("the management API does not answer with a list of queues"))
}
