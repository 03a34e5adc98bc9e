//! Tokens for OAUTHBEARER, by the client credentials grant. librdkafka can fetch them itself only
//! where it finds the system's libcurl, so siding does, once for all of its clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::Method;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Deserialize;
use siding_patterns::Millis;
use tracing::warn;

use crate::clock;
use crate::config::read_text;
use crate::error::{Result, failed, refused};
use crate::http::{Client, basic_login};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Token {
    pub value: String,
    pub principal: String,
    pub expires: Millis,
    /// Names and values, in turn.
    pub extensions: Vec<String>,
}

/// The latest token. A thread renews it for as long as this lives.
pub struct Tokens(Arc<Mutex<Arc<Token>>>);

impl Tokens {
    /// Takes the properties of the grant out, if there are any, and fetches the first token.
    pub fn start(properties: &mut BTreeMap<String, String>) -> Result<Option<Self>> {
        let Some(grant) = Grant::take(properties)? else {
            return Ok(None);
        };
        let first = grant.fetch()?;
        let mut expires = first.expires;
        let latest = Arc::new(Mutex::new(Arc::new(first)));
        let weak = Arc::downgrade(&latest);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(
                    Duration::from_millis((expires - clock::wall()).max(0) as u64 / 2)
                        .max(Duration::from_secs(1)),
                );
                let Some(latest) = weak.upgrade() else { return };
                match grant.fetch() {
                    Ok(token) => {
                        expires = token.expires;
                        *latest.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(token);
                    }
                    Err(error) => warn!("{error}"),
                }
            }
        });
        Ok(Some(Self(latest)))
    }

    pub fn latest(&self) -> Arc<Token> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

struct Grant {
    url: String,
    client_id: String,
    secret: String,
    scope: Option<String>,
    extensions: Vec<String>,
    roots: Option<String>,
}

impl Grant {
    fn take(properties: &mut BTreeMap<String, String>) -> Result<Option<Self>> {
        let roots = properties
            .remove("https.ca.location")
            .map(|path| read_text(Path::new(&path)))
            .transpose()?;
        let mut take = |name: &str| properties.remove(&format!("sasl.oauthbearer.{name}"));
        let Some(url) = take("token.endpoint.url") else {
            return Ok(None);
        };
        take("method");
        let mut credential = |name: &str| {
            take(name).ok_or_else(|| refused!("a token endpoint needs sasl.oauthbearer.{name} too"))
        };
        let (client_id, secret) = (credential("client.id")?, credential("client.secret")?);
        let pairs = take("extensions").unwrap_or_default();
        let extensions = pairs
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .flat_map(|(name, value)| [name, value]);
        Ok(Some(Self {
            url,
            client_id,
            secret,
            scope: take("scope"),
            extensions: extensions.map(|part| part.trim().to_owned()).collect(),
            roots,
        }))
    }

    fn fetch(&self) -> Result<Token> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
        }
        #[derive(Deserialize)]
        struct Claims {
            #[serde(default)]
            sub: String,
            exp: f64,
        }
        let unreachable =
            |cause| failed!("cannot get a token from sasl.oauthbearer.token.endpoint.url: {cause}");
        let client = Client::new(&self.url, self.roots.as_deref(), TIMEOUT).map_err(unreachable)?;
        let fields = [("grant_type", "client_credentials")]
            .into_iter()
            .chain(self.scope.as_deref().map(|scope| ("scope", scope)));
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        let headers = HeaderMap::from_iter([
            (
                AUTHORIZATION,
                basic_login(format!("{}:{}", self.client_id, self.secret)),
            ),
            (
                CONTENT_TYPE,
                HeaderValue::from_static("application/x-www-form-urlencoded"),
            ),
        ]);
        let request = client.request(Method::POST, headers, form.into());
        let response =
            futures_executor::block_on(client.fetch(request, TIMEOUT)).map_err(unreachable)?;
        if !response.status().is_success() {
            return Err(refused!(
                "the token endpoint answers {}; check sasl.oauthbearer.client.id, client.secret and scope",
                response.status()
            ));
        }
        let token =
            serde_json::from_slice(response.body())
                .ok()
                .and_then(|Granted { access_token }| {
                    let Claims { sub, exp } = serde_json::from_slice(
                        &URL_SAFE_NO_PAD
                            .decode(access_token.split('.').nth(1)?)
                            .ok()?,
                    )
                    .ok()?;
                    Some(Token {
                        value: access_token,
                        principal: sub,
                        expires: (exp * 1000.0) as Millis,
                        extensions: self.extensions.clone(),
                    })
                });
        token.ok_or_else(|| {
            refused!(
                "the token endpoint's answer has no access_token that is a JWT with an exp claim"
            )
        })
    }
}
