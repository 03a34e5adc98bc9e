//! Black-box tests of the binary, against real brokers.

mod apart;
mod batches;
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
mod overload;
mod patterns;
mod records;
mod released;
mod replaced_topics;
mod restarts;
mod security;
mod settings;
mod timing;
mod topics;
