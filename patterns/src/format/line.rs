//! The lines that a child process reads and writes: one JSON object each.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use super::text;
use crate::Millis;
use crate::event::Event;
use crate::outcome::{Failure, Outcome};
use crate::record::{Header, Record};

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
        Kafka { topic: &'a str, partition: i32, offset: i64 },
        RabbitMq { queue: &'a str },
    }
    let on_kafka = Place::Kafka { topic: event.topic(), partition: event.partition(), offset: event.offset };
    let request = Request {
        id,
        place: event.queue().map_or(on_kafka, |queue| Place::RabbitMq { queue }),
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
    serde_json::from_slice::<Id>(line).ok().map(|reply| reply.id)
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
        Outcome::failed("bad-reply", format!("the child's reply is malformed: {cause}"))
    };
    let Reply { outcome, outputs, code, reason, after_ms } = match serde_json::from_slice(line) {
        Ok(reply) => reply,
        Err(error) => return bad(&error),
    };
    let outcome = outcome.to_ascii_lowercase();
    let delay = Duration::from_millis(after_ms.unwrap_or_default().ceil() as u64);
    let failure = || Failure::new(code.as_ref().unwrap_or(&outcome), reason.unwrap_or_default()).after(delay);
    match outcome.as_str() {
        "ok" => {
            let outputs: Result<_, _> = outputs.into_iter().flatten().map(|output| output.record(event)).collect();
            outputs.map_or_else(|cause| bad(&cause), Outcome::Ok)
        }
        "retry" => Outcome::Retry(failure()),
        "reject" => Outcome::Reject(failure()),
        "failed" => Outcome::Failed(failure()),
        "unavailable" => Outcome::Unavailable(failure()),
        _ => bad(&"the outcome is none of ok, retry, reject, failed and unavailable"),
    }
}

/// A record in JSON. An outer `None` is a field that is left out, and an inner one is `null`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonRecord {
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    key: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    value: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
    headers: Option<Vec<JsonHeader>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct JsonHeader {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

fn given<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(json).map(Some)
}

/// The plain field is left out only where the base64 one takes its place.
fn fields(bytes: &Option<Bytes>) -> (Option<Option<String>>, Option<String>) {
    let (plain, base64) = text::split(bytes.as_deref());
    (base64.is_none().then_some(plain), base64)
}

impl From<&Record> for JsonRecord {
    fn from(record: &Record) -> Self {
        let header = |header: &Header| {
            let ((name, name_base64), (value, value_base64)) = (text::split(Some(&header.name)), fields(&header.value));
            JsonHeader { name, name_base64, value, value_base64 }
        };
        let ((key, key_base64), (value, value_base64)) = (fields(&record.key), fields(&record.value));
        Self { key, key_base64, value, value_base64, headers: Some(record.headers.iter().map(header).collect()) }
    }
}

impl JsonRecord {
    /// The record, with the key and the headers of `defaults` where those are left out.
    pub fn record(self, defaults: &Record) -> Result<Record, &'static str> {
        let header = |header: JsonHeader| -> Result<_, &str> {
            let name = text::join(header.name, header.name_base64)?.ok_or("a header has no name")?;
            Ok(Header { name, value: text::join(header.value.flatten(), header.value_base64)? })
        };
        let key = match (self.key, self.key_base64) {
            (None, None) => defaults.key.clone(),
            (plain, base64) => text::join(plain.flatten(), base64)?,
        };
        let value = match (self.value, self.value_base64) {
            (None, None) => return Err("a record has no value; write null for a tombstone"),
            (plain, base64) => text::join(plain.flatten(), base64)?,
        };
        let Some(headers) = self.headers else { return Ok(defaults.output(key, value)) };
        let headers = headers.into_iter().map(header).collect::<Result<_, _>>()?;
        Ok(Record { key, value, headers })
    }
}
