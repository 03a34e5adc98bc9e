//! An AMQP message as an event, and the copies that siding makes of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, ShortString};
use lapin::{Acker, BasicProperties};
use siding_patterns::Millis;
use siding_patterns::event::{Event, Idempotency, Origin};
use siding_patterns::format::envelope::{ATTEMPTS, CODE, DUE, ID, IDEMPOTENCY, REASON};
use siding_patterns::format::letter::Letter;
use siding_patterns::outcome::Failure;
use siding_patterns::record::{Header, Record};
use uuid::Uuid;

use super::publisher::Parcel;
use super::topology::{self, RETRY};
use crate::clock;
use crate::operate::DeadLetter;

/// The work queue. Without its own name here, siding's other headers on a message steer nothing.
pub const QUEUE: &str = "siding.queue";
pub const DELAY: &str = "siding.delay";
/// When this copy was made.
const AT: &str = "siding.at";
const OURS: [&str; 9] = [QUEUE, DELAY, AT, ATTEMPTS, CODE, REASON, DUE, ID, IDEMPOTENCY];
/// What the broker adds. A copied `x-death` can be taken for a cycle, and the message dropped.
const BROKERS: [&str; 5] = ["x-death", "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count"];

/// RabbitMQ 4 closes the channel on a larger body, and the connection on headers over a frame.
const MAX_BODY: usize = 16 << 20;
const MAX_HEADERS: usize = 100 << 10;

type Table = BTreeMap<ShortString, AMQPValue>;

pub struct Message {
    pub event: Event,
    pub acker: Acker,
    /// How often the work queue has delivered it before. A quorum queue drops it at 20.
    pub deliveries: i64,
    properties: BasicProperties,
    theirs: Table,
    ours: Table,
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

impl Message {
    pub fn read(Delivery { properties, data, acker, .. }: Delivery, queue: &Arc<str>) -> Self {
        let mut theirs = properties.headers().as_ref().map(|table| table.inner().clone()).unwrap_or_default();
        let deliveries = ["x-delivery-count", "x-acquired-count"]
            .into_iter()
            .filter_map(|name| number(&theirs, name))
            .max()
            .unwrap_or(0);
        theirs.retain(|name, _| !BROKERS.iter().any(|prefix| name.as_str().starts_with(prefix)));
        let mut ours: Table = theirs.extract_if(.., |name, _| OURS.contains(&name.as_str())).collect();
        if ours.get(QUEUE) != Some(&text(queue)) {
            ours.clear();
        }
        let by_id = |id: &ShortString| Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{queue}\0{id}").as_bytes());
        let key = string(&ours, IDEMPOTENCY)
            .unwrap_or_else(|| properties.message_id().as_ref().map_or_else(Uuid::new_v4, by_id).simple().to_string());

        let named = [
            ("content-type", properties.content_type()),
            ("message-id", properties.message_id()),
            ("correlation-id", properties.correlation_id()),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some(Header::new(name, value.as_ref()?.to_string())));
        let headers = theirs
            .iter()
            .map(|(name, value)| Header { name: name.to_string().into(), value: bytes(value) })
            .chain(named)
            .collect();
        let event = Event {
            origin: Arc::new(Origin {
                topic: queue.clone(),
                partition: Origin::QUEUE,
                idempotency: Idempotency::Whole(key),
            }),
            offset: 0,
            timestamp: properties.timestamp().map_or(-1, |seconds| (seconds as i64).saturating_mul(1000)),
            attempt: number(&ours, ATTEMPTS).and_then(|calls| u32::try_from(calls).ok()).unwrap_or(0).saturating_add(1),
            record: Record { key: None, value: Some(data.into()), headers },
        };
        Self { event, acker, deliveries, properties, theirs, ours }
    }

    /// Whether a copy has room for siding's headers within RabbitMQ's usual frame of 128 KiB.
    pub fn can_be_copied(&self) -> bool {
        self.event.record.size() - self.event.value().map_or(0, <[u8]>::len) < 124 << 10
    }

    /// When its wait ends, if that was longer than any delay queue's.
    pub fn due(&self) -> Option<Millis> {
        number(&self.ours, DUE)
    }

    /// A copy for a delay queue. Without a `failure` it has had no call, and spends no attempt.
    pub fn delayed(&self, failure: Option<&Failure>, delay: Millis, due: Option<Millis>) -> Parcel {
        let mut ours = self.stamped(failure);
        ours.insert(DELAY.into(), text(&delay.to_string()));
        ours.extend(due.map(|due| (DUE.into(), AMQPValue::LongLongInt(due))));
        Parcel { exchange: RETRY, ..self.copy(topology::delay_queue(delay), ours) }
    }

    pub fn dead_letter(&self, failure: &Failure) -> Parcel {
        self.copy(topology::dead_letter_queue(self.event.topic()), self.stamped(Some(failure)))
    }

    /// A copy of a dead letter for its work queue, with no attempts and a new idempotency key.
    pub fn replay(&self, mended: Option<Bytes>) -> Parcel {
        let ours = [
            (QUEUE.into(), text(self.event.topic())),
            (IDEMPOTENCY.into(), text(&Uuid::new_v4().simple().to_string())),
        ];
        let copy = self.copy(self.event.topic().to_owned(), ours.into());
        Parcel { body: mended.unwrap_or(copy.body), ..copy }
    }

