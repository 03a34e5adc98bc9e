//! How many bytes a reader asks for in one fetch.
//!
//! librdkafka decompresses a whole fetch at once, and a megabyte of zstd can hold a gigabyte of JSON.
//! So the size starts at about one batch, and follows what the fetches turn out to hold. A broker
//! always sends the first batch whole, however small the size.

const LEAST: usize = 1 << 10;

#[derive(Debug)]
pub struct FetchSize {
    bytes: usize,
    most: usize,
    /// How many bytes of records librdkafka fetches ahead before it pauses.
    prefetch: usize,
}

impl FetchSize {
    pub fn new(most: usize, prefetch: usize) -> Self {
        Self {
            bytes: LEAST,
            most: most.max(LEAST),
            prefetch,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `response` is the largest fetch since the last review, and `queued` the most bytes of records
    /// that waited to be polled meanwhile. Returns whether the size has changed.
    pub fn review(&mut self, response: usize, queued: usize) -> bool {
        let wanted = if queued > 3 * self.prefetch {
            self.bytes / (queued / self.prefetch)
        } else if response >= self.bytes / 2 && queued < self.prefetch * 3 / 2 {
            self.bytes * 2
        } else if response < self.bytes / 8 {
            // The next backlog may be of another kind, so room that is not used is given up.
            self.bytes / 2
        } else {
            self.bytes
        };
        let before = std::mem::replace(&mut self.bytes, wanted.clamp(LEAST, self.most));
        before != self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Reads a backlog that grows `ratio` times in memory, and gives the largest fetch there.
    fn read(size: &mut FetchSize, ratio: usize) -> usize {
        let mut fetch = || {
            let response = size.bytes();
            size.review(response, response * ratio);
            response * ratio
        };
        (0..40).map(|_| fetch()).max().unwrap()
    }

    #[test]
    fn a_fetch_fills_about_the_prefetch_whatever_the_compression() {
        for ratio in [1, 3, 10, 1000, 20_000] {
            let largest = read(&mut FetchSize::new(4 * MIB, 8 * MIB), ratio);
            assert!(
                (4 * MIB..=24 * MIB).contains(&largest),
                "{largest} bytes at a ratio of {ratio}"
            );
        }
    }

    #[test]
    fn a_quiet_spell_brings_the_size_back_down() {
        let mut size = FetchSize::new(4 * MIB, 8 * MIB);
        read(&mut size, 1);
        while size.review(100, 0) {}
        assert!(read(&mut size, 1000) <= 24 * MIB);
    }
}
