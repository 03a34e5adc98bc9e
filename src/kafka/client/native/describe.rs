//! What only DescribeTopics and DescribeGroups say.

use std::ffi::c_int;
use std::time::Duration;

use rdkafka::bindings::rd_kafka_admin_op_t::{
    RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
};
use rdkafka::client::Client;
use rdkafka::error::{IsError, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, bindings as c};

use super::{Owned, c_string, list, string};

#[derive(Default)]
pub struct TopicDescription {
    /// It changes when the topic is made anew.
    pub id: String,
    /// The replication factor of the first partition.
    pub replicas: usize,
    /// The operations that this user may do, unless the broker does not say.
    pub allowed: Option<Vec<String>>,
}

pub struct GroupMember {
    pub client_id: String,
    pub host: String,
}

/// A DescribeTopics request that is on its way.
pub struct DescribingTopics<'a>(Request<'a>);

impl<'a> DescribingTopics<'a> {
    /// Without a `broker`, librdkafka asks the one that it last heard named as the controller.
    pub fn send<C: ClientContext>(
        client: &'a Client<C>,
        topics: &[&str],
        broker: Option<i32>,
        timeout: Duration,
    ) -> Self {
        let request = Request::new(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout);
        let names: Vec<_> = topics.iter().map(|topic| c_string(topic)).collect();
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the client and the names are alive, and the request copies the names.
        unsafe {
            let names =
                c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let names = Owned(names, c::rd_kafka_TopicCollection_destroy);
            c::rd_kafka_AdminOptions_set_include_authorized_operations(request.options.0, 1);
            if let Some(broker) = broker {
                c::rd_kafka_AdminOptions_set_broker(
                    request.options.0,
                    broker,
                    std::ptr::null_mut(),
                    0,
                );
            }
            c::rd_kafka_DescribeTopics(
                client.native_ptr(),
                names.0,
                request.options.0,
                request.queue.0,
            );
        }
        Self(request)
    }

    /// Blocks until the answer, which has the topics in the order that they were asked for.
    pub fn wait(self) -> Result<Vec<Result<TopicDescription, Code>>, Code> {
        let event = self.0.wait()?;
        // SAFETY: all that is read belongs to `event`, which outlives those reads.
        unsafe {
            let result = c::rd_kafka_event_DescribeTopics_result(event.0);
            let topics =
                list(|count| c::rd_kafka_DescribeTopics_result_topics(result, count).cast_const());
            let describe = |topic: &*const c::rd_kafka_TopicDescription_t| {
                let code = c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(*topic));
                if code.is_error() {
                    return Err(code.into());
                }
                let partitions = list(|count| {
                    c::rd_kafka_TopicDescription_partitions(*topic, count).cast_const()
                });
                let replicas = |partition: &_| {
                    list(|count| {
                        c::rd_kafka_TopicPartitionInfo_replicas(*partition, count).cast_const()
                    })
                    .len()
                };
                let operations =
                    list(|count| c::rd_kafka_TopicDescription_authorized_operations(*topic, count));
                let names = operations
                    .iter()
                    .map(|operation| string(c::rd_kafka_AclOperation_name(*operation)));
                Ok(TopicDescription {
                    id: string(c::rd_kafka_Uuid_base64str(
                        c::rd_kafka_TopicDescription_topic_id(*topic),
                    )),
                    replicas: partitions.first().map_or(0, replicas),
                    allowed: (!operations.is_empty()).then(|| names.collect()),
                })
            };
            Ok(topics.iter().map(describe).collect())
        }
    }
}

/// The members of a group, if `broker` is its coordinator. Blocks for at most `timeout`.
///
/// librdkafka could find the coordinator itself, but then it aborts the process if that broker
/// comes back just after the request has timed out.
pub fn describe_group<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    broker: i32,
    timeout: Duration,
) -> Result<Vec<GroupMember>, Code> {
    let request = Request::new(client, RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, timeout);
    let name = c_string(group);
    // SAFETY: the client is alive, and the request copies the name. All that is read from the result
    // belongs to `event`, which outlives those reads.
    unsafe {
        c::rd_kafka_AdminOptions_set_broker(request.options.0, broker, std::ptr::null_mut(), 0);
        c::rd_kafka_DescribeConsumerGroups(
            client.native_ptr(),
            &mut name.as_ptr(),
            1,
            request.options.0,
            request.queue.0,
        );
        let event = request.wait()?;
        let result = c::rd_kafka_event_DescribeConsumerGroups_result(event.0);
        let groups = list(|count| {
            c::rd_kafka_DescribeConsumerGroups_result_groups(result, count).cast_const()
        });
        let group = *groups.first().ok_or(Code::Fail)?;
        let code = c::rd_kafka_error_code(c::rd_kafka_ConsumerGroupDescription_error(group));
        if code.is_error() {
            return Err(code.into());
        }
        let member = |index| {
            let member = c::rd_kafka_ConsumerGroupDescription_member(group, index);
            GroupMember {
                client_id: string(c::rd_kafka_MemberDescription_client_id(member)),
                host: string(c::rd_kafka_MemberDescription_host(member)),
            }
        };
        Ok(
            (0..c::rd_kafka_ConsumerGroupDescription_member_count(group))
                .map(member)
                .collect(),
        )
    }
}

/// The options of an admin request, and the queue for its answer. Both refer to the client.
pub(super) struct Request<'a> {
    pub options: Owned<c::rd_kafka_AdminOptions_t>,
    pub queue: Owned<c::rd_kafka_queue_t>,
    timeout: c_int,
    client: std::marker::PhantomData<&'a ()>,
}

impl<'a> Request<'a> {
    pub fn new<C: ClientContext>(
        client: &'a Client<C>,
        kind: c::rd_kafka_admin_op_t,
        timeout: Duration,
    ) -> Self {
        let timeout = timeout.as_millis() as c_int;
        // SAFETY: the client is alive.
        unsafe {
            let options = Owned(
                c::rd_kafka_AdminOptions_new(client.native_ptr(), kind),
                c::rd_kafka_AdminOptions_destroy,
            );
            c::rd_kafka_AdminOptions_set_request_timeout(
                options.0,
                timeout,
                std::ptr::null_mut(),
                0,
            );
            let queue = Owned(
                c::rd_kafka_queue_new(client.native_ptr()),
                c::rd_kafka_queue_destroy,
            );
            Self {
                options,
                queue,
                timeout,
                client: std::marker::PhantomData,
            }
        }
    }

    pub fn wait(&self) -> Result<Owned<c::rd_kafka_event_t>, Code> {
        // SAFETY: the queue is alive.
        let event = Owned(
            unsafe { c::rd_kafka_queue_poll(self.queue.0, self.timeout) },
            c::rd_kafka_event_destroy,
        );
        if event.0.is_null() {
            return Err(Code::OperationTimedOut);
        }
        // SAFETY: the event is alive.
        let code = unsafe { c::rd_kafka_event_error(event.0) };
        if code.is_error() {
            Err(code.into())
        } else {
            Ok(event)
        }
    }
}
