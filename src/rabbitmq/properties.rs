//! A message's properties and headers, as bytes. No field has to be UTF-8, and a header that siding
//! does not read goes out exactly as it came in.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use lapin::types::AMQPValue;
use lapin::types::parsing::parse_value;

/// AMQP's basic properties, in their order on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    Expiration = 7,
    MessageId,
    Timestamp,
    UserId = 11,
}

const FIELDS: usize = 14;

pub type Table = BTreeMap<Bytes, Value>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    /// Each without its length. The headers are not among them.
    fields: [Option<Bytes>; FIELDS],
    pub headers: Table,
}

/// A header's value as it is on the wire: a letter for its type, and then its content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value(Bytes);

impl Properties {
    /// The broker parses them too, so it delivers none that are malformed.
    pub fn decode(mut encoded: Bytes) -> Option<Self> {
        let flags = encoded.try_get_u16().ok()?;
        let mut properties = Self::default();
        for index in (0..FIELDS).filter(|index| flags & flag(*index) != 0) {
            if index == Field::Headers as usize {
                let length = encoded.try_get_u32().ok()?;
                properties.headers = decode_table(take(&mut encoded, length as usize)?)?;
                continue;
            }
            let length =
                fixed_length(index).or_else(|| encoded.try_get_u8().ok().map(usize::from))?;
            properties.fields[index] = Some(take(&mut encoded, length)?);
        }
        Some(properties)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut encoded = vec![0, 0];
        let mut flags = 0;
        for (index, field) in self.fields.iter().enumerate() {
            if index == Field::Headers as usize && !self.headers.is_empty() {
                encode_table(&self.headers, &mut encoded);
            } else if let Some(bytes) = field {
                encoded.extend(fixed_length(index).is_none().then_some(bytes.len() as u8));
                encoded.put_slice(bytes);
            } else {
                continue;
            }
            flags |= flag(index);
        }
        encoded[..2].copy_from_slice(&flags.to_be_bytes());
        encoded
    }

    pub fn get(&self, field: Field) -> Option<&Bytes> {
        self.fields[field as usize].as_ref()
    }

    /// Returns what the field had. A short string is cut to its 255 bytes.
    pub fn set(&mut self, field: Field, value: Option<Bytes>) -> Option<Bytes> {
        std::mem::replace(&mut self.fields[field as usize], value.map(short))
    }

    /// In seconds since the epoch.
    pub fn timestamp(&self) -> Option<i64> {
        self.get(Field::Timestamp)?.clone().try_get_i64().ok()
    }
}

impl Value {
    pub const VOID: Self = Self(Bytes::from_static(b"V"));

    pub fn text(text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref();
        Self(
            [b"S", &(text.len() as u32).to_be_bytes()[..], text]
                .concat()
                .into(),
        )
    }

    pub fn number(number: i64) -> Self {
        Self([b"l", &number.to_be_bytes()[..]].concat().into())
    }

    /// Strings and bytes are themselves, and any other value is its JSON. A table that JSON can't
    /// hold, for the names in it or for its depth, stays as it is on the wire.
    pub fn bytes(&self) -> Option<Bytes> {
        match self.0[0] {
            b'V' => None,
            b'S' | b'x' => Some(self.0.slice(5..)),
            _ => Some(parse_value(&self.0[..]).map_or_else(
                |_| self.0.clone(),
                |(_, value)| json(&value).to_string().into(),
            )),
        }
    }

    fn decode(encoded: &mut Bytes) -> Option<Self> {
        let length = match encoded.first()? {
            b'V' => 0,
            b't' | b'b' | b'B' => 1,
            b's' | b'u' | b'U' => 2,
            b'I' | b'i' | b'f' => 4,
            b'D' => 5,
            b'l' | b'L' | b'd' | b'T' => 8,
            b'S' | b'x' | b'A' | b'F' => 4 + encoded.get(1..5)?.get_u32() as usize,
            _ => return None,
        };
        take(encoded, 1 + length).map(Self)
    }
}

/// The first 255 bytes, which is what a short string holds.
pub fn short(bytes: Bytes) -> Bytes {
    bytes.slice(..bytes.len().min(255))
}

fn flag(index: usize) -> u16 {
    0x8000 >> index
}

/// The length of a field that is no short string.
fn fixed_length(index: usize) -> Option<usize> {
    let lengths = [
        (Field::DeliveryMode, 1),
        (Field::Priority, 1),
        (Field::Timestamp, 8),
    ];
    lengths
        .into_iter()
        .find(|(field, _)| *field as usize == index)
        .map(|(_, length)| length)
}

fn take(bytes: &mut Bytes, length: usize) -> Option<Bytes> {
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn decode_table(mut encoded: Bytes) -> Option<Table> {
    let mut table = Table::new();
    while let Ok(length) = encoded.try_get_u8() {
        table.insert(
            take(&mut encoded, length.into())?,
            Value::decode(&mut encoded)?,
        );
    }
    Some(table)
}

fn encode_table(table: &Table, out: &mut Vec<u8>) {
    out.put_u32(
        table
            .iter()
            .map(|(name, value)| 1 + name.len() + value.0.len())
            .sum::<usize>() as u32,
    );
    for (name, value) in table {
        out.put_u8(name.len() as u8);
        out.put_slice(name);
        out.put_slice(&value.0);
    }
}

fn json(value: &AMQPValue) -> serde_json::Value {
    match value {
        AMQPValue::LongString(string) => string.to_string().into(),
        AMQPValue::FieldArray(array) => array.as_slice().iter().map(json).collect(),
        AMQPValue::FieldTable(table) => table
            .inner()
            .iter()
            .map(|(name, value)| (name.to_string(), json(value)))
            .collect(),
        // serde writes any other as `{"ItsType": value}`.
        other => serde_json::json!(other)
            .as_object()
            .and_then(|tagged| tagged.values().next().cloned())
            .unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn bytes() -> impl Strategy<Value = Bytes> {
        vec(any::<u8>(), 0..256).prop_map(Bytes::from)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn properties_are_decoded_as_they_were_encoded(
            id in prop::option::of(bytes()),
            timestamp: i64,
            headers in btree_map(bytes(), prop_oneof![bytes().prop_map(Value::text), any::<i64>().prop_map(Value::number)], 0..5),
        ) {
            let mut properties = Properties { headers, ..Properties::default() };
            properties.set(Field::MessageId, id);
            properties.set(Field::Timestamp, Some(timestamp.to_be_bytes().to_vec().into()));
            prop_assert_eq!(properties.timestamp(), Some(timestamp));
            prop_assert_eq!(Properties::decode(properties.encode().into()), Some(properties));
        }

        #[test]
        fn no_bytes_make_the_decoder_panic(encoded in bytes()) {
            let Some(properties) = Properties::decode(encoded) else { return Ok(()) };
            prop_assert_eq!(Properties::decode(properties.encode().into()), Some(properties));
        }
    }
}
