//! Events as handlers, filters and operators see them. What siding stores stays the original bytes.

mod avro;
mod expression;
mod framing;
pub mod json;
pub mod json_schema;
mod protobuf;
mod registry;
mod schema;

use std::time::Duration;

use bytes::Bytes;
use expression::{Expression, Facts};
use framing::Part;
use registry::Registry;

use siding_patterns::engine::Partition;
use siding_patterns::event::Event;
use siding_patterns::outcome::Outcome;
use siding_patterns::record::{Header, Record};
use siding_patterns::store::json_record::Embedded;
use siding_patterns::store::manifest::{Format, View};
use tracing::warn;

use crate::config::{Connection, Pipeline, TargetFormat};
use crate::error::{Result, refused};

/// A longer order key is a `reject`.
const MAX_ORDER_KEY: usize = 4096;

/// The most JSON that a value of this length may decode to. A few bytes can stand for billions of
/// nulls, or for thousands of defaults.
fn most_json(length: usize) -> usize {
    ((1 << 20) + 100 * length).min(64 << 20)
}

/// Decodes events, and encodes outputs. An error is the event's outcome.
#[derive(Default)]
pub struct Codec {
    view: View,
    registry: Option<Registry>,
    filter: Option<Expression>,
    order_by: Option<Expression>,
    /// The first Target, if outputs are encoded.
    encodes_for: Option<String>,
}

/// What becomes of an event as it is read.
pub enum Screening {
    /// It is committed with no call.
    Filtered,
    /// It is handled, ordered by this where that is not its key's bytes.
    Kept(Option<String>),
}

impl Codec {
    pub fn of(pipeline: &Pipeline) -> Result<Self> {
        let formats = &pipeline.formats;
        let mut codec = Self::viewing(formats.view(), &pipeline.connection)?;
        codec.filter = formats
            .filter
            .as_deref()
            .map(|text| Expression::parse("--filter", text))
            .transpose()?;
        let encodes = formats.target_format == TargetFormat::Registry;
        codec.encodes_for = pipeline
            .targets()
            .next()
            .filter(|_| encodes)
            .map(str::to_owned);
        if codec.lacks_registry() {
            return Err(refused!(
                "the format registry needs --registry URL, or schema.registry.url in the properties file"
            ));
        }
        Ok(codec)
    }

    /// The codec of an operator, who has the view from the manifest.
    pub fn viewing(view: View, connection: &Connection) -> Result<Self> {
        let order_by = view.order_by.as_deref().filter(|_| !view.is_unordered());
        Ok(Self {
            order_by: order_by
                .map(|text| Expression::parse("--order-by", text))
                .transpose()?,
            registry: connection.registry()?.map(Registry::new).transpose()?,
            view,
            ..Self::default()
        })
    }

    pub fn lacks_registry(&self) -> bool {
        let formats = [self.view.key_format, self.view.value_format];
        self.registry.is_none()
            && (formats.contains(&Format::Registry) || self.encodes_for.is_some())
    }

    /// Fails unless the registry, if there is one, answers, and has a schema for each of these Targets.
    pub async fn reach(&self, targets: impl Iterator<Item = &str>) -> Result<()> {
        let Some(registry) = &self.registry else {
            return Ok(());
        };
        let explain = |outcome: Outcome| {
            refused!(
                "{}",
                outcome.failure().map_or("", |failure| failure.reason())
            )
        };
        registry.reach().await.map_err(explain)?;
        for target in targets.filter(|_| self.encodes_for.is_some()) {
            registry
                .latest(&Part::Value.subject(target))
                .await
                .map_err(explain)?;
        }
        Ok(())
    }

    /// Whether a call needs nothing of it.
    pub fn is_plain(&self) -> bool {
        !self.screens() && self.view.value_format == Format::Bytes && self.encodes_for.is_none()
    }

    /// Whether events must be looked at as they are read.
    pub fn screens(&self) -> bool {
        self.filter.is_some() || self.order_by.is_some() || self.view.key_format != Format::Bytes
    }

    pub fn embedded(&self) -> Embedded {
        Embedded {
            key: self.view.key_format != Format::Bytes,
            value: self.view.value_format != Format::Bytes,
        }
    }

