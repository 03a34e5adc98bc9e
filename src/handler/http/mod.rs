//! The handler behind a URL: one `POST` per event, over kept-alive connections.

mod probe;
mod renewing;
mod reply;
mod request;

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};
use hyper_tls::HttpsConnector;
use hyper_tls::native_tls::{Certificate, TlsConnector};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
pub use renewing::Renewing;
pub use request::PassHeaders;
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome};
use url::{Position, Url};

use super::Handler;
use crate::error::{Result, failed, refused, root_cause};

/// The time limit covers the name's lookup and TLS too.
type Connector = hyper_timeout::TimeoutConnector<HttpsConnector<HttpConnector>>;

/// Calls an HTTP endpoint.
#[derive(Debug)]
pub struct Http {
    client: Client<Connector, Full<Bytes>>,
    uri: Uri,
    pass_headers: PassHeaders,
    headers: HeaderMap,
    keeps_outputs: bool,
}

impl Http {
    /// `headers` are `Name: value`, and go with each call. `roots` are certificates in PEM to
    /// trust beside the system's. A connection that is not made within
    /// half of `timeout` counts as `unavailable`. No error quotes the URL or a header's value,
    /// since either may hold a secret.
    pub fn new(url: &str, headers: &[String], roots: Option<&str>, timeout: Duration) -> Result<Self> {
        let bad = |cause: &dyn std::fmt::Display| {
            refused!("--handler must be forward, or an http:// or https:// URL: {cause}")
        };
        let mut url = Url::parse(url).map_err(|error| bad(&error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(bad(&"it begins with neither"));
        }
        let mut headers: HeaderMap = headers.iter().map(|line| header(line)).collect::<Result<_>>()?;
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login: Vec<u8> = percent_encoding::percent_decode_str(&login).collect();
            let (_, basic) =
                header(&format!("Authorization: Basic {}", base64::engine::general_purpose::STANDARD.encode(login)))?;
            headers.entry(AUTHORIZATION).or_insert(basic);
            url.set_username("").and(url.set_password(None)).ok();
        }
        let (_, host) = header(&format!("Host: {}", &url[Position::BeforeHost..Position::AfterPort]))?;
        headers.entry(HOST).or_insert(host);

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(timeout / 2));
        let mut tls = TlsConnector::builder();
        if let Some(pem) = roots {
            let roots = Certificate::stack_from_pem(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            roots
                .ok_or_else(|| refused!("--handler-ca must have certificates in PEM"))?
                .into_iter()
                .for_each(|root| _ = tls.add_root_certificate(root));
        }
        let connector =
            HttpsConnector::from((tcp, tls.build().map_err(|error| failed!("cannot set up TLS: {error}"))?.into()));
        let mut connector = Connector::new(connector);
        connector.set_connect_timeout(Some(timeout / 2));
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
        Ok(Self {
            client,
            pass_headers: PassHeaders::All,
            uri: url.as_str().parse().map_err(|error| bad(&error))?,
            headers,
            keeps_outputs: true,
        })
    }

    /// Sends only these of a record's headers.
    #[must_use]
    pub fn passing_headers(self, pass_headers: PassHeaders) -> Self {
        Self { pass_headers, ..self }
    }

    /// Ignores the body of a success, however large.
    #[must_use]
    pub fn discarding_outputs(self) -> Self {
        Self { keeps_outputs: false, ..self }
    }
}

impl Handler for Http {
    async fn handle(&self, event: Event) -> Outcome {
        let mut request = Request::new(Full::new(event.record.value.clone().unwrap_or_default()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = request::headers(&event, &self.pass_headers);
        request.headers_mut().extend(self.headers.clone());
        let excess = request::excess(request.headers());
        let lost = |error: &(dyn Error + 'static)| {
            let cause = format!(
                "{}{}",
                root_cause(error),
                excess.iter().map(|excess| format!("; {excess}")).collect::<String>()
            );
            Outcome::Unavailable(Failure::logged("connection-lost", cause))
        };
        match self.client.request(request).await {
            Ok(response) => {
                let outcome = reply::outcome(response, event, self.keeps_outputs, excess.as_deref()).await;
                outcome.unwrap_or_else(|error| lost(&error))
            }
            Err(error) if error.is_connect() => {
                Outcome::Unavailable(Failure::logged("no-connection", root_cause(&error)))
            }
            Err(error) => lost(&error),
        }
    }
}

fn header(line: &str) -> Result<(HeaderName, HeaderValue)> {
    let parts = line.split_once(':');
    let parsed = parts.and_then(|(name, value)| name.trim().parse().ok().zip(HeaderValue::from_str(value.trim()).ok()));
    let (name, mut value) =
        parsed.ok_or_else(|| refused!("--handler-header must be written 'Name: value', on one line"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
