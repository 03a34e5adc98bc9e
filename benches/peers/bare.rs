//! A transactional copy loop on rdkafka and nothing else. It marks the limit.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, Producer};
use siding_rig::client::{Kafka, flush};

pub fn run(brokers: &str, group: &str, source: &str, target: &str) {
    let (kafka, time) = (Kafka::at(brokers), Duration::from_secs(30));
    let reading = [
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("fetch.queue.backoff.ms", "5"),
        ("socket.nagle.disable", "true"),
    ];
    let consumer: BaseConsumer = kafka.config(&reading).create().unwrap();
    let producer = kafka.writer(&[
        ("transactional.id", group),
        ("retry.backoff.ms", "5"),
        ("linger.ms", "100"),
        ("delivery.report.only.error", "true"),
    ]);
    producer.init_transactions(time).unwrap();
    consumer.subscribe(&[source]).unwrap();
    loop {
        let Some(Ok(first)) = consumer.poll(time) else {
            continue;
        };
        producer.begin_transaction().unwrap();
        let ready = std::iter::from_fn(|| consumer.poll(Duration::ZERO)?.ok());
        for event in std::iter::once(first).chain(ready).take(90_000) {
            let copy = BaseRecord::to(target)
                .key(event.key().unwrap())
                .payload(event.payload().unwrap());
            producer.send(copy).map_err(|(error, _)| error).unwrap();
        }
        flush(&producer);
        producer
            .send_offsets_to_transaction(
                &consumer.position().unwrap(),
                &consumer.group_metadata().unwrap(),
                time,
            )
            .unwrap();
        producer.commit_transaction(time).unwrap();
    }
}
