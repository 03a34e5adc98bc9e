//! Kafka clients: their settings and login, and blocking calls to read, write and look things up.

pub mod cluster;
pub mod context;
mod fetch_size;
pub mod layout;
mod login;
pub mod lookup;
pub mod mock;
mod msk;
pub mod native;
pub mod reader;
pub mod renewing;
pub mod scan;
pub mod tail;
pub mod topic_ids;
pub mod transactor;
pub mod writer;
