//! Where the retry app keeps the content of parked events, so that its memory need not.

use std::io;

use crate::Millis;
use crate::record::Record;

/// Keeps the records of one Retry partition. Kafka has them too, so it need not outlive its owner.
pub trait Spool: Send {
    /// Keeps a record with its timestamp, and returns its place.
    fn put(&mut self, timestamp: Millis, record: &Record) -> io::Result<u64>;
    /// The timestamp and the record at a place.
    fn get(&self, place: u64) -> io::Result<(Millis, Record)>;
    /// Gives up a place.
    fn free(&mut self, place: u64);
}

/// Makes an empty spool.
pub type NewSpool = Box<dyn Fn() -> Box<dyn Spool> + Send>;
