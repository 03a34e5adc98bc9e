//! Results as JSON, for `--json` and for the console. Times are milliseconds since the epoch.

use serde_json::{Value, json};
use siding_patterns::record::Record;
use siding_patterns::store::audit::Audit;
use siding_patterns::store::json_record::{Embedded, RecordView};
use siding_patterns::store::text;

use super::{DeadLetter, ParkedEvent};

/// Sets `name`, or `name_base64` where the bytes are not UTF-8.
pub fn set_bytes(object: &mut Value, name: &str, bytes: Option<&[u8]>) {
    match text::split(bytes) {
        (_, Some(base64)) => object[format!("{name}_base64")] = base64.into(),
        (plain, None) => object[name] = plain.into(),
    }
}

/// Adds the key, the value and the headers.
pub fn with_content(mut object: Value, record: &Record) -> Value {
    if let (Some(fields), Value::Object(content)) = (
        object.as_object_mut(),
        json!(RecordView::new(record, Embedded::default())),
    ) {
        fields.extend(content);
    }
    object
}

pub fn parked(
    ParkedEvent {
        id, marker, lost, ..
    }: &ParkedEvent,
) -> Value {
    let mut object = json!({
        "id": id.to_string(), "topic": marker.topic, "partition": marker.partition, "offset": marker.offset,
        "since": marker.since, "attempts": marker.attempts, "due": marker.due, "code": marker.code,
        "reason": marker.reason, "lost": lost,
    });
    set_bytes(&mut object, "key", marker.key.as_deref());
    object
}

pub fn dead_letter(DeadLetter { id, at, letter }: &DeadLetter) -> Value {
    let mut object = json!({
        "id": id.to_string(), "topic": letter.topic, "partition": letter.partition, "offset": letter.offset,
        "timestamp": letter.timestamp, "at": at, "attempts": letter.attempts, "code": letter.code,
        "reason": letter.reason, "group": letter.group, "writer": letter.writer, "cause_code": letter.cause_code,
    });
    set_bytes(&mut object, "key", letter.record.key.as_deref());
    object
}

pub fn whole(dead: &DeadLetter, is_closed: bool) -> Value {
    let mut object = with_content(dead_letter(dead), &dead.letter.record);
    object["closed"] = is_closed.into();
    object
}

pub fn audit(run: &Audit) -> Value {
    json!({
        "at": run.at, "who": run.who, "action": run.action, "choice": run.choice, "count": run.count,
        "events": run.events, "finished": run.last,
    })
}
