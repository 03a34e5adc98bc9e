//! Which call begins next, and what its outcome means.

pub mod backoff;
pub mod breaker;
pub mod budget;
pub mod ladder;
pub mod logging;
pub mod policy;
