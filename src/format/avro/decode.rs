//! From Avro's binary encoding to JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use integer_encoding::VarInt;
use serde::Serialize;

use super::MAX_DEPTH;
use super::logical::Logical;
use super::schema::{Schema, Type};
use crate::format::most_json;

type Result<T> = std::result::Result<T, &'static str>;

const SHORT: &str = "it ends too soon for its schema";

impl Schema {
    pub fn decode(&self, bytes: &[u8]) -> std::result::Result<Vec<u8>, String> {
        let most = most_json(bytes.len());
        let mut decoder = Decoder {
            schema: self,
            rest: bytes,
            json: Vec::with_capacity(2 * bytes.len() + 64),
            most,
        };
        let result = match decoder.value(self.root, 0) {
            Ok(()) if !decoder.rest.is_empty() => Err("it is longer than its schema says"),
            other => other,
        };
        result
            .map(|()| decoder.json)
            .map_err(|cause| format!("{cause}, at byte {}", bytes.len() - decoder.rest.len()))
    }
}

struct Decoder<'a> {
    schema: &'a Schema,
    rest: &'a [u8],
    json: Vec<u8>,
    most: usize,
}

impl<'a> Decoder<'a> {
    fn value(&mut self, kind: usize, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err("it is nested over 100 levels deep");
        }
        if self.json.len() > self.most {
            return Err("it is too large as JSON");
        }
        match &self.schema.types[kind] {
            Type::Null | Type::Undefined => self.write(&()),
            Type::Boolean => match self.take(1)? {
                [flag @ (0 | 1)] => self.write(&(*flag == 1)),
                _ => return Err("a boolean is neither 0 nor 1"),
            },
            Type::Int(logical) | Type::Long(logical) => {
                let number = self.long()?;
                match logical.and_then(|logical| logical.time_to_text(number)) {
                    Some(text) => self.write(&text),
                    None => self.write(&number),
                }
            }
            Type::Float => {
                let number = f32::from_le_bytes(self.array()?);
                self.real(number.into(), &number);
            }
            Type::Double => {
                let number = f64::from_le_bytes(self.array()?);
                self.real(number, &number);
            }
            Type::String => self.string()?,
            Type::Bytes(size, logical) => self.bytes(*size, *logical)?,
            Type::Enum(symbols) => {
                let symbol = symbols
                    .get(self.length()?)
                    .ok_or("an enum has no such symbol")?;
                self.write(symbol);
            }
            Type::Union(branches) => {
                let branch = branches
                    .get(self.length()?)
                    .ok_or("a union has no such branch")?;
                self.value(
                    *branch,
                    depth + usize::from(matches!(self.schema.types[*branch], Type::Union(_))),
                )?;
            }
            Type::Array(items) => self.blocks(*b"[]", |this| this.value(*items, depth + 1))?,
            Type::Map(values) => self.blocks(*b"{}", |this| {
                this.string()?;
                this.json.push(b':');
                this.value(*values, depth + 1)
            })?,
            Type::Record(fields) => {
                self.json.push(b'{');
                for field in fields {
                    self.json.extend_from_slice(field.label.as_bytes());
                    self.value(field.kind, depth + 1)?;
                    self.json.push(b',');
                }
                self.close(b'}');
            }
        }
        Ok(())
    }

    fn blocks(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.json.push(open);
        loop {
            let count = self.long()?;
            if count == 0 {
                self.close(close);
                return Ok(());
            }
            // A negative count is followed by the block's size in bytes.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                self.json.push(b',');
            }
        }
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    /// JSON has no number for these three.
    fn real(&mut self, number: f64, as_written: &impl Serialize) {
        match number {
            f64::INFINITY => self.write(&"Infinity"),
            f64::NEG_INFINITY => self.write(&"-Infinity"),
            _ if number.is_nan() => self.write(&"NaN"),
            _ => self.write(as_written),
        }
    }

    fn string(&mut self) -> Result<()> {
        let length = self.length()?;
        let text = str::from_utf8(self.take(length)?).map_err(|_| "a string is not UTF-8")?;
        self.write(&text);
        Ok(())
    }

    fn bytes(&mut self, size: Option<usize>, logical: Option<Logical>) -> Result<()> {
        let length = size.map_or_else(|| self.length(), Ok)?;
        let bytes = self.take(length)?;
        match logical {
            Some(logical) => self.write(
                &logical
                    .bytes_to_json(bytes)
                    .ok_or("a decimal is malformed, or has over 1,000 digits")?,
            ),
            None => self.write(&STANDARD.encode(bytes)),
        }
        Ok(())
    }

    fn write(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.json, value).expect("plain values are JSON");
    }

    fn long(&mut self) -> Result<i64> {
        let (number, size) = i64::decode_var(self.rest).ok_or(SHORT)?;
        self.rest = &self.rest[size..];
        Ok(number)
    }

    fn length(&mut self) -> Result<usize> {
        self.long()?.try_into().map_err(|_| "a length is negative")
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or(SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| SHORT)
    }
}