    /// An output has the message's properties, and its headers too unless the handler chose others.
    pub fn output(&self, output: Record, target: &str) -> Parcel {
        let header = |Header { name, value }: Header| {
            (
                ShortString::truncated(String::from_utf8_lossy(&name)),
                value.map_or(AMQPValue::Void, |value| AMQPValue::LongString(value.to_vec().into())),
            )
        };
        let headers = if output.headers == self.event.record.headers {
            self.theirs.clone()
        } else {
            output.headers.into_iter().map(header).collect()
        };
        Parcel {
            exchange: "",
            routing_key: target.to_owned(),
            properties: self.properties(headers),
            body: output.value.unwrap_or_default(),
        }
    }

    /// The message, as one that was found on a dead-letter queue.
    pub fn as_dead_letter(&self) -> DeadLetter {
        let (event, ours) = (&self.event, &self.ours);
        let unnamed = || Uuid::new_v5(&Uuid::NAMESPACE_OID, event.value().unwrap_or_default()).simple().to_string();
        let letter = Letter {
            writer: if ours.is_empty() { "unknown" } else { "siding" },
            topic: Some(event.topic().to_owned()),
            attempts: number(ours, ATTEMPTS),
            code: string(ours, CODE).unwrap_or_else(|| "unknown".into()),
            reason: string(ours, REASON).unwrap_or_default(),
            record: event.record.clone(),
            ..Letter::default()
        };
        DeadLetter {
            id: string(ours, ID).unwrap_or_else(unnamed),
            at: number(ours, AT).unwrap_or(event.timestamp),
            letter,
        }
    }

    fn stamped(&self, failure: Option<&Failure>) -> Table {
        let mut ours = self.ours.clone();
        ours.retain(|name, _| ![DELAY, DUE].contains(&name.as_str()));
        let stamps = [
            (QUEUE, text(self.event.topic())),
            (ID, text(&Uuid::new_v4().simple().to_string())),
            (AT, AMQPValue::LongLongInt(clock::now())),
            (IDEMPOTENCY, text(&self.event.idempotency_key())),
            (ATTEMPTS, AMQPValue::LongLongInt(i64::from(self.event.attempt) - i64::from(failure.is_none()))),
        ];
        let cause =
            failure.into_iter().flat_map(|failure| [(CODE, text(failure.code())), (REASON, text(failure.reason()))]);
        ours.extend(stamps.into_iter().chain(cause).map(|(name, value)| (name.into(), value)));
        ours
    }

    fn copy(&self, routing_key: String, mut headers: Table) -> Parcel {
        headers.extend(self.theirs.clone());
        Parcel {
            exchange: "",
            routing_key,
            properties: self.properties(headers),
            body: self.event.record.value.clone().unwrap_or_default(),
        }
    }

    /// The message's properties, persistent. Those that would act again on a copy become headers:
    /// an expiration would cut a delay short, another's user id is refused, and CC sends more copies.
    fn properties(&self, mut headers: Table) -> BasicProperties {
        let old = &self.properties;
        let moved = [
            ("siding.expiration", old.expiration().as_ref().map(|value| text(value.as_str()))),
            ("siding.user-id", old.user_id().as_ref().map(|value| text(value.as_str()))),
            ("siding.cc", headers.remove("CC")),
            ("siding.bcc", headers.remove("BCC")),
        ];
        headers.extend(moved.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        let mut new = BasicProperties::default().with_delivery_mode(2).with_headers(headers.into());
        macro_rules! keep {
            ($($get:ident $set:ident),+) => { $(if let Some(value) = old.$get().clone() { new = new.$set(value) })+ };
        }
        keep!(content_type with_content_type, content_encoding with_content_encoding, priority with_priority);
        keep!(correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id);
        keep!(timestamp with_timestamp, kind with_type, app_id with_app_id, cluster_id with_cluster_id);
        new
    }
}

/// Why the broker would refuse an output, if it would.
pub fn refusal(output: &Record) -> Option<Failure> {
    let body = output.value.as_ref().map_or(0, Bytes::len);
    (body > MAX_BODY || output.size() - body > MAX_HEADERS)
        .then(|| Failure::new("output-too-large", "an output may have a body of 16 MiB, and headers of 100 KiB"))
}

/// Strings and bytes are themselves, and any other value is its JSON.
fn bytes(value: &AMQPValue) -> Option<Bytes> {
    match value {
        AMQPValue::Void => None,
        AMQPValue::LongString(string) => Some(string.as_bytes().to_vec().into()),
        AMQPValue::ByteArray(array) => Some(array.as_slice().to_vec().into()),
        other => Some(json(other).to_string().into()),
    }
}

fn json(value: &AMQPValue) -> serde_json::Value {
    match value {
        AMQPValue::LongString(string) => string.to_string().into(),
        AMQPValue::FieldArray(array) => array.as_slice().iter().map(json).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.to_string(), json(value))).collect()
        }
        // serde writes any other as `{"ItsType": value}`.
        other => {
            serde_json::json!(other).as_object().and_then(|tagged| tagged.values().next().cloned()).unwrap_or_default()
        }
    }
}

fn string(table: &Table, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&bytes(table.get(name)?)?).into_owned())
}

fn number(table: &Table, name: &str) -> Option<i64> {
    string(table, name)?.parse().ok()
}
