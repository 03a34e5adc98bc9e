//! The CEL expressions of `--filter` and `--order-by`.

use std::collections::HashMap;
use std::sync::Arc;

use cel::{Context, Env, Program, Value};
use serde_json::Value as Json;
use siding_patterns::record::Record;

use super::json;
use crate::error::{Result, refused};

const VARIABLES: [&str; 5] = ["topic", "partition", "key", "headers", "value"];
/// CEL's own names, as in `type(value) == map`.
const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional",
    "string",
    "type",
    "uint",
];

pub struct Expression {
    env: Arc<Env>,
    program: Program,
    /// Only these are worked out for each event.
    variables: Vec<&'static str>,
}

/// An event, decoded.
pub struct Facts<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub record: &'a Record,
    pub is_key_json: bool,
    pub is_value_json: bool,
}

impl Expression {
    pub fn parse(flag: &str, text: &str) -> Result<Self> {
        let env = Arc::new(Env::stdlib());
        let program = env
            .compile(text)
            .map_err(|errors| refused!("{flag} is not a CEL expression:\n{errors}"))?;
        let references = program.references();
        let unknown = |kind: &str, name: &str| {
            let column = text
                .find(name)
                .map_or(0, |index| text[..index].chars().count())
                + 1;
            refused!(
                "{flag} has the unknown {kind} {name} at column {column}; the variables are {}",
                VARIABLES.join(", ")
            )
        };
        if let Some(name) = references
            .variables()
            .into_iter()
            .find(|name| !VARIABLES.contains(name) && !TYPES.contains(name))
        {
            return Err(unknown("variable", name));
        }
        let is_unknown =
            |name: &&str| name.starts_with(char::is_alphabetic) && env.function(name).is_none();
        if let Some(name) = references.functions().into_iter().find(is_unknown) {
            return Err(unknown("function", name));
        }

        let variables = VARIABLES
            .into_iter()
            .filter(|name| references.has_variable(name))
            .collect();
        Ok(Self {
            env,
            program,
            variables,
        })
    }

    pub fn needs_value(&self) -> bool {
        self.variables.contains(&"value")
    }

    /// The error may quote the event.
    pub fn evaluate(&self, facts: &Facts<'_>) -> Result<Json, String> {
        let mut context = Context::with_env(self.env.clone());
        for name in &self.variables {
            context.add_variable_from_value(*name, facts.get(name)?);
        }
        let value = self
            .program
            .execute(&context)
            .map_err(|error| error.to_string())?;
        value.json().map_err(|error| error.to_string())
    }
}

impl Facts<'_> {
    fn get(&self, variable: &str) -> Result<Value, String> {
        let Record {
            key,
            value,
            headers,
        } = self.record;
        Ok(match variable {
            "topic" => self.topic.into(),
            "partition" => Value::Int(self.partition.into()),
            "key" if self.is_key_json => parse(key.as_deref())?,
            "key" => from_bytes(key.as_deref()),
            "value" if self.is_value_json => parse(value.as_deref())?,
            "value" => parse(value.as_deref()).unwrap_or_else(|_| from_bytes(value.as_deref())),
            // Of headers with one name, the last counts.
            _ => {
                let entries = headers.iter().map(|header| {
                    (
                        String::from_utf8_lossy(&header.name).into_owned(),
                        from_bytes(header.value.as_deref()),
                    )
                });
                HashMap::<_, _>::from_iter(entries).into()
            }
        })
    }
}

fn parse(text: Option<&[u8]>) -> Result<Value, String> {
    json::parse(text)
        .map(from_json)
        .map_err(|error| format!("its JSON can't be read: {error}"))
}

/// Text, or else bytes.
fn from_bytes(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else {
        return Value::Null;
    };
    str::from_utf8(bytes).map_or_else(|_| bytes.to_vec().into(), Value::from)
}

/// An integer is an `int` wherever it fits, so that `value.qty + 1` works.
fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => {
            let integer = number
                .as_i64()
                .map(Value::Int)
                .or(number.as_u64().map(Value::UInt));
            integer.unwrap_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)))
        }
        Json::String(text) => text.into(),
        Json::Array(items) => Vec::from_iter(items.into_iter().map(from_json)).into(),
        Json::Object(fields) => HashMap::<_, _>::from_iter(
            fields
                .into_iter()
                .map(|(name, json)| (name, from_json(json))),
        )
        .into(),
    }
}

#[cfg(test)]
mod tests {
    use siding_patterns::record::Header;

    use super::*;

    #[test]
    fn expressions_see_each_part_of_an_event() {
        let value =
            Some(r#"{"qty": 3, "id": 9007199254740993, "tags": ["a"], "price": 1.5}"#.into());
        let record = Record {
            key: Some("7".into()),
            value,
            headers: vec![Header::new("tenant", "acme")],
        };
        let facts = Facts {
            topic: "orders",
            partition: 2,
            record: &record,
            is_key_json: false,
            is_value_json: false,
        };
        for text in [
            "topic == 'orders' && partition == 2 && key == '7' && int(key) == 7",
            "headers.tenant.startsWith('ac') && !('other' in headers) && headers['tenant'].matches('^a')",
            "value.qty + 1 == 4 && value.id == 9007199254740993 && value.price > 1 && value != null",
            "has(value.tags) && value.tags.exists(tag, tag == 'a') && size(value.tags) == 1 && type(value) == map",
            "timestamp('2026-01-01T00:00:00Z') + duration('1h') > timestamp('2026-01-01T00:00:00Z')",
        ] {
            assert_eq!(
                Expression::parse("", text).unwrap().evaluate(&facts),
                Ok(true.into()),
                "{text}"
            );
        }
    }

    #[test]
    fn a_wrong_expression_is_refused_with_its_position() {
        for (text, words) in [
            ("value.qty >", "1:12"),
            ("key + valeu.id", "valeu at column 7"),
            ("sise(key)", "sise at column 1"),
        ] {
            let error = Expression::parse("", text).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
