//! An event as request headers.

use std::fmt::Write;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use siding_patterns::event::Event;

pub const KEY: HeaderName = HeaderName::from_static("siding-key");
const TOPIC: HeaderName = HeaderName::from_static("siding-topic");
const PARTITION: HeaderName = HeaderName::from_static("siding-partition");
const OFFSET: HeaderName = HeaderName::from_static("siding-offset");
const TIMESTAMP: HeaderName = HeaderName::from_static("siding-timestamp");
const NULL_VALUE: HeaderName = HeaderName::from_static("siding-null-value");
const HEADER: HeaderName = HeaderName::from_static("siding-header");
const ATTEMPT: HeaderName = HeaderName::from_static("siding-attempt");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// All but the characters that RFC 3986 leaves unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn headers(event: &Event) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(12);
    headers.insert(TOPIC, encoded(event.topic().as_bytes(), None));
    headers.insert(PARTITION, event.partition().into());
    headers.insert(OFFSET, event.offset.into());
    headers.insert(TIMESTAMP, event.timestamp.into());
    headers.insert(ATTEMPT, event.attempt.into());
    headers.insert(IDEMPOTENCY_KEY, encoded(event.idempotency_key().as_bytes(), None));
    if let Some(key) = event.key() {
        headers.insert(KEY, encoded(key, None));
    }
    if event.value().is_none() {
        headers.insert(NULL_VALUE, HeaderValue::from_static("true"));
    }
    for header in &event.record.headers {
        headers.append(HEADER, encoded(&header.name, header.value.as_deref()));
        let is = |name: &HeaderName| header.name.eq_ignore_ascii_case(name.as_str().as_bytes());
        let text = header.value.as_deref().and_then(|value| str::from_utf8(value).ok()).unwrap_or_default();
        let name = match () {
            () if is(&CONTENT_TYPE) && text.parse::<mime::Mime>().is_ok() => CONTENT_TYPE,
            () if is(&TRACEPARENT) && is_traceparent(text) => TRACEPARENT,
            () => continue,
        };
        if let Ok(value) = HeaderValue::from_str(text) {
            headers.insert(name, value);
        }
    }
    headers
}

/// `name`, or `name=value`.
fn encoded(name: &[u8], value: Option<&[u8]>) -> HeaderValue {
    let mut text = String::with_capacity(name.len());
    text.extend(percent_encode(name, ESCAPED));
    if let Some(value) = value {
        write!(text, "={}", percent_encode(value, ESCAPED)).ok();
    }
    HeaderValue::try_from(text).expect("percent-encoding leaves only visible ASCII")
}

/// By W3C Trace Context: a version, a trace id, a span id and flags, in lower-case hex.
fn is_traceparent(text: &str) -> bool {
    let parts: Vec<_> = text.splitn(5, '-').collect();
    let [version, trace, span, flags] = parts[..] else { return false };
    let is_hex = |(part, length): (&str, usize)| {
        part.len() == length && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    [(version, 2), (trace, 32), (span, 16), (flags, 2)].into_iter().all(is_hex)
        && version != "ff"
        && [trace, span].iter().all(|id| id.bytes().any(|byte| byte != b'0'))
}
