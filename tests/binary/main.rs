//! Black-box tests of the binary, against real brokers.

mod child;
mod demo;
mod examples;
mod http;
mod patterns;
mod pipe;
mod records;
mod restarts;
mod settings;
mod topics;
