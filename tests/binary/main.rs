//! Black-box tests of the binary, against real brokers.

mod child;
mod damage;
mod demo;
mod examples;
mod http;
mod load;
mod outages;
mod patterns;
mod records;
mod restarts;
mod settings;
mod timing;
mod topics;
