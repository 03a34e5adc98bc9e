//! An Avro schema, as a table of types that refer to each other by index.

use std::collections::HashMap;

use serde_json::Value;

use super::logical::Logical;
use crate::format::schema::{self, Reference};

#[derive(Debug, Default)]
pub struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) root: usize,
    names: HashMap<String, usize>,
}

#[derive(Debug)]
pub(super) enum Type {
    Null,
    Boolean,
    Int(Option<Logical>),
    Long(Option<Logical>),
    Float,
    Double,
    String,
    /// With a size, it is a `fixed`.
    Bytes(Option<usize>, Option<Logical>),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
    /// A name whose definition has yet to be met.
    Undefined,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    /// `"name":`, ready to be written.
    pub label: String,
    pub kind: usize,
    pub default: Option<Value>,
}

impl Schema {
    pub fn parse(text: &str, references: &[Reference]) -> Result<Self, String> {
        let mut this = Self::default();
        for text in references
            .iter()
            .map(|(_, text)| text.as_str())
            .chain([text])
        {
            this.root = this.add(&schema::parse(text.as_bytes())?, "")?;
        }
        match this
            .names
            .iter()
            .find(|(_, index)| matches!(this.types[**index], Type::Undefined))
        {
            Some((name, _)) => Err(format!("the type {name} is not defined")),
            None => Ok(this),
        }
    }

    fn add(&mut self, json: &Value, namespace: &str) -> Result<usize, String> {
        let logical = Logical::of(json);
        let name = match json {
            Value::Array(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| self.add(branch, namespace))
                    .collect::<Result<_, _>>()?;
                return Ok(self.push(Type::Union(branches)));
            }
            Value::String(name) => name,
            _ => match &json["type"] {
                Value::String(name) => name,
                Value::Null => return Err("a type is missing".into()),
                inner => return self.add(inner, namespace),
            },
        };
        let kind = match name.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int(logical.filter(|logical| logical.is_for_int())),
            "long" => Type::Long(logical.filter(|logical| logical.is_for_long())),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None, logical.filter(|logical| logical.is_for_bytes(None))),
            "array" if json.is_object() => Type::Array(self.add(&json["items"], namespace)?),
            "map" if json.is_object() => Type::Map(self.add(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                return self.define(name, json, namespace);
            }
            // A name with no dot may also mean a type that has no namespace.
            name if !self.names.contains_key(&full_name(name, namespace))
                && self.names.contains_key(name) =>
            {
                return Ok(self.names[name]);
            }
            name => return Ok(self.named(full_name(name, namespace))),
        };
        Ok(self.push(kind))
    }

    fn define(&mut self, kind: &str, json: &Value, namespace: &str) -> Result<usize, String> {
        let name = full_name(
            json["name"].as_str().ok_or("a type has no name")?,
            json["namespace"].as_str().unwrap_or(namespace),
        );
        let index = self.named(name.clone());
        let list = |field: &str| {
            json[field]
                .as_array()
                .ok_or_else(|| format!("{name} has no {field}"))
        };
        self.types[index] = match kind {
            "enum" => Type::Enum(
                list("symbols")?
                    .iter()
                    .map(|symbol| symbol.as_str().unwrap_or_default().to_owned())
                    .collect(),
            ),
            "fixed" => {
                let size = json["size"]
                    .as_u64()
                    .ok_or_else(|| format!("{name} has no size"))?
                    as usize;
                Type::Bytes(
                    Some(size),
                    Logical::of(json).filter(|logical| logical.is_for_bytes(Some(size))),
                )
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                Type::Record(
                    list("fields")?
                        .iter()
                        .map(|field| self.field(field, namespace))
                        .collect::<Result<_, _>>()?,
                )
            }
        };
        Ok(index)
    }

    fn field(&mut self, json: &Value, namespace: &str) -> Result<Field, String> {
        Ok(Field {
            name: json["name"]
                .as_str()
                .ok_or("a field has no name")?
                .to_owned(),
            label: format!("{}:", json["name"]),
            kind: self.add(&json["type"], namespace)?,
            default: json.get("default").cloned(),
        })
    }

    fn named(&mut self, name: String) -> usize {
        let known = self.names.get(&name).copied();
        let index = known.unwrap_or_else(|| self.push(Type::Undefined));
        self.names.insert(name, index);
        index
    }

    fn push(&mut self, kind: Type) -> usize {
        self.types.push(kind);
        self.types.len() - 1
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}
