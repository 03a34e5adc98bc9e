//! A schema of any of the registry's three kinds. No error quotes a whole value.

use serde_json::Value;

use super::framing::Body;
use super::{avro, json_schema, protobuf};

pub enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    Json(jsonschema::Validator),
}

/// The name and the text of a schema that another refers to.
pub type Reference = (String, String);

impl Schema {
    /// `kind` is the registry's `schemaType`.
    pub fn parse(kind: &str, text: &str, references: Vec<Reference>) -> Result<Self, String> {
        match kind {
            "AVRO" => avro::Schema::parse(text, &references).map(Self::Avro),
            "PROTOBUF" => protobuf::Schema::parse(text, references).map(Self::Protobuf),
            "JSON" => json_schema::parse(text, references).map(Self::Json),
            other => Err(format!("its type {other:?} is unknown")),
        }
    }

    /// A value as JSON.
    pub fn decode(&self, body: Body<'_>) -> Result<Vec<u8>, String> {
        match self {
            Self::Avro(schema) => schema.decode(body.bytes),
            Self::Protobuf(schema) => schema.decode(body),
            Self::Json(schema) => {
                json_schema::check(schema, &parse(body.bytes)?).map(|()| body.bytes.to_vec())
            }
        }
    }

    /// Appends what follows the schema's id. A value that takes the place of an `original` is of its type.
    pub fn encode(
        &self,
        json: &[u8],
        original: Option<Body<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let value = parse(json)?;
        match self {
            Self::Avro(schema) => schema.encode(&value, out),
            Self::Protobuf(schema) => schema.encode(&value, original, out),
            Self::Json(schema) => {
                json_schema::check(schema, &value).map(|()| out.extend_from_slice(json))
            }
        }
    }
}

/// serde_json refuses nesting from 128 levels on.
pub fn parse(json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))
}
