//! Black-box tests of the binary, against real brokers.

mod child;
mod console;
mod damage;
mod demo;
mod examples;
mod foreign;
mod http;
mod load;
mod monitoring;
mod operating;
mod outages;
mod patterns;
mod records;
mod restarts;
mod security;
mod settings;
mod timing;
mod topics;
