//! The handler behind a URL: one `POST` per event, over kept-alive connections.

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
    connector: Connector,
    uri: Uri,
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
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector.clone());
        Ok(Self {
            client,
            connector,
            uri: url.as_str().parse().map_err(|error| bad(&error))?,
            headers,
            keeps_outputs: true,
        })
    }

    /// Connects, with TLS if the URL asks for it, and sends nothing.
    pub(crate) async fn reach(&self) -> Result<()> {
        let connected = tower_service::Service::call(&mut self.connector.clone(), self.uri.clone()).await;
        connected.map(drop).map_err(|error| {
            failed!("cannot reach the handler: {}; check --handler, and for https:// --handler-ca", root_cause(&*error))
        })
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
        *request.headers_mut() = request::headers(&event);
        request.headers_mut().extend(self.headers.clone());
        match self.client.request(request).await {
            Ok(response) => reply::outcome(response, event, self.keeps_outputs)
                .await
                .unwrap_or_else(|error| unreachable("connection-lost", &error)),
            Err(error) if error.is_connect() => unreachable("no-connection", &error),
            Err(error) => unreachable("connection-lost", &error),
        }
    }
}

fn unreachable(code: &str, error: &(dyn Error + 'static)) -> Outcome {
    let cause = root_cause(error);
    Outcome::Unavailable(Failure::new(code, cause).with_hint(cause))
}

fn header(line: &str) -> Result<(HeaderName, HeaderValue)> {
    let parts = line.split_once(':');
    let parsed = parts.and_then(|(name, value)| name.trim().parse().ok().zip(HeaderValue::from_str(value.trim()).ok()));
    let (name, mut value) =
        parsed.ok_or_else(|| refused!("--handler-header must be written 'Name: value', on one line"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
