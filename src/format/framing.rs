//! Confluent's framing, which says under which schema a key or a value was written.

use std::fmt;

use bytes::Bytes;
use siding_patterns::record::Record;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

pub struct Framed<'a> {
    pub id: SchemaId,
    pub body: Body<'a>,
}

/// What follows the schema's id.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub bytes: &'a [u8],
    /// Where the id is in a header, so is the path of a Protobuf message.
    pub rest_of_header: Option<&'a [u8]>,
}

impl Body<'_> {
    pub fn len(self) -> usize {
        self.bytes.len()
    }
}

impl Part {
    pub fn of(self, record: &mut Record) -> &mut Option<Bytes> {
        match self {
            Self::Key => &mut record.key,
            Self::Value => &mut record.value,
        }
    }

    pub fn header(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }

    pub fn subject(self, topic: &str) -> String {
        format!("{topic}-{self}")
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Key { "key" } else { "value" })
    }
}

/// The id is in the record's header for this part, or else in front of the bytes.
pub fn read<'a>(part: Part, record: &'a Record, bytes: &'a [u8]) -> Result<Framed<'a>, String> {
    let header = record.header(part.header());
    let (id, rest) = split_id(header.map_or(bytes, |header| header))
        .ok_or("it does not begin with a schema's id, so no registry's serializer wrote it")?;
    let body = match header {
        Some(_) => Body {
            bytes,
            rest_of_header: Some(rest),
        },
        None => Body {
            bytes: rest,
            rest_of_header: None,
        },
    };
    Ok(Framed { id, body })
}

fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Guid(Uuid::from_bytes(*id)), rest)),
        _ => None,
    }
}

pub fn prefix(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes()].concat()
}
