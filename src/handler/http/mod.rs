//! The handler behind a URL: one `POST` per event or per batch, over kept-alive connections.

mod probe;
mod renewing;
mod reply;
mod request;

use std::error::Error;
use std::time::Duration;

use hyper::Method;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
pub use renewing::Renewing;
pub use request::PassHeaders;
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome, Reply};

use super::Handler;
use super::line::Wire;
use crate::error::{Result, refused, root_cause};
use crate::http::Client;

/// Calls an HTTP endpoint.
#[derive(Debug)]
pub struct Http {
    client: Client,
    pass_headers: PassHeaders,
    keeps_outputs: bool,
}

impl Http {
    /// `headers` are `Name: value`, and go with each call. `roots` are certificates in PEM to
    /// trust beside the system's. A connection that is not made within
    /// half of `timeout` counts as `unavailable`. No error quotes the URL or a header's value,
    /// since either may hold a secret.
    pub fn new(
        url: &str,
        headers: &[String],
        roots: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        let client = Client::new(url, roots, timeout / 2);
        let mut client =
            client.map_err(|cause| refused!("check --handler and --handler-ca: {cause}"))?;
        let headers: HeaderMap = headers
            .iter()
            .map(|line| header(line))
            .collect::<Result<_>>()?;
        client.headers.extend(headers);
        Ok(Self {
            client,
            pass_headers: PassHeaders::All,
            keeps_outputs: true,
        })
    }

    /// Sends only these of a record's headers.
    #[must_use]
    pub fn passing_headers(self, pass_headers: PassHeaders) -> Self {
        Self {
            pass_headers,
            ..self
        }
    }

    /// Ignores the body of a success, however large.
    #[must_use]
    pub fn discarding_outputs(self) -> Self {
        Self {
            keeps_outputs: false,
            ..self
        }
    }
}

impl Handler for Http {
    async fn handle(&self, event: Event) -> Outcome {
        self.post(&[event], Wire::default()).await.into_single()
    }
}

impl Http {
    pub(super) async fn post(&self, events: &[Event], wire: Wire) -> Reply {
        let (headers, body) = match events {
            [event] if !wire.is_batch => (
                request::headers(event, wire, &self.pass_headers),
                event.record.value.clone().unwrap_or_default(),
            ),
            _ => request::batch(events, wire, &self.pass_headers),
        };
        let request = self.client.request(Method::POST, headers, body);
        let excess = request::excess(request.headers());

        match self.client.send(request).await {
            Ok(response) => {
                let asked = reply::Asked {
                    events,
                    wire,
                    keeps_outputs: self.keeps_outputs,
                    excess: excess.as_deref(),
                };
                asked
                    .read(response)
                    .await
                    .unwrap_or_else(|error| Reply::Whole(lost(&error, excess)))
            }
            Err(error) if error.is_connect() => Reply::Whole(Outcome::Unavailable(
                Failure::logged("no-connection", root_cause(&error)),
            )),
            Err(error) => Reply::Whole(lost(&error, excess)),
        }
    }
}

fn lost(error: &(dyn Error + 'static), excess: Option<String>) -> Outcome {
    let excess = excess
        .map(|excess| format!("; {excess}"))
        .unwrap_or_default();
    Outcome::Unavailable(Failure::logged(
        "connection-lost",
        format!("{}{excess}", root_cause(error)),
    ))
}

fn header(line: &str) -> Result<(HeaderName, HeaderValue)> {
    let parts = line.split_once(':');
    let parsed = parts.and_then(|(name, value)| {
        name.trim()
            .parse()
            .ok()
            .zip(HeaderValue::from_str(value.trim()).ok())
    });
    let (name, mut value) = parsed
        .ok_or_else(|| refused!("--handler-header must be written 'Name: value', on one line"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
