//! The registry's JSON Schemas.

use jsonschema::{Retrieve, Uri, Validator};
use serde_json::Value;

use super::schema::{self, Reference};

/// A schema may refer to those that the registry lists for it, and to nothing else.
struct References(Vec<Reference>);

impl Retrieve for References {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let is_it = |name: &str| {
            uri.as_str() == name
                || uri
                    .as_str()
                    .ends_with(&format!("/{}", name.trim_start_matches("./")))
        };
        let (_, text) = self
            .0
            .iter()
            .find(|(name, _)| is_it(name))
            .ok_or("it is not among the schema's references")?;
        Ok(serde_json::from_str(text)?)
    }
}

pub fn parse(text: &str, references: Vec<Reference>) -> Result<Validator, String> {
    let options = jsonschema::options()
        .with_base_uri("registry:///schema")
        .with_retriever(References(references));
    options
        .build(&schema::parse(text.as_bytes())?)
        .map_err(|error| error.to_string())
}

pub fn check(schema: &Validator, value: &Value) -> Result<(), String> {
    schema
        .validate(value)
        .map_err(|error| format!("at \"{}\": {}", error.instance_path(), error.masked()))
}
