//! Black-box tests of the binary, against real brokers.

mod bodies;
mod brokers;
mod child;
mod console;
mod damage;
mod demo;
mod environment;
mod examples;
mod foreign;
mod http;
mod load;
mod monitoring;
mod operating;
mod outages;
mod patterns;
mod records;
mod replaced_topics;
mod restarts;
mod security;
mod settings;
mod timing;
mod topics;
