//! A record as a JSON object, as replay requests store it and as handlers and operators see it.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use super::text;
use crate::record::{Header, Record};

/// A record in JSON. An outer `None` is a field that is left out, and an inner one is `null`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonRecord {
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
    key: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(
        default,
        deserialize_with = "given",
        skip_serializing_if = "Option::is_none"
    )]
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
            let ((name, name_base64), (value, value_base64)) =
                (text::split(Some(&header.name)), fields(&header.value));
            JsonHeader {
                name,
                name_base64,
                value,
                value_base64,
            }
        };
        let ((key, key_base64), (value, value_base64)) =
            (fields(&record.key), fields(&record.value));
        Self {
            key,
            key_base64,
            value,
            value_base64,
            headers: Some(record.headers.iter().map(header).collect()),
        }
    }
}

impl JsonRecord {
    /// The record, with the key and the headers of `defaults` where those are left out.
    pub fn record(self, defaults: &Record) -> Result<Record, &'static str> {
        let header = |header: JsonHeader| -> Result<_, &str> {
            let name =
                text::join(header.name, header.name_base64)?.ok_or("a header has no name")?;
            Ok(Header {
                name,
                value: text::join(header.value.flatten(), header.value_base64)?,
            })
        };
        let key = match (self.key, self.key_base64) {
            (None, None) => defaults.key.clone(),
            (plain, base64) => text::join(plain.flatten(), base64)?,
        };
        let value = match (self.value, self.value_base64) {
            (None, None) => return Err("a record has no value; write null for a tombstone"),
            (plain, base64) => text::join(plain.flatten(), base64)?,
        };
        let Some(headers) = self.headers else {
            return Ok(defaults.output(key, value));
        };
        let headers = headers.into_iter().map(header).collect::<Result<_, _>>()?;
        Ok(Record {
            key,
            value,
            headers,
        })
    }
}
