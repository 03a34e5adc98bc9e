//! Stored events as an operator sees them: decoded, where the pipeline's formats say so.

use bytes::Bytes;
use futures_executor::block_on;
use siding_patterns::outcome::Outcome;
use siding_patterns::record::Record;
use siding_patterns::store::marker::Marker;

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

    pub fn of_marker(codec: &Codec, marker: &Marker) -> Self {
        Self::of_key(
            codec,
            &marker.topic,
            &Record {
                key: marker.key.clone(),
                ..Record::default()
            },
        )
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
