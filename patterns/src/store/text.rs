//! Bytes in JSON: a plain string where they are UTF-8, and base64 in a field beside it where not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

/// The plain field and the base64 field for these bytes. At most one is set.
pub fn split(bytes: Option<&[u8]>) -> (Option<String>, Option<String>) {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| STANDARD.encode(bytes))) {
        None => (None, None),
        Some(Ok(plain)) => (Some(plain.to_owned()), None),
        Some(Err(base64)) => (None, Some(base64)),
    }
}

/// The bytes that the two fields stand for.
pub fn join(plain: Option<String>, base64: Option<String>) -> Result<Option<Bytes>, &'static str> {
    match (plain, base64) {
        (plain, None) => Ok(plain.map(Bytes::from)),
        (None, Some(base64)) => match STANDARD.decode(base64) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(_) => Err("a _base64 field is not base64"),
        },
        (Some(_), Some(_)) => Err("a field is given both plain and as _base64"),
    }
}
