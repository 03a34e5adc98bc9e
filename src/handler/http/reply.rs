//! A response as an outcome.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HeaderMap, RETRY_AFTER};
use hyper::{Response, StatusCode};
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome};
use siding_patterns::record::Record;

use super::request::KEY;

/// A larger output is a `reject`.
const MAX_OUTPUT: usize = 32 << 20;
/// Of any other body this much is read, so that its connection can usually be kept.
const MAX_OTHER: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Ok,
    Retry,
    Reject,
    Failed,
    Unavailable,
    Misconfigured,
}

pub async fn outcome(response: Response<Incoming>, event: Event, keeps_outputs: bool) -> hyper::Result<Outcome> {
    let (head, body) = response.into_parts();
    let (status, headers) = (head.status, head.headers);
    let kind = text(&headers, "siding-outcome").map_or_else(|| by_status(status), by_name);
    let body = read(body, if kind == Kind::Ok && keeps_outputs { MAX_OUTPUT } else { MAX_OTHER }).await?;

    let failure = || {
        let default = format!("http-{}", status.as_u16());
        let code = text(&headers, "siding-error-code").filter(|code| !code.is_empty()).unwrap_or(&default);
        let reason = String::from_utf8_lossy(&body[..body.len().min(Failure::MAX_REASON + 3)]);
        Failure::new(code, reason.trim_end()).after(retry_after(&headers).unwrap_or_default())
    };
    Ok(match kind {
        Kind::Ok if body.is_empty() || !keeps_outputs => Outcome::done(),
        Kind::Ok if body.len() > MAX_OUTPUT => {
            Outcome::reject("output-too-large", format!("the reply is over {MAX_OUTPUT} bytes"))
        }
        Kind::Ok => {
            let key = headers.get(KEY).map(|key| percent_encoding::percent_decode(key.as_bytes()).collect());
            Outcome::output(Record { key: key.or(event.record.key), value: Some(body), headers: event.record.headers })
        }
        Kind::Retry => Outcome::Retry(failure()),
        Kind::Reject => Outcome::Reject(failure()),
        Kind::Failed => Outcome::Failed(failure()),
        Kind::Unavailable => Outcome::Unavailable(failure().with_hint(status)),
        Kind::Misconfigured => Outcome::Unavailable(failure().with_hint(format!(
            "{status}, which is likely a misconfiguration: check --handler, --handler-header and any Siding-Outcome"
        ))),
    })
}

fn by_status(status: StatusCode) -> Kind {
    match status.as_u16() {
        200..=299 => Kind::Ok,
        409 | 423 | 425 => Kind::Retry,
        429 | 502 | 503 => Kind::Unavailable,
        ..=399 | 401 | 403..=407 | 410 | 415 => Kind::Misconfigured,
        408 | 500.. => Kind::Failed,
        _ => Kind::Reject,
    }
}

fn by_name(name: &str) -> Kind {
    match name.to_ascii_lowercase().as_str() {
        "ok" => Kind::Ok,
        "retry" => Kind::Retry,
        "reject" => Kind::Reject,
        "failed" => Kind::Failed,
        "unavailable" => Kind::Unavailable,
        _ => Kind::Misconfigured,
    }
}

/// Reads the body, but stops once it is over `limit`. The result shares no buffer with the
/// connection, since it may be kept for long.
async fn read(mut body: Incoming, limit: usize) -> hyper::Result<Bytes> {
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
    }
    Ok(bytes.into())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = text(headers, RETRY_AFTER.as_str())?;
    match value.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(Failure::MAX_DELAY.as_secs_f64())).ok(),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
