//! Kafka 4.4.0 writes no control record to a partition that has no leader when a transaction ends:
//! its coordinator takes that partition for deleted. The transaction then hangs there, and stalls
//! every `read_committed` reader. If it was an aborted one it is aborted again here, as an operator
//! would. No client can mend a committed one, so the storm avoids making those.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use siding_rig::pipe::*;

/// Waits until every transaction that is open now has ended, and returns how many had to be aborted.
pub fn abort_all(kafka: &Kafka, topics: &[String], mut meanwhile: impl FnMut()) -> usize {
    let client: BaseConsumer = kafka.config(&[]).create().unwrap();
    let partitions =
        topics.iter().flat_map(|topic| (0..kafka.leaders(topic).len() as i32).map(move |index| (topic, index)));
    let ends: Vec<_> = partitions.map(|(topic, index)| (topic, index, kafka.end(topic, index))).collect();
    let (mut deadline, mut aborted) = (now() + 45_000, 0);
    for (topic, index, end) in ends {
        siding_rig::wait_long("open transactions to end", 300, || {
            meanwhile();
            let (_, stable) = client.fetch_watermarks(topic, index, Duration::from_secs(5)).ok()?;
            if stable < end && now() > deadline {
                let place =
                    ["--topic", topic, "--partition", &index.to_string(), "--start-offset", &stable.to_string()];
                Process::start(kafka.tool("TransactionsCommand").arg("abort").args(place)).wait().expect(0, &[]);
                (deadline, aborted) = (now() + 2000, aborted + 1);
            }
            (stable >= end).then_some(())
        });
    }
    aborted
}
