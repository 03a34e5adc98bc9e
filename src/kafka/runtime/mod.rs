//! A running pipeline: the clients that carry out what the engine decides.

mod app_clients;
mod committer;
pub mod driver;
pub mod gauges;
mod inbox;
mod member;
mod offset_lookup;
mod screen;
pub mod watchdog;
