//! An event as request headers.

use std::fmt::Write;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use siding_patterns::event::Event;

use crate::handler::traced;

pub const KEY: HeaderName = HeaderName::from_static("siding-key");
const TOPIC: HeaderName = HeaderName::from_static("siding-topic");
const PARTITION: HeaderName = HeaderName::from_static("siding-partition");
const OFFSET: HeaderName = HeaderName::from_static("siding-offset");
const TIMESTAMP: HeaderName = HeaderName::from_static("siding-timestamp");
const NULL_VALUE: HeaderName = HeaderName::from_static("siding-null-value");
const HEADER: HeaderName = HeaderName::from_static("siding-header");
const ATTEMPT: HeaderName = HeaderName::from_static("siding-attempt");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const QUEUE: HeaderName = HeaderName::from_static("siding-queue");

/// All but the characters that RFC 3986 leaves unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn headers(event: &Event) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(12);
    headers.insert(if event.queue().is_some() { QUEUE } else { TOPIC }, encoded(event.topic().as_bytes(), None));
    if event.queue().is_none() {
        headers.insert(PARTITION, event.partition().into());
        headers.insert(OFFSET, event.offset.into());
    }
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
        let is_type = header.name.eq_ignore_ascii_case(CONTENT_TYPE.as_str().as_bytes());
        let is_valid =
            |value: &&[u8]| is_type && str::from_utf8(value).is_ok_and(|text| text.parse::<mime::Mime>().is_ok());
        if let Some(Ok(value)) = header.value.as_deref().filter(is_valid).map(HeaderValue::from_bytes) {
            headers.insert(CONTENT_TYPE, value);
        }
    }
    for (name, value) in traced::headers(event).into_iter().filter(|(_, value)| !value.is_empty()) {
        headers.extend(HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()));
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
