//! From JSON to Avro's binary encoding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use integer_encoding::VarInt;
use serde_json::Value;

use super::MAX_DEPTH;
use super::logical::Logical;
use super::schema::{Field, Schema, Type};

/// A union's branches are tried in turn, and unions within unions multiply the tries.
const MAX_STEPS: usize = 20_000_000;

/// Where a value does not fit, from the inside out, and why.
struct Misfit {
    path: Vec<String>,
    cause: String,
}

type Result<T = ()> = std::result::Result<T, Misfit>;

fn misfit(cause: impl Into<String>) -> Misfit {
    Misfit {
        path: Vec::new(),
        cause: cause.into(),
    }
}

fn expected(what: &str) -> Misfit {
    misfit(format!("expected {what}"))
}

impl Misfit {
    fn within(mut self, step: impl ToString) -> Self {
        self.path.push(step.to_string());
        self
    }
}

impl Schema {
    pub fn encode(&self, value: &Value, out: &mut Vec<u8>) -> std::result::Result<(), String> {
        let mut encoder = Encoder {
            schema: self,
            out,
            steps: 0,
            is_default: false,
        };
        encoder
            .value(self.root, value, 0)
            .map_err(|Misfit { mut path, cause }| {
                path.reverse();
                if path.is_empty() {
                    cause
                } else {
                    format!("at {}: {cause}", path.join("."))
                }
            })
    }
}

struct Encoder<'a> {
    schema: &'a Schema,
    out: &'a mut Vec<u8>,
    steps: usize,
    /// The value is a field's default, in which Avro writes bytes as Latin-1.
    is_default: bool,
}

