//! Settings. Each is declared once, as a flag, and can also come from a `SIDING_*` variable or a
//! TOML file.

mod calls;
mod connection;
mod files;
mod jaas;
mod java;
mod layers;
mod pipeline;
mod properties;
mod secrets;

pub(crate) use calls::span;
pub use calls::{Calls, MaxAttempts};
pub use connection::Connection;
pub(crate) use files::{WatchedFiles, read_text};
pub(crate) use layers::{FLAG_ONLY, from_args, parse, warn_of_unknown_variables, with_config_flag};
pub(crate) use pipeline::pattern;
pub use pipeline::{Pipeline, Roles, StartFrom};
pub(crate) use properties::{FIXED, Properties, may_be_shown};
pub(crate) use secrets::reveal;
