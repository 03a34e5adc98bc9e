//! The lines that a child process reads and writes: one JSON object each.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use siding_patterns::Millis;
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome};
use siding_patterns::record::Record;
use siding_patterns::store::json_record::JsonRecord;

/// The line that asks for a call, with its line feed.
pub fn request(id: u64, event: &Event) -> Vec<u8> {
    #[derive(Serialize)]
    struct Request<'a> {
        id: u64,
        #[serde(flatten)]
        place: Place<'a>,
        timestamp: Millis,
        attempt: u32,
        idempotency_key: String,
        #[serde(flatten)]
        record: JsonRecord,
    }
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Place<'a> {
        Kafka {
            topic: &'a str,
            partition: i32,
            offset: i64,
        },
        RabbitMq {
            queue: &'a str,
        },
    }
    let on_kafka = Place::Kafka {
        topic: event.topic(),
        partition: event.partition(),
        offset: event.offset,
    };
    let request = Request {
        id,
        place: event
            .queue()
            .map_or(on_kafka, |queue| Place::RabbitMq { queue }),
        timestamp: event.timestamp,
        attempt: event.attempt,
        idempotency_key: event.idempotency_key(),
        record: JsonRecord::from(&event.record),
    };
    let mut line = serde_json::to_vec(&request).expect("a request has string keys");
    line.push(b'\n');
    line
}

/// The id of the call that a line answers, unless it is no reply at all.
pub fn reply_id(line: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct Id {
        id: u64,
    }
    serde_json::from_slice::<Id>(line)
        .ok()
        .map(|reply| reply.id)
}

/// The outcome that a reply gives its event. One that breaks the contract is `failed`.
pub fn outcome(line: &[u8], event: &Record) -> Outcome {
    #[derive(Deserialize)]
    struct Reply {
        outcome: String,
        outputs: Option<Vec<JsonRecord>>,
        code: Option<String>,
        reason: Option<String>,
        after_ms: Option<f64>,
    }
    let bad = |cause: &dyn std::fmt::Display| {
        Outcome::failed(
            "bad-reply",
            format!("the child's reply is malformed: {cause}"),
        )
    };
    let Reply {
        outcome,
        outputs,
        code,
        reason,
        after_ms,
    } = match serde_json::from_slice(line) {
        Ok(reply) => reply,
        Err(error) => return bad(&error),
    };
    let outcome = outcome.to_ascii_lowercase();
    let delay = Duration::from_millis(after_ms.unwrap_or_default().ceil() as u64);
    let failure = || {
        Failure::new(
            code.as_ref().unwrap_or(&outcome),
            reason.unwrap_or_default(),
        )
        .after(delay)
    };
    match outcome.as_str() {
        "ok" => {
            let outputs: Result<_, _> = outputs
                .into_iter()
                .flatten()
                .map(|output| output.record(event))
                .collect();
            outputs.map_or_else(|cause| bad(&cause), Outcome::Ok)
        }
        "retry" => Outcome::Retry(failure()),
        "reject" => Outcome::Reject(failure()),
        "failed" => Outcome::Failed(failure()),
        "unavailable" => Outcome::Unavailable(failure()),
        _ => bad(&"the outcome is none of ok, retry, reject, failed and unavailable"),
    }
}
