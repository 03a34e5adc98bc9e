//! A spool in memory.

use std::collections::BTreeMap;
use std::io;

use siding_patterns::Millis;
use siding_patterns::engine::Spool;
use siding_patterns::record::Record;

#[derive(Default)]
pub struct MemorySpool {
    records: BTreeMap<u64, (Millis, Record)>,
    places: u64,
}

impl Spool for MemorySpool {
    fn put(&mut self, timestamp: Millis, record: &Record) -> io::Result<u64> {
        self.places += 1;
        self.records
            .insert(self.places, (timestamp, record.clone()));
        Ok(self.places)
    }

    fn get(&self, place: u64) -> io::Result<(Millis, Record)> {
        Ok(self.records[&place].clone())
    }

    fn free(&mut self, place: u64) {
        self.records.remove(&place).expect("a place is freed once");
    }
}
