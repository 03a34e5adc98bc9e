//! The registry's Protobuf, as JSON with the fields' own names, all defaults, and numbers for 64 bits.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{BufMut, Bytes};
use integer_encoding::VarInt;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions};
use protox::file::{File, FileResolver, GoogleFileResolver};
use serde_json::Value;

use super::framing::Body;
use super::most_json;
use super::schema::Reference;

const ROOT: &str = "siding-root.proto";
const MAX_NESTING: i32 = 64;

/// The files that schemas import without listing them, beside `google/protobuf`: each name and its content.
const IMPLICIT: &[(&str, &str)] = &[
    (
        "google/type/date.proto",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/decimal.proto",
        "message Decimal { string value = 1; }",
    ),
    (
        "google/type/fraction.proto",
        "message Fraction { int64 numerator = 1; int64 denominator = 2; }",
    ),
    (
        "google/type/latlng.proto",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/interval.proto",
        r#"import "google/protobuf/timestamp.proto";
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "confluent/meta.proto",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
];

pub struct Schema(FileDescriptor);

impl Schema {
    pub fn parse(text: &str, mut files: Vec<Reference>) -> Result<Self, String> {
        files.push((ROOT.into(), text.into()));
        if files.iter().any(|(_, text)| is_too_deep(text)) {
            return Err(format!("it is nested over {MAX_NESTING} levels deep"));
        }
        let mut compiler = protox::Compiler::with_file_resolver(Files(files));
        compiler
            .open_file(ROOT)
            .map_err(|error| error.to_string())?;
        compiler
            .descriptor_pool()
            .get_file_by_name(ROOT)
            .map(Self)
            .ok_or_else(|| "it has no file".into())
    }

    /// prost refuses nesting from 100 levels on.
    pub fn decode(&self, body: Body<'_>) -> Result<Vec<u8>, String> {
        let (descriptor, bytes) = self.message_of(body)?;
        let message =
            DynamicMessage::decode(descriptor, bytes).map_err(|error| error.to_string())?;
        let options = SerializeOptions::new()
            .use_proto_field_name(true)
            .skip_default_fields(false)
            .stringify_64_bit_integers(false);
        let room = Vec::with_capacity(2 * bytes.len()).limit(most_json(bytes.len()));
        let mut json = serde_json::Serializer::new(room.writer());
        match message.serialize_with_options(&mut json, &options) {
            Ok(()) => Ok(json.into_inner().into_inner().into_inner()),
            Err(error) if error.is_io() => Err("it is too large as JSON".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// The message is of the original's type, or else the first in the file.
    pub fn encode(
        &self,
        value: &Value,
        original: Option<Body<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let body = original.unwrap_or(Body {
            bytes: &[0],
            rest_of_header: None,
        });
        let (descriptor, bytes) = self.message_of(body)?;
        let mut track = serde_path_to_error::Track::new();
        let message = DynamicMessage::deserialize(
            descriptor,
            serde_path_to_error::Deserializer::new(value, &mut track),
        );
        let message = message.map_err(|error| format!("at {}: {error}", track.path()))?;
        out.extend_from_slice(&body.bytes[..body.bytes.len() - bytes.len()]);
        message.encode(out).map_err(|error| error.to_string())
    }

    /// Reads the path of a message in its file, and gives its type and its bytes.
    fn message_of<'a>(&self, body: Body<'a>) -> Result<(MessageDescriptor, &'a [u8]), String> {
        let mut rest = body.rest_of_header.unwrap_or(body.bytes);
        let mut number = || {
            let (number, size) = i32::decode_var(rest)?;
            rest = &rest[size..];
            usize::try_from(number).ok()
        };
        let found = match number() {
            None if body.rest_of_header.is_some() => self.0.messages().next(),
            None => None,
            Some(0) => self.0.messages().next(),
            Some(depth) => number()
                .and_then(|index| self.0.messages().nth(index))
                .and_then(|outer| {
                    (1..depth).try_fold(outer, |outer, _| outer.child_messages().nth(number()?))
                }),
        };
        let descriptor = found.ok_or("it names no message of its schema")?;
        Ok((
            descriptor,
            if body.rest_of_header.is_some() {
                body.bytes
            } else {
                rest
            },
        ))
    }
}

/// The parser recurses, and has no limit of its own.
fn is_too_deep(text: &str) -> bool {
    let mut depth = 0;
    text.bytes().any(|byte| {
        depth = (depth + i32::from(byte == b'{') - i32::from(byte == b'}')).max(0);
        depth > MAX_NESTING
    })
}

struct Files(Vec<Reference>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        if let Some((_, text)) = self.0.iter().find(|(known, _)| known == name) {
            // Some serializers register a file's descriptor in base64, and some registries keep it so.
            return match STANDARD
                .decode(text)
                .ok()
                .and_then(|bytes| FileDescriptorProto::decode(Bytes::from(bytes)).ok())
            {
                Some(file) => Ok(File::from_file_descriptor_proto(FileDescriptorProto {
                    name: Some(name.into()),
                    ..file
                })),
                None => File::from_source(name, text),
            };
        }
        let (_, content) = IMPLICIT
            .iter()
            .find(|(known, _)| *known == name)
            .ok_or_else(|| protox::Error::file_not_found(name))?;
        let package = name
            .rsplit_once('/')
            .map(|(directory, _)| directory.replace('/', "."))
            .unwrap_or_default();
        File::from_source(
            name,
            &format!(r#"syntax = "proto3"; package {package}; {content}"#),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_whose_defaults_make_it_huge_is_refused() {
        let fields = String::from_iter((1..50).map(|n| format!("string field_{n} = {n};")));
        let text = format!(
            r#"syntax = "proto3"; message List {{ repeated Item items = 1; }} message Item {{ {fields} }}"#
        );
        let schema = Schema::parse(&text, Vec::new()).unwrap();
        let decode = |empty_items| {
            schema.decode(Body {
                bytes: &[&[0][..], &[0x0a, 0].repeat(empty_items)].concat(),
                rest_of_header: None,
            })
        };
        assert!(decode(100).is_ok());
        assert_eq!(decode(10_000).unwrap_err(), "it is too large as JSON");
    }
}
