//! How to reach the schema registry, by flags or by the properties of Confluent's clients.

use std::path::Path;

use hyper::header::HeaderValue;

use super::files::WatchedFiles;
use super::keystore::Store;
use super::properties::Properties;
use super::secrets::revealer_for;
use super::{Connection, java, reveal};
use crate::error::{Result, refused};
use crate::http::{Tls, basic_login};

/// Beginnings of the names of properties that are for the registry, and not for Kafka.
const PREFIXES: [&str; 3] = ["schema.registry.", "basic.auth.", "bearer.auth."];

pub struct RegistrySettings {
    /// Several have commas between them.
    pub url: String,
    pub authorization: Option<HeaderValue>,
    pub tls: Tls,
}

pub fn is_for_registry(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Connection {
    pub(crate) fn registry(&self) -> Result<Option<RegistrySettings>> {
        let files = &mut WatchedFiles::default();
        let mut all = Properties::new();
        if let Some(path) = &self.properties_file {
            let file = java::parse(path, &files.read(path)?)?;
            let reveal = revealer_for(&file);
            for (name, value) in file {
                let name = name.to_lowercase();
                if is_for_registry(&name) {
                    all.insert(name, reveal(&value, files)?);
                }
            }
        }
        all.extend(self.flags(files)?);
        let get = |name: &str| {
            all.get(&format!("schema.registry.{name}"))
                .or(all.get(name).filter(|_| is_for_registry(name)))
        };

        let url = self
            .registry
            .as_deref()
            .map(|url| reveal(url, files))
            .transpose()?;
        let Some(url) = url.or(get("url").cloned()) else {
            return Ok(None);
        };
        let authorization = match (get("basic.auth.user.info"), get("bearer.auth.token")) {
            (Some(login), _) => Some(basic_login(login)),
            (_, Some(token)) => Some(
                format!("Bearer {token}")
                    .parse()
                    .map_err(|_| refused!("bearer.auth.token is malformed"))?,
            ),
            _ if get("basic.auth.credentials.source")
                .is_some_and(|source| source.eq_ignore_ascii_case("SASL_INHERIT")) =>
            {
                let kafka = self.resolve(files)?;
                kafka
                    .get("sasl.username")
                    .zip(kafka.get("sasl.password"))
                    .map(|(user, password)| basic_login(format!("{user}:{password}")))
            }
            _ => None,
        };
        let own = all.iter().filter_map(|(name, value)| {
            Some((
                name.strip_prefix("schema.registry.")?.to_owned(),
                value.clone(),
            ))
        });
        let own = Properties::from_iter(own);
        let roots = match self
            .registry_ca
            .as_deref()
            .or(get("ssl.ca.location").map(Path::new))
        {
            Some(path) => Some(files.read_text(path)?),
            None => Store::open("ssl.truststore", &own, files)?
                .map(|store| store.certificates())
                .transpose()?,
        };
        let identity = Store::open("ssl.keystore", &own, files)?
            .map(|store| store.identity())
            .transpose()?;
        Ok(Some(RegistrySettings {
            url,
            authorization,
            tls: Tls {
                identity,
                ..Tls::trusting(roots)
            },
        }))
    }
}
