//! Kafka clients: their settings and login, and blocking calls to read, write and look things up.

pub mod cluster;
pub mod context;
mod fetch_size;
pub mod layout;
pub mod lookup;
pub mod mock;
pub mod native;
mod login;
mod msk;
pub mod reader;
pub mod scan;
pub mod tail;
pub mod topic_ids;
pub mod transactor;
pub mod writer;
