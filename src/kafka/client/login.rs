//! Tokens for OAUTHBEARER. librdkafka can fetch them itself only where it finds the system's libcurl,
//! and never for Amazon MSK, so siding does, once for all of its clients.

use std::path::Path;

use super::msk;
use crate::config::{Properties, read_text};
use crate::error::{Result, refused};
use crate::http::Tls;
use crate::oauth::{Grant, Tokens};

pub struct Login {
    pub tokens: Tokens,
    /// Names and values, in turn.
    pub extensions: Vec<String>,
}

impl Login {
    /// Takes out the properties that ask for tokens, if there are any, and fetches the first token.
    pub fn start(properties: &mut Properties) -> Result<Option<Self>> {
        let pairs = properties
            .remove("sasl.oauthbearer.extensions")
            .unwrap_or_default();
        let extensions = pairs
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .flat_map(|(name, value)| [name, value]);
        let extensions = extensions.map(|part| part.trim().to_owned()).collect();

        let tokens = match (msk::Signer::take(properties)?, take_grant(properties)?) {
            (Some(signer), _) => Tokens::start(move || signer.token()),
            (None, Some(grant)) => Tokens::start(move || grant.fetch()),
            (None, None) => return Ok(None),
        };
        futures_executor::block_on(tokens.valid())?;
        Ok(Some(Self { tokens, extensions }))
    }
}

fn take_grant(properties: &mut Properties) -> Result<Option<Grant>> {
    let roots = properties
        .remove("https.ca.location")
        .map(|path| read_text(Path::new(&path)))
        .transpose()?;
    let mut take = |name: &str| properties.remove(&format!("sasl.oauthbearer.{name}"));
    let Some(url) = take("token.endpoint.url") else {
        return Ok(None);
    };
    take("method");
    let scope = take("scope");
    let mut credential = |name: &str| {
        take(name).ok_or_else(|| refused!("a token endpoint needs sasl.oauthbearer.{name} too"))
    };
    let (id, secret) = (credential("client.id")?, credential("client.secret")?);
    let setting = "sasl.oauthbearer.token.endpoint.url";
    Grant::new(
        setting,
        &url,
        &Tls::trusting(roots),
        (&id, &secret),
        &[("scope", scope.as_deref())],
    )
    .map(Some)
}
