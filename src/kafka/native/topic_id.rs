//! Kafka's id of a topic, which changes when the topic is made anew.

use std::ptr;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{IsError, RDKafkaErrorCode};

use super::{Owned, c_string, string};

/// Blocks for at most `timeout`.
pub fn topic_id<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<String, RDKafkaErrorCode> {
    let name = c_string(topic);
    // SAFETY: the client is alive. The request copies the names, and all that is read from the
    // result belongs to `event`, which outlives those reads.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client.native_ptr()), c::rd_kafka_queue_destroy);
        let names = c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let names = Owned(names, c::rd_kafka_TopicCollection_destroy);
        c::rd_kafka_DescribeTopics(client.native_ptr(), names.0, ptr::null(), queue.0);
        let event = Owned(c::rd_kafka_queue_poll(queue.0, timeout.as_millis() as i32), c::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(RDKafkaErrorCode::OperationTimedOut);
        }
        let code = c::rd_kafka_event_error(event.0);
        if code.is_error() {
            return Err(code.into());
        }
        let mut count = 0;
        let topics =
            c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event.0), &mut count);
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        let code = c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(*topics));
        if code.is_error() {
            return Err(code.into());
        }
        Ok(string(c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(*topics))))
    }
}
