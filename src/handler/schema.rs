//! `--schema`: a check of each value before the handler sees it.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use siding_patterns::event::Event;
use siding_patterns::outcome::Outcome;

use super::Handler;
use crate::config::{Calls, read_text};
use crate::error::{Result, refused};

/// A JSON Schema. It may refer to its own parts, but not to other files or to URLs.
#[derive(Debug)]
pub struct Schema(jsonschema::Validator);

impl Schema {
    /// Reads a schema from a file.
    pub fn read(path: &Path) -> Result<Self> {
        let bad = |error: &dyn std::fmt::Display| refused!("{} is not a JSON Schema: {error}", path.display());
        let json = serde_json::from_str(&read_text(path)?).map_err(|error| bad(&error))?;
        jsonschema::validator_for(&json).map(Self).map_err(|error| bad(&error))
    }

    /// The rejection of a value that does not fit. A null value is checked as JSON's `null`.
    /// serde_json refuses nesting from 128 levels on.
    fn rejection(&self, value: Option<&[u8]>) -> Option<Outcome> {
        let text = value.unwrap_or(b"null");
        match serde_json::from_slice::<Value>(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)) {
            Err(error) => Some(Outcome::reject("not-json", error)),
            Ok(json) => {
                let error = self.0.validate(&json).err()?;
                Some(Outcome::reject("schema", format!("at \"{}\": {}", error.instance_path(), error.masked())))
            }
        }
    }
}

/// A handler that is called only with values that fit a schema.
#[derive(Debug)]
pub struct Checked<H> {
    /// Without one, every value fits.
    pub schema: Option<Schema>,
    /// The handler.
    pub handler: H,
}

impl<H> Checked<H> {
    /// Puts the schema of `--schema`, if there is one, in front of a handler.
    pub(crate) fn new(calls: &Calls, handler: H) -> Result<Self> {
        let schema = calls.schema.as_deref().map(Schema::read).transpose()?;
        Ok(Self { schema, handler })
    }
}

impl<H: Handler> Handler for Checked<H> {
    async fn handle(&self, event: Event) -> Outcome {
        self.handle_within(event, Duration::MAX).await
    }

    fn handle_now(&self, event: &Event) -> Option<Outcome> {
        if self.schema.is_none() { self.handler.handle_now(event) } else { None }
    }

    async fn handle_within(&self, event: Event, limit: Duration) -> Outcome {
        match self.schema.as_ref().and_then(|schema| schema.rejection(event.value())) {
            Some(rejection) => rejection,
            None => self.handler.handle_within(event, limit).await,
        }
    }
}
