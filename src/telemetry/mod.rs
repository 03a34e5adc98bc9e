//! What a process says of itself: logs, metrics, probes and traces.

pub mod logs;
pub mod metrics;
pub mod monitor;
pub mod observer;
pub mod traces;
