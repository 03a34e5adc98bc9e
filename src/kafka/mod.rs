//! All that talks to Kafka, in three layers. Each uses only those before it.
//!
//! - [`client`]: settings, login, and blocking calls to read, write and look things up.
//! - [`admin`]: topics, rights, and the checks before a start.
//! - [`runtime`]: a running pipeline. [`runtime::driver`] is the loop at its centre.

pub mod admin;
pub mod client;
pub mod runtime;
