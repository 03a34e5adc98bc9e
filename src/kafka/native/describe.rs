//! What only DescribeTopics says of a topic.

use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{IsError, RDKafkaErrorCode};

use super::{Owned, c_string, string};

#[derive(Default)]
pub struct Description {
    /// It changes when the topic is made anew.
    pub id: String,
    /// The operations that this user may do, unless the broker does not say.
    pub allowed: Option<Vec<String>>,
}

/// Blocks for at most `timeout`.
pub fn describe<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<Description, RDKafkaErrorCode> {
    let name = c_string(topic);
    // SAFETY: the client is alive. The request copies the names, and all that is read from the
    // result belongs to `event`, which outlives those reads.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client.native_ptr()), c::rd_kafka_queue_destroy);
        let names = c::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let names = Owned(names, c::rd_kafka_TopicCollection_destroy);
        let options =
            c::rd_kafka_AdminOptions_new(client.native_ptr(), c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned(options, c::rd_kafka_AdminOptions_destroy);
        c::rd_kafka_AdminOptions_set_include_authorized_operations(options.0, 1);
        c::rd_kafka_DescribeTopics(client.native_ptr(), names.0, options.0, queue.0);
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
        let operations = c::rd_kafka_TopicDescription_authorized_operations(*topics, &mut count);
        let name = |index| string(c::rd_kafka_AclOperation_name(*operations.add(index)));
        Ok(Description {
            id: string(c::rd_kafka_Uuid_base64str(c::rd_kafka_TopicDescription_topic_id(*topics))),
            allowed: (!operations.is_null() && count > 0).then(|| (0..count).map(name).collect()),
        })
    }
}
