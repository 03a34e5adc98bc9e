//! A client of Confluent's schema registry, and of those that speak its API.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use hyper::header::AUTHORIZATION;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use siding_patterns::outcome::{Failure, Outcome};
use tokio::sync::Mutex;

use super::framing::{Part, SchemaId};
use super::schema::{Reference, Schema};
use crate::config::RegistrySettings;
use crate::error::{Result, refused};
use crate::http::Client;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CACHED: usize = 2000;
const MAX_REFERENCES: usize = 100;
/// A schema never changes under its id, but a subject gets new versions.
const LATEST_FOR: Duration = Duration::from_secs(30);
/// A failure is remembered for this long, so that a batch asks once.
const FAILURE_FOR: Duration = Duration::from_millis(450);

pub struct Registry {
    /// One for each URL. The first that answers counts.
    clients: Vec<Client>,
    cache: RwLock<HashMap<Wanted, Cached>>,
    fetching: Mutex<()>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Wanted {
    /// With its subject, since each context of a registry has ids of its own.
    Id(SchemaId, String),
    Latest(String),
}

/// A schema, with its id if it was asked for by subject.
type Found = Result<(u32, Arc<Schema>), Outcome>;

struct Cached {
    found: Found,
    expires: Option<Instant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    #[serde(default)]
    id: u32,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Referred>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Referred {
    name: String,
    subject: String,
    version: i64,
}

impl Registry {
    pub fn new(settings: RegistrySettings) -> Result<Self> {
        let client = |url: &str| {
            let client = Client::new(url.trim(), &settings.tls, TIMEOUT / 2);
            let mut client = client.map_err(|cause| refused!("check --registry: {cause}"))?;
            if let Some(login) = &settings.authorization {
                client.headers.entry(AUTHORIZATION).or_insert(login.clone());
            }
            Ok(client)
        };
        let clients = settings.url.split(',').map(client).collect::<Result<_>>()?;
        Ok(Self {
            clients,
            cache: RwLock::default(),
            fetching: Mutex::default(),
        })
    }

    pub async fn reach(&self) -> Result<(), Outcome> {
        self.get("schemas/types").await.map(drop)
    }

    /// The topic and the part pick the registry's context.
    pub async fn schema(
        &self,
        id: SchemaId,
        topic: &str,
        part: Part,
    ) -> Result<Arc<Schema>, Outcome> {
        let path = || match id {
            SchemaId::Number(id) => {
                format!("schemas/ids/{id}?subject={}", escaped(&part.subject(topic)))
            }
            SchemaId::Guid(guid) => format!("schemas/guids/{guid}"),
        };
        Ok(self
            .find(Wanted::Id(id, part.subject(topic)), path)
            .await?
            .1)
    }

    pub async fn latest(&self, subject: &str) -> Found {
        self.find(Wanted::Latest(subject.to_owned()), || {
            format!("subjects/{}/versions/latest", escaped(subject))
        })
        .await
    }

    async fn find(&self, wanted: Wanted, path: impl FnOnce() -> String) -> Found {
        match self.cached(&wanted) {
            Some(found) => found,
            // Boxed, since nearly every event is spared this, and it would make their futures large.
            None => Box::pin(self.fetch_once(wanted, path())).await,
        }
    }

    fn cached(&self, wanted: &Wanted) -> Option<Found> {
        let cache = self.cache.read().unwrap_or_else(PoisonError::into_inner);
        let cached = cache
            .get(wanted)
            .filter(|cached| cached.expires.is_none_or(|time| Instant::now() < time))?;
        Some(cached.found.clone())
    }

    async fn fetch_once(&self, wanted: Wanted, path: String) -> Found {
        let _one_at_a_time = self.fetching.lock().await;
        if let Some(found) = self.cached(&wanted) {
            return found;
        }
        let fetched = self.fetch(&path).await;

        let mut cache = self.cache.write().unwrap_or_else(PoisonError::into_inner);
        // While the registry is down, the last version that it gave still serves.
        let found = match (fetched, cache.remove(&wanted)) {
            (
                Err(Outcome::Unavailable(_)),
                Some(Cached {
                    found: Ok(known), ..
                }),
            ) => Ok(known),
            (fetched, _) => fetched,
        };
        let life = match (&found, &wanted) {
            (Err(_), _) => Some(FAILURE_FOR),
            (Ok(_), Wanted::Latest(_)) => Some(LATEST_FOR),
            (Ok(_), Wanted::Id(..)) => None,
        };
        if cache.len() >= MAX_CACHED {
            let mut room = 0..MAX_CACHED / 2;
            cache.retain(|_, cached| cached.found.is_ok() && room.next().is_some());
        }
        cache.insert(
            wanted,
            Cached {
                found: found.clone(),
                expires: life.map(|life| Instant::now() + life),
            },
        );
        found
    }

    async fn fetch(&self, path: &str) -> Found {
        let unusable = |cause| {
            Outcome::failed(
                "bad-schema",
                format!("the schema at {path} can't be used: {cause}"),
            )
        };
        let root = self.registered(path).await?;
        let mut referred = root.references.clone().unwrap_or_default();
        let mut references: Vec<Reference> = Vec::new();
        while let Some(next) = referred.get(references.len()).cloned() {
            if referred.len() > MAX_REFERENCES {
                return Err(unusable(format!("it has over {MAX_REFERENCES} references")));
            }
            let version = if next.version < 0 {
                "latest".into()
            } else {
                next.version.to_string()
            };
            let found = self
                .registered(&format!(
                    "subjects/{}/versions/{version}?deleted=true",
                    escaped(&next.subject)
                ))
                .await?;
            for further in found.references.into_iter().flatten() {
                referred.extend((!referred.contains(&further)).then_some(further));
            }
            references.push((next.name, found.schema));
        }
        let schema = Schema::parse(
            root.schema_type.as_deref().unwrap_or("AVRO"),
            &root.schema,
            references,
        );
        Ok((root.id, Arc::new(schema.map_err(unusable)?)))
    }

    async fn registered(&self, path: &str) -> Result<Registered, Outcome> {
        let body = self.get(path).await?;
        serde_json::from_slice(&body)
            .map_err(|_| down("its answer is not a schema; check --registry"))
    }

    async fn get(&self, path: &str) -> Result<bytes::Bytes, Outcome> {
        let mut failure = down("it has no URL");
        for client in &self.clients {
            failure = match client.get(path, TIMEOUT).await {
                Ok(response) if response.status().is_success() => return Ok(response.into_body()),
                // The registry says this in JSON. Any other 404 is from a wrong URL, or a proxy.
                Ok(response)
                    if response.status() == StatusCode::NOT_FOUND
                        && is_unknown_schema(response.body()) =>
                {
                    let cause =
                        format!("the schema registry has nothing at {path}; is it the right one?");
                    return Err(Outcome::Failed(Failure::logged("unknown-schema", cause)));
                }
                Ok(response) => down(&format!(
                    "it answers {}; check --registry and its login",
                    response.status()
                )),
                Err(cause) => down(&cause),
            };
        }
        Err(failure)
    }
}

fn is_unknown_schema(body: &[u8]) -> bool {
    let code = serde_json::from_slice::<serde_json::Value>(body)
        .ok()
        .and_then(|error| error["error_code"].as_u64());
    matches!(code, Some(40401..=40403))
}

fn down(cause: &str) -> Outcome {
    Outcome::Unavailable(Failure::logged(
        "registry",
        format!("cannot ask the schema registry: {cause}"),
    ))
}

fn escaped(subject: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(subject, ESCAPED).to_string()
}
