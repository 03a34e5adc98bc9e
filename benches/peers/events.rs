//! Numbered events, and the check of what was written.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use siding_rig::pipe::*;

/// Event `n` has the key `n % keys`. Its value is a letter that tells the handler what to do, its
/// number, and random digits.
#[derive(Clone, Copy)]
pub struct Shape {
    pub keys: usize,
    pub size: usize,
}

impl Shape {
    pub fn event(self, letter: char, n: usize) -> Rec {
        let mut value = format!("{letter}{n:011}").into_bytes();
        let (start, mut random) = (value.len(), fastrand::Rng::with_seed(n as u64));
        value.resize(self.size, 0);
        random.fill(&mut value[start..]);
        value[start..]
            .iter_mut()
            .for_each(|byte| *byte = b'0' + *byte % 10);
        Rec {
            value: Some(value),
            ..rec(format!("key-{}", n % self.keys), "")
        }
    }

    pub fn send(
        self,
        kafka: &Kafka,
        topic: &str,
        numbers: Range<usize>,
        letter: impl Fn(usize) -> char,
    ) {
        kafka.send(topic, numbers.map(|n| self.event(letter(n), n)));
    }

    /// A new topic with this many events that succeed.
    pub fn topic(self, kafka: &Kafka, partitions: i32, count: usize) -> String {
        let topic = Pipe::unmade(kafka, ORDERED).source;
        kafka.create(&topic, partitions, &[]);
        self.send(kafka, &topic, 0..count, |_| 'S');
        topic
    }
}

/// A `read_committed` reader of Target that keeps score.
pub struct Tally {
    consumer: BaseConsumer,
    shape: Shape,
    seen: Vec<bool>,
    last_of_key: Vec<usize>,
    pub distinct: usize,
    pub doubled: usize,
    pub out_of_order: usize,
}

impl Tally {
    pub fn of(pipe: &Pipe<'_>, shape: Shape) -> Self {
        let consumer = pipe
            .kafka
            .reader(&pipe.target, pipe.kafka.leaders(&pipe.target).len());
        Self {
            consumer,
            shape,
            seen: Vec::new(),
            last_of_key: vec![0; shape.keys],
            distinct: 0,
            doubled: 0,
            out_of_order: 0,
        }
    }

    /// The number of the next output, if one comes soon.
    pub fn next(&mut self, wait: Duration) -> Option<usize> {
        // Each small transaction brings notices of a partition's end, with more outputs behind them.
        let output = std::iter::from_fn(|| self.consumer.poll(wait)).find_map(Result::ok)?;
        let value = output.payload().unwrap();
        // Each decoder has its own JSON for decimals and timestamps.
        assert!(value.len() == self.shape.size || value.starts_with(b"{"));
        let is_numbered =
            |part: &[u8]| part[0].is_ascii_uppercase() && part[1..].iter().all(u8::is_ascii_digit);
        let letter = value.windows(12).position(is_numbered).unwrap();
        let n: usize = str::from_utf8(&value[letter + 1..letter + 12])
            .unwrap()
            .parse()
            .unwrap();
        self.seen.resize(self.seen.len().max(n + 1), false);
        let last = &mut self.last_of_key[n % self.shape.keys];
        if std::mem::replace(&mut self.seen[n], true) {
            self.doubled += 1;
        } else {
            (self.distinct, self.out_of_order) = (
                self.distinct + 1,
                self.out_of_order + usize::from(n < *last),
            );
        }
        *last = n.max(*last);
        Some(n)
    }

    /// Reads until there are this many distinct outputs, or the time is up. Returns the seconds.
    pub fn until(&mut self, count: usize, seconds: u64) -> f64 {
        let began = Instant::now();
        while self.distinct < count && began.elapsed().as_secs() < seconds {
            // Sleeping between rounds takes less from the contender than waking for each record.
            if self.next(Duration::ZERO).is_none() {
                sleep_ms(5);
            }
        }
        began.elapsed().as_secs_f64()
    }

    /// Reads all, and checks that each event is there once and in its key's order.
    pub fn verify(&mut self, count: usize) {
        self.until(count, 300);
        while self.next(Duration::from_millis(50)).is_some() {}
        assert_eq!(
            (self.distinct, self.doubled, self.out_of_order),
            (count, 0, 0),
            "distinct, doubled, out of order"
        );
    }
}

/// Times how long Target takes to grow from `from` stable offsets to `to`, without reading it.
pub fn time_growth(pipe: &Pipe<'_>, from: usize, to: usize) -> (f64, usize) {
    let client: BaseConsumer = pipe.kafka.config(&[]).create().unwrap();
    let partitions = pipe.kafka.leaders(&pipe.target).len() as i32;
    let reach = |goal: usize| {
        let deadline = Instant::now() + Duration::from_secs(300);
        loop {
            let mut ends = rdkafka::TopicPartitionList::new();
            ends.add_partition_range(&pipe.target, 0, partitions - 1);
            ends.set_all_offsets(rdkafka::Offset::End).unwrap();
            // A new topic has no leader at first.
            let ends = client
                .offsets_for_times(ends, Duration::from_secs(10))
                .unwrap_or_default();
            let total = ends
                .elements()
                .iter()
                .map(|end| end.offset().to_raw().unwrap().max(0) as usize)
                .sum::<usize>();
            if total >= goal {
                return (Instant::now(), total.min(to));
            }
            assert!(Instant::now() < deadline, "Target has stopped growing");
            sleep_ms(20);
        }
    };
    let ((began, first), (ended, last)) = (reach(from), reach(to));
    ((ended - began).as_secs_f64(), last - first)
}
