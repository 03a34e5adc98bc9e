//! Settings. Each is declared once, as a flag, and can also come from a `SIDING_*` variable or a
//! TOML file.

mod calls;
mod connection;
mod java;
mod layers;
mod pipeline;
mod secrets;

use std::path::Path;

pub(crate) use calls::HandlerChoice;
pub use calls::{Calls, MaxAttempts};
pub use connection::Connection;
pub(crate) use layers::{FLAG_ONLY, parse, with_config_flag};
pub(crate) use pipeline::pattern;
pub use pipeline::{Pipeline, Roles, StartFrom};
pub(crate) use secrets::reveal;

use crate::error::{Result, refused};

/// A text file as people save it: UTF-8, or whatever its byte order mark says.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| refused!("cannot read {}: {error}", path.display()))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(refused!("cannot read {}: it is not UTF-8; save it as that", path.display())),
    }
}
