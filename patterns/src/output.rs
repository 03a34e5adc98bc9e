//! Which of its event's headers an output inherits.
//!
//! Most headers, such as a tenant or a trace, are as true of an output as of its event. Some say
//! how to read the event's own bytes. On other bytes they would mislead every reader of Target.

use bytes::Bytes;

use crate::record::{Header, Record};

/// Headers that describe a value. A name that ends in `*` stands for all that begin so.
const ABOUT_VALUE: &[&str] = &[
    "content-type",
    "content_type",
    "contentType",
    "content-encoding",
    "content_encoding",
    "contentEncoding",
    "content-length",
    "content-md5",
    "content-digest",
    // CloudEvents. Readers drop an event whose `ce_id` they have seen.
    "ce_*",
    // The serializers of Confluent, Apicurio, Cloudera and Spring.
    "__value_schema_id",
    "apicurio.value.*",
    "value.schema.version.id",
    "__TypeId__",
    "__ContentTypeId__",
    "__KeyTypeId__",
];

/// The same for a key.
const ABOUT_KEY: &[&str] = &[
    "__key_schema_id",
    "apicurio.key.*",
    "key.schema.version.id",
    "__Key_TypeId__",
];

impl Record {
    /// An output of this record. It has those of this record's headers that are still true of it.
    pub fn output(&self, key: Option<Bytes>, value: Option<Bytes>) -> Self {
        let is_outdated = |header: &&Header| {
            (is_among(header, ABOUT_VALUE) && value != self.value)
                || (is_among(header, ABOUT_KEY) && key != self.key)
        };
        let headers = self
            .headers
            .iter()
            .filter(|header| !is_outdated(header))
            .cloned()
            .collect();
        Self {
            key,
            value,
            headers,
        }
    }
}

impl Header {
    /// Whether it says how to read the bytes of a key.
    #[doc(hidden)]
    pub fn describes_key(&self) -> bool {
        is_among(self, ABOUT_KEY)
    }
}

fn is_among(header: &Header, names: &[&str]) -> bool {
    names.iter().any(|name| match name.strip_suffix('*') {
        Some(prefix) => header
            .name
            .get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes())),
        None => header.is_named(name),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_keeps_a_description_only_of_bytes_that_it_kept() {
        let names = [
            "tenant",
            "Content-Encoding",
            "ce_id",
            "__value_schema_id",
            "__key_schema_id",
        ];
        let headers = names.map(|name| Header::new(name, "")).into();
        let event = Record {
            key: Some("key".into()),
            value: Some("value".into()),
            headers,
        };
        let inherited = |key: &'static str, value: &'static str| {
            let output = event.output(Some(key.into()), Some(value.into()));
            Vec::from_iter(output.headers.into_iter().map(|header| header.name))
        };

        assert_eq!(inherited("key", "value"), names);
        assert_eq!(inherited("key", "other"), ["tenant", "__key_schema_id"]);
        assert_eq!(inherited("other", "value"), names[..4]);
    }
}