    /// Filters an event, and finds its order key. This waits for as long as the registry is down. An
    /// event that is wrong is kept, and meets its outcome in [`prepare`](Self::prepare).
    pub async fn screen(&self, from: &Partition, record: &Record) -> Screening {
        let needs_value = self
            .filter
            .iter()
            .chain(&self.order_by)
            .any(Expression::needs_value);
        let mut tries = 0;
        let decoded = loop {
            tries += 1;
            match self.decode_parts(&from.topic, record, needs_value).await {
                Ok(decoded) => break decoded,
                Err(Outcome::Unavailable(failure)) if tries % 10 == 1 => {
                    warn!("{from} waits: {}", failure.reason())
                }
                Err(Outcome::Unavailable(_)) => {}
                // The key may still say which events have to wait for this one.
                Err(_)
                    if needs_value
                        && self
                            .order_by
                            .as_ref()
                            .is_none_or(|order_by| !order_by.needs_value()) =>
                {
                    let decoded = self.decode_parts(&from.topic, record, false).await.ok();
                    let order_key = |decoded| {
                        self.order_key(&self.facts(&from.topic, from.index, &decoded))
                            .ok()?
                    };
                    return Screening::Kept(decoded.and_then(order_key));
                }
                Err(_) => return Screening::Kept(None),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        let facts = self.facts(&from.topic, from.index, &decoded);
        match self.passes(&facts) {
            Ok(false) => Screening::Filtered,
            _ => Screening::Kept(self.order_key(&facts).ok().flatten()),
        }
    }

    /// The event as its handler sees it.
    pub async fn prepare(&self, event: &Event) -> Result<Event, Outcome> {
        let record = self.decode(event.topic(), &event.record).await?;
        if self.filter.is_some() || self.order_by.is_some() {
            let facts = self.facts(event.topic(), event.partition(), &record);
            if !self.passes(&facts)? {
                return Err(Outcome::done());
            }
            self.order_key(&facts)?;
        }
        Ok(Event {
            origin: event.origin.clone(),
            record,
            ..*event
        })
    }

    /// What a stored record is ordered by, where that is not its key's bytes.
    pub async fn ordered_by(
        &self,
        topic: &str,
        partition: i32,
        record: &Record,
    ) -> Result<Option<String>, Outcome> {
        let needs_value = self.order_by.as_ref().is_some_and(Expression::needs_value);
        let decoded = self.decode_parts(topic, record, needs_value).await?;
        self.order_key(&self.facts(topic, partition, &decoded))
    }

    fn facts<'a>(&self, topic: &'a str, partition: i32, record: &'a Record) -> Facts<'a> {
        Facts {
            topic,
            partition,
            record,
            is_key_json: self.embedded().key,
            is_value_json: self.embedded().value,
        }
    }

    fn passes(&self, facts: &Facts<'_>) -> Result<bool, Outcome> {
        let Some(filter) = &self.filter else {
            return Ok(true);
        };
        let passes = filter
            .evaluate(facts)
            .and_then(|value| value.as_bool().ok_or("it is neither true nor false".into()));
        passes.map_err(|cause| {
            Outcome::reject("filter", format!("--filter fails on this event: {cause}"))
        })
    }

    fn order_key(&self, facts: &Facts<'_>) -> Result<Option<String>, Outcome> {
        let Some(order_by) = &self.order_by else {
            let key = facts.record.key.as_deref().filter(|_| facts.is_key_json);
            // Parsed and written again, equal keys are equal text.
            return Ok(key
                .and_then(|json| serde_json::from_slice::<serde_json::Value>(json).ok())
                .map(|key| key.to_string()));
        };
        let reject = |cause: &str| {
            Outcome::reject(
                "order-by",
                format!("--order-by gives no key for this event: {cause}"),
            )
        };
        match order_by
            .evaluate(facts)
            .map_err(|cause| reject(&cause))?
            .to_string()
        {
            key if key == "null" => Err(reject("it is null")),
            key if key.len() > MAX_ORDER_KEY => Err(reject("it is over 4 KiB")),
            key => Ok(Some(key)),
        }
    }

    /// The record with its key and its value as JSON, where their formats say so.
    pub async fn decode(&self, topic: &str, record: &Record) -> Result<Record, Outcome> {
        self.decode_parts(topic, record, true).await
    }

    pub async fn decode_parts(
        &self,
        topic: &str,
        record: &Record,
        with_value: bool,
    ) -> Result<Record, Outcome> {
        let mut decoded = record.clone();
        let parts = [
            (Part::Key, self.view.key_format),
            (Part::Value, self.view.value_format),
        ];
        for (part, format) in parts.into_iter().take(1 + usize::from(with_value)) {
            let Some(bytes) = part.of(&mut decoded).clone() else {
                continue;
            };
            *part.of(&mut decoded) = Some(match format {
                Format::Bytes => continue,
                Format::Json => json::checked(bytes).map_err(|cause| {
                    Outcome::reject("not-json", format!("the {part} is not JSON: {cause}"))
                })?,
                Format::Registry => {
                    let undecodable = |cause| {
                        Outcome::reject(
                            "undecodable",
                            format!("the {part} can't be decoded: {cause}"),
                        )
                    };
                    let framed = framing::read(part, record, &bytes).map_err(undecodable)?;
                    let schema = self.registry()?.schema(framed.id, topic, part).await?;
                    decoded
                        .headers
                        .retain(|header| header.name != part.header());
                    schema.decode(framed.body).map_err(undecodable)?.into()
                }
            });
        }
        Ok(decoded)
    }

    /// Makes an output of a decoded event ready for its Target.
    pub async fn finish(
        &self,
        output: &mut Record,
        original: &Record,
        decoded_key: &Option<Bytes>,
    ) -> Result<(), Outcome> {
        // A handler that echoes a decoded key may lay its JSON out differently.
        let is_key_inherited = output.key == *decoded_key
            || (self.embedded().key && json::is_same(&output.key, decoded_key));
        if is_key_inherited && output.key != original.key {
            output.key = original.key.clone();
            output.headers.retain(|header| !header.describes_key());
            output.headers.extend(
                original
                    .headers
                    .iter()
                    .filter(|header| Header::describes_key(header))
                    .cloned(),
            );
        }
        let Some(first_target) = &self.encodes_for else {
            return Ok(());
        };
        let target = output.target().map_or(first_target.clone(), |name| {
            String::from_utf8_lossy(name).into_owned()
        });
        if !is_key_inherited && self.view.key_format == Format::Registry {
            self.encode_latest(Part::Key, &target, output).await?;
        }
        self.encode_latest(Part::Value, &target, output).await
    }

    async fn encode_latest(
        &self,
        part: Part,
        topic: &str,
        record: &mut Record,
    ) -> Result<(), Outcome> {
        let Some(json) = part.of(record).clone() else {
            return Ok(());
        };
        let subject = part.subject(topic);
        let (id, schema) = self.registry()?.latest(&subject).await?;
        let mut bytes = framing::prefix(id);
        let misfit = |cause| {
            Outcome::reject(
                "misfit",
                format!("the {part} does not fit the latest schema of {subject}: {cause}"),
            )
        };
        schema.encode(&json, None, &mut bytes).map_err(misfit)?;
        *part.of(record) = Some(bytes.into());
        record.headers.retain(|header| {
            header.name != part.header()
                && !(part == Part::Value && header.is_named("content-type"))
        });
        Ok(())
    }

    /// An operator's new value for a stored record, encoded as the original was.
    pub async fn mend(
        &self,
        topic: &str,
        original: &Record,
        json: Bytes,
    ) -> Result<Bytes, Outcome> {
        let misfit = |cause| {
            Outcome::reject(
                "misfit",
                format!("the new value does not fit its schema: {cause}"),
            )
        };
        let json = match self.view.value_format {
            Format::Bytes => return Ok(json),
            _ => json::checked(json).map_err(|cause| {
                Outcome::reject("not-json", format!("the new value is not JSON: {cause}"))
            })?,
        };
        if self.view.value_format == Format::Json {
            return Ok(json);
        }

        let old = original.value.clone().unwrap_or_default();
        if let Ok(framed) = framing::read(Part::Value, original, &old) {
            match self.registry()?.schema(framed.id, topic, Part::Value).await {
                Ok(schema) => {
                    let mut bytes = old[..old.len() - framed.body.len()].to_vec();
                    schema
                        .encode(&json, Some(framed.body), &mut bytes)
                        .map_err(misfit)?;
                    return Ok(bytes.into());
                }
                Err(down @ Outcome::Unavailable(_)) => return Err(down),
                Err(unknown) if original.header(Part::Value.header()).is_some() => {
                    return Err(unknown);
                }
                Err(_) => {}
            }
        }
        // The original names no schema that could be used.
        let mut record = Record {
            value: Some(json),
            ..Record::default()
        };
        self.encode_latest(Part::Value, topic, &mut record).await?;
        Ok(record.value.unwrap_or_default())
    }

    fn registry(&self) -> Result<&Registry, Outcome> {
        self.registry.as_ref().ok_or_else(|| {
            Outcome::unavailable("registry", "the pipeline's formats need --registry URL")
        })
    }
}
