//! Events from lines of JSON with `key` and `value`.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::value::RawValue;
use siding_patterns::record::Record;

use crate::error::{Result, refused};

/// A string stands for its text, null for null, and any other JSON for itself as it is written.
/// `name` is the file's, for errors.
pub fn parse(text: &str, name: &str) -> Result<Vec<Record>> {
    let lines = text
        .lines()
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty());
    lines
        .map(|(index, line)| {
            event(line).map_err(|cause| {
                refused!(
                    r#"{name} line {}: {cause}; each line must be like {{"key": "apples", "value": {{"qty": 3}}}}"#,
                    index + 1
                )
            })
        })
        .collect()
}

fn event(line: &str) -> Result<Record, String> {
    let unexpected =
        |error: serde_json::Error| format!("it is not a JSON object (column {})", error.column());
    let fields: HashMap<String, &RawValue> = serde_json::from_str(line).map_err(unexpected)?;
    let mut fields: HashMap<_, _> = fields
        .into_iter()
        .map(|(name, json)| (name.trim().to_lowercase(), bytes(json)))
        .collect();
    let (key, value) = (
        fields.remove("key").flatten(),
        fields.remove("value").ok_or("it has no value")?,
    );
    match fields.into_keys().min() {
        Some(unknown) => Err(format!("it has the unknown field {unknown:?}")),
        None => Ok(Record {
            key,
            value,
            headers: Vec::new(),
        }),
    }
}

fn bytes(json: &RawValue) -> Option<Bytes> {
    serde_json::from_str::<Option<String>>(json.get())
        .unwrap_or_else(|_| Some(json.get().to_owned()))
        .map(Bytes::from)
}
