//! Stored events as an operator sees them: decoded, where the pipeline's formats say so.

use bytes::Bytes;
use futures_executor::block_on;
use siding_patterns::outcome::Outcome;
use siding_patterns::record::Record;

use crate::error::{Error, Result, failed, refused};
use crate::format::Codec;

/// The parts of an event that were decoded, as JSON. One that does not decode is shown as its bytes.
#[derive(Clone, Default)]
pub struct View {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

impl View {
    /// A listing needs only the key.
    pub fn of_key(codec: &Codec, topic: &str, record: &Record) -> Self {
        let decoded = codec
            .embedded()
            .key
            .then(|| block_on(codec.decode_parts(topic, record, false)).ok())
            .flatten();
        Self {
            key: decoded.and_then(|decoded| decoded.key),
            value: None,
        }
    }

    pub fn of(codec: &Codec, topic: &str, record: &Record) -> Self {
        let keyless = Record {
            key: None,
            ..record.clone()
        };
        let decoded = codec
            .embedded()
            .value
            .then(|| block_on(codec.decode(topic, &keyless)).ok())
            .flatten();
        Self {
            value: decoded.and_then(|decoded| decoded.value),
            ..Self::of_key(codec, topic, record)
        }
    }

    /// The record with these parts in place of its own.
    pub fn apply(&self, record: &Record) -> Record {
        let Record {
            key,
            value,
            headers,
        } = record.clone();
        Record {
            key: self.key.clone().or(key),
            value: self.value.clone().or(value),
            headers,
        }
    }
}

/// Each text that `--key` finds an event by: its bytes, its JSON, and a JSON string's own text.
pub fn spellings(bytes: &Option<Bytes>, json: [Option<&[u8]>; 2]) -> Vec<Bytes> {
    let mut spellings = Vec::from_iter(bytes.clone());
    for json in json.into_iter().flatten() {
        spellings.push(Bytes::copy_from_slice(json));
        spellings.extend(serde_json::from_slice::<String>(json).map(Bytes::from));
    }
    spellings
}

/// Waits for the codec, and makes an error of an outcome.
pub fn decoded<T>(work: impl Future<Output = Result<T, Outcome>>) -> Result<T> {
    block_on(work).map_err(|outcome| -> Error {
        let reason = outcome
            .failure()
            .map_or("", |failure| failure.reason())
            .escape_debug()
            .to_string()
            .replace("\\\"", "\"")
            .replace("\\'", "'");
        if let Outcome::Unavailable(_) = outcome {
            failed!("{reason}")
        } else {
            refused!("{reason}")
        }
    })
}
