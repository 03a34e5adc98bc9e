//! What a process says of itself: logs, metrics, probes and traces.

#[cfg(feature = "cli")]
pub mod logs;
pub mod metrics;
pub mod monitor;
pub mod observer;
#[cfg(feature = "otlp")]
mod otlp;
pub mod traces;
