//! Keeps the content of parked events in temporary files.
//!
//! The files have no name, so no other user can open them and they vanish with the process. The
//! newest records wait in memory, and an event that finishes soon never reaches the disk.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, BufMut, Bytes};
use siding_patterns::Millis;
use siding_patterns::engine::Spool;
use siding_patterns::record::{Header, Record};

use crate::error::{Result, refused};

/// Records are written in pieces of at least this size.
const TAIL: usize = 64 << 10;
/// A file is deleted when all its records are, and a new one is begun past this size.
const SEGMENT: u64 = 128 << 20;
/// The length that stands for null.
const NULL: u32 = u32::MAX;

/// A place is the position of a record in the stream of all that was ever put.
#[derive(Default)]
pub struct FileSpool {
    /// By the place of their first record. The last one owns `tail`.
    segments: BTreeMap<u64, Segment>,
    tail: Vec<u8>,
    /// The place where `tail` begins.
    written: u64,
}

#[derive(Default)]
struct Segment {
    file: Option<File>,
    live: usize,
}

/// Fails unless a spool file can be made and written.
pub fn check() -> Result<()> {
    let written = tempfile::tempfile().and_then(|file| file.write_all_at(&[0; TAIL], 0));
    written.map_err(|error| {
        let directory = std::env::temp_dir();
        refused!(
            "cannot write a spool file in {}: {error}; point TMPDIR at a writable disk",
            directory.display()
        )
    })
}

/// One set of files for all partitions, so that a thousand of them need no more descriptors than one.
#[derive(Clone, Default)]
pub struct SharedSpool(Arc<Mutex<FileSpool>>);

impl SharedSpool {
    pub fn spool(&self) -> Box<dyn Spool> {
        Box::new(Tenant {
            shared: self.clone(),
            live: BTreeMap::new(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, FileSpool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One partition's part of a [`SharedSpool`].
struct Tenant {
    shared: SharedSpool,
    /// How many of its records each segment has, by the segment's first place.
    live: BTreeMap<u64, usize>,
}

impl Spool for Tenant {
    fn put(&mut self, timestamp: Millis, record: &Record) -> io::Result<u64> {
        let mut spool = self.shared.lock();
        let place = spool.put(timestamp, record)?;
        *self.live.entry(spool.segment_of(place)).or_default() += 1;
        Ok(place)
    }

    fn get(&self, place: u64) -> io::Result<(Millis, Record)> {
        self.shared.lock().get(place)
    }

    fn free(&mut self, place: u64) {
        let mut spool = self.shared.lock();
        if let Entry::Occupied(mut live) = self.live.entry(spool.segment_of(place)) {
            *live.get_mut() -= 1;
            if *live.get() == 0 {
                live.remove();
            }
        }
        spool.free(place);
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let mut spool = self.shared.lock();
        for (start, count) in &self.live {
            spool.release(*start, *count);
        }
    }
}

impl FileSpool {
    fn segment_of(&self, place: u64) -> u64 {
        self.segments
            .range(..=place)
            .next_back()
            .map_or(0, |(start, _)| *start)
    }

    /// Gives up this many records of the segment that begins at `start`.
    fn release(&mut self, start: u64, count: usize) {
        let Some(segment) = self.segments.get_mut(&start) else {
            return;
        };
        segment.live -= count;
        if segment.live == 0 {
            if self.segments.range(start + 1..).next().is_none() {
                self.written += self.tail.len() as u64;
                self.tail.clear();
                // An earlier segment must not be taken for the current one.
                self.segments.insert(self.written, Segment::default());
            }
            self.segments.remove(&start);
        }
    }

    fn read(&self, place: u64, length: usize) -> io::Result<Bytes> {
        if let Some(start) = place.checked_sub(self.written) {
            return Ok(Bytes::copy_from_slice(
                &self.tail[start as usize..][..length],
            ));
        }
        let (start, segment) = self
            .segments
            .range(..=place)
            .next_back()
            .ok_or(io::ErrorKind::NotFound)?;
        let mut bytes = vec![0; length];
        segment
            .file
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?
            .read_exact_at(&mut bytes, place - start)?;
        Ok(bytes.into())
    }
}

impl Spool for FileSpool {
    fn put(&mut self, timestamp: Millis, record: &Record) -> io::Result<u64> {
        let place = self.written + self.tail.len() as u64;
        let last = self.segments.last_key_value().map(|(start, _)| *start);
        let start = last
            .filter(|start| !self.tail.is_empty() || place - start < SEGMENT)
            .unwrap_or(place);
        let segment = self.segments.entry(start).or_default();
        segment.live += 1;
        encode(timestamp, record, &mut self.tail);
        if self.tail.len() >= TAIL {
            let file = match &mut segment.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all_at(&self.tail, self.written - start)?;
            self.written += self.tail.len() as u64;
            self.tail.clear();
            self.tail.shrink_to(2 * TAIL);
        }
        Ok(place)
    }

    fn get(&self, place: u64) -> io::Result<(Millis, Record)> {
        let length = self.read(place, 4)?.get_u32_le();
        decode(self.read(place + 4, length as usize)?)
            .ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn free(&mut self, place: u64) {
        self.release(self.segment_of(place), 1);
    }
}

fn encode(timestamp: Millis, record: &Record, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_u32_le(0);
    out.put_i64_le(timestamp);
    let headers = record
        .headers
        .iter()
        .flat_map(|header| [Some(&header.name), header.value.as_ref()]);
    for field in [record.key.as_ref(), record.value.as_ref()]
        .into_iter()
        .chain(headers)
    {
        out.put_u32_le(field.map_or(NULL, |bytes| bytes.len() as u32));
        out.put_slice(field.map_or(&[], |bytes| bytes));
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

fn decode(mut bytes: Bytes) -> Option<(Millis, Record)> {
    let field = |bytes: &mut Bytes| match bytes.try_get_u32_le().ok()? {
        NULL => Some(None),
        length => (length as usize <= bytes.len()).then(|| Some(bytes.split_to(length as usize))),
    };
    let timestamp = bytes.try_get_i64_le().ok()?;
    let mut record = Record {
        key: field(&mut bytes)?,
        value: field(&mut bytes)?,
        headers: Vec::with_capacity(12),
    };
    while !bytes.is_empty() {
        record.headers.push(Header {
            name: field(&mut bytes)??,
            value: field(&mut bytes)?,
        });
    }
    Some((timestamp, record))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_whole_in_any_order_and_files_are_given_up() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut spool, mut kept) = (FileSpool::default(), Vec::new());
        for round in 0..6000 {
            let mut field = |most| {
                random
                    .bool()
                    .then(|| Bytes::from(vec![random.u8(..); random.usize(..most)]))
            };
            let headers = vec![
                Header {
                    name: field(9).unwrap_or_default(),
                    value: field(2)
                };
                round % 3
            ];
            let record = Record {
                key: field(3),
                value: field(if round % 8 == 0 { 2 << 20 } else { 300 }),
                headers,
            };
            kept.push((
                spool.put(round as i64, &record).unwrap(),
                (round as i64, record),
            ));
            let keep = if round % 2500 == 2499 || round == 5999 {
                0
            } else {
                50
            };
            while kept.len() > keep {
                let (place, expected) = kept.swap_remove(random.usize(..kept.len()));
                assert_eq!(spool.get(place).unwrap(), expected);
                spool.free(place);
            }
        }
        assert!(spool.written > 2 * SEGMENT);
        assert!(
            spool
                .segments
                .values()
                .all(|segment| segment.file.is_none())
        );
    }
}
