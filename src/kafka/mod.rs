//! All that talks to Kafka. [`driver`] is the loop at its centre.

pub mod admin;
pub mod cluster;
mod committer;
pub mod context;
pub mod driver;
mod inbox;
pub mod layout;
mod link;
pub mod lookup;
mod member;
pub mod mock;
mod native;
mod oauth;
mod oracle;
pub mod preflight;
pub mod reader;
pub mod redirected;
pub mod rights;
pub mod scan;
pub mod scratch;
pub mod topics;
pub mod writer;