impl Encoder<'_> {
    fn value(&mut self, kind: usize, value: &Value, depth: usize) -> Result {
        self.steps += 1;
        if depth > 2 * MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(misfit("it is nested too deeply, or too large"));
        }
        match &self.schema.types[kind] {
            Type::Null | Type::Undefined => value.as_null().ok_or_else(|| expected("null"))?,
            Type::Boolean => self.out.push(
                value
                    .as_bool()
                    .ok_or_else(|| expected("true or false"))?
                    .into(),
            ),
            Type::Int(logical) => {
                let number = integer(value, *logical, "an int")?;
                self.long(
                    i32::try_from(number)
                        .map_err(|_| expected("an int"))?
                        .into(),
                );
            }
            Type::Long(logical) => self.long(integer(value, *logical, "a long")?),
            Type::Float => {
                let number = real(value)?;
                if number.is_finite() && (number as f32).is_infinite() {
                    return Err(expected("a number within a float's range"));
                }
                self.out.extend((number as f32).to_le_bytes());
            }
            Type::Double => self.out.extend(real(value)?.to_le_bytes()),
            Type::String => self.counted(
                value
                    .as_str()
                    .ok_or_else(|| expected("a string"))?
                    .as_bytes(),
            ),
            Type::Bytes(size, logical) => self.bytes(value, *size, *logical)?,
            Type::Enum(symbols) => {
                let index = symbols.iter().position(|symbol| value == symbol);
                self.long(
                    index.ok_or_else(|| expected(&format!("one of {}", symbols.join(", "))))?
                        as i64,
                );
            }
            Type::Union(branches) => self.union(branches, value, depth + 1)?,
            Type::Array(kind) => {
                let items = value.as_array().ok_or_else(|| expected("an array"))?;
                self.block(items.iter().enumerate(), |this, (index, item)| {
                    this.value(*kind, item, depth + 1)
                        .map_err(|misfit| misfit.within(index))
                })?;
            }
            Type::Map(kind) => {
                let entries = value.as_object().ok_or_else(|| expected("an object"))?;
                self.block(entries.iter(), |this, (name, item)| {
                    this.counted(name.as_bytes());
                    this.value(*kind, item, depth + 1)
                        .map_err(|misfit| misfit.within(name))
                })?;
            }
            Type::Record(fields) => self.record(fields, value, depth + 1)?,
        }
        Ok(())
    }

    /// Of the branches that fit, the one that changes the value least is taken. If none fits, the one
    /// that got furthest says why.
    fn union(&mut self, branches: &[usize], value: &Value, depth: usize) -> Result {
        let start = self.out.len();
        let mut best: Option<Misfit> = None;
        let types = &self.schema.types;
        let mut ranked: Vec<_> = (0..)
            .zip(branches.iter().copied())
            .filter(|(_, branch)| value.is_null() || !matches!(types[*branch], Type::Null))
            .collect();
        ranked.sort_by_key(|(_, branch)| changes(&types[*branch], value));
        for (rank, (index, branch)) in ranked.iter().enumerate() {
            self.long(*index);
            let Err(misfit) = self.value(*branch, value, depth) else {
                let others = ranked[rank + 1..].iter().map(|(_, other)| *other);
                return self.check_unambiguous(*branch, others, value, depth);
            };
            self.out.truncate(start);
            best = best
                .filter(|best| best.path.len() >= misfit.path.len())
                .or(Some(misfit));
        }
        Err(best.unwrap_or_else(|| expected("null")))
    }

    /// A union's records often are kinds of events, and a guess between two could turn one into another.
    fn check_unambiguous(
        &mut self,
        taken: usize,
        others: impl Iterator<Item = usize>,
        value: &Value,
        depth: usize,
    ) -> Result {
        let (types, end) = (&self.schema.types, self.out.len());
        let is_rival = |other: &usize| {
            matches!(
                (&types[taken], &types[*other]),
                (Type::Record(_), Type::Record(_))
            ) && changes(&types[taken], value) == changes(&types[*other], value)
        };
        for rival in others.filter(is_rival) {
            let fits = self.value(rival, value, depth).is_ok();
            self.out.truncate(end);
            if fits {
                return Err(misfit("it fits several records of its union equally well"));
            }
        }
        Ok(())
    }

    fn record(&mut self, fields: &[Field], value: &Value, depth: usize) -> Result {
        let object = value.as_object().ok_or_else(|| expected("an object"))?;
        if fields
            .iter()
            .filter(|field| object.contains_key(&field.name))
            .count()
            < object.len()
            && let Some(unknown) = object
                .keys()
                .find(|name| fields.iter().all(|field| field.name != **name))
        {
            return Err(misfit("the schema has no such field").within(unknown));
        }
        for field in fields {
            let was_default = self.is_default;
            let given = object.get(&field.name);
            self.is_default |= given.is_none();
            let result = match given.or(field.default.as_ref()) {
                Some(value) => self.value(field.kind, value, depth),
                None => Err(misfit("it is missing, and has no default")),
            };
            self.is_default = was_default;
            result.map_err(|misfit| misfit.within(&field.name))?;
        }
        Ok(())
    }

    fn bytes(&mut self, value: &Value, size: Option<usize>, logical: Option<Logical>) -> Result {
        let bytes = match logical {
            _ if self.is_default => value
                .as_str()
                .map(|text| text.chars().map(|letter| letter as u8).collect())
                .ok_or_else(|| expected("a string"))?,
            Some(logical) => logical
                .bytes_from_json(value, size)
                .ok_or_else(|| expected(&logical.expectation()))?,
            None => value
                .as_str()
                .and_then(|text| STANDARD.decode(text).ok())
                .ok_or_else(|| expected("base64"))?,
        };
        match size {
            None => self.counted(&bytes),
            Some(size) if size == bytes.len() => self.out.extend(bytes),
            Some(size) => return Err(expected(&format!("{size} bytes"))),
        }
        Ok(())
    }

    fn block<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        if items.len() > 0 {
            self.long(items.len() as i64);
        }
        for item in items {
            write(self, item)?;
        }
        self.long(0);
        Ok(())
    }

    fn counted(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.out.extend_from_slice(bytes);
    }

    fn long(&mut self, number: i64) {
        let mut buffer = [0; 10];
        let size = number.encode_var(&mut buffer);
        self.out.extend_from_slice(&buffer[..size]);
    }
}

/// How much a type would change a value: by how many fields it fills in, or by 1 if it rounds.
fn changes(kind: &Type, value: &Value) -> usize {
    let is_rounded_as_double = || {
        let integer = value.as_i64().map(i128::from);
        integer.is_some_and(|integer| integer as f64 as i128 != integer)
    };
    match kind {
        Type::Record(fields) => {
            let is_missing = |field: &&Field| value.get(&field.name).is_none();
            fields.iter().filter(is_missing).count()
        }
        Type::Float => {
            let is_rounded = |number: f64| f64::from(number as f32) != number;
            usize::from(value.as_f64().is_some_and(is_rounded) || is_rounded_as_double())
        }
        Type::Double => usize::from(is_rounded_as_double()),
        _ => 0,
    }
}

/// A time may also be given as the number that Avro stores.
fn integer(value: &Value, logical: Option<Logical>, name: &str) -> Result<i64> {
    let time = || logical?.time_from_text(value.as_str()?);
    value
        .as_i64()
        .or_else(time)
        .ok_or_else(|| expected(&logical.map_or(name.into(), Logical::expectation)))
}

fn real(value: &Value) -> Result<f64> {
    match value.as_str() {
        Some("NaN") => Ok(f64::NAN),
        Some("Infinity") => Ok(f64::INFINITY),
        Some("-Infinity") => Ok(f64::NEG_INFINITY),
        _ => value.as_f64().ok_or_else(|| expected("a number")),
    }
}
