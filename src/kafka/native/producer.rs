//! A producer that writes any bytes as header names, sends offsets under a fence given by value,
//! and knows when it has sent a request twice.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_vtype_t::*;
use rdkafka::client::Client;
use rdkafka::error::{IsError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr::{self, RD_KAFKA_RESP_ERR_NO_ERROR};
use rdkafka::types::{RDKafkaApiKey, RDKafkaType};
use rdkafka::{ClientConfig, TopicPartitionList};
use siding_patterns::engine::Fence;
use siding_patterns::record::Record;

use super::{Owned, Polled, Queue, c_string, string};
use crate::kafka::context::Context;

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct ProducerError {
    pub code: RDKafkaErrorCode,
    pub text: String,
}

impl From<RDKafkaErrorCode> for ProducerError {
    fn from(code: RDKafkaErrorCode) -> Self {
        Self { code, text: code.to_string() }
    }
}

/// A topic that a [`Producer`] has opened.
#[derive(Clone, Copy, Debug)]
pub struct Topic(usize);

/// Fields are dropped in this order, the client after all that refers to it.
pub struct Producer {
    topics: Vec<Owned<c::rd_kafka_topic_t>>,
    queue: Queue,
    shared: Arc<Shared>,
}

/// What a call that was left behind keeps alive.
struct Shared {
    client: Client<Context>,
    decisive_requests: Arc<AtomicU32>,
}

impl Producer {
    pub fn new(config: &ClientConfig, context: Context) -> KafkaResult<Self> {
        let native = config.create_native_config()?;
        let decisive_requests = Arc::new(AtomicU32::new(0));
        // SAFETY: the configuration is alive, and the counter outlives the client.
        unsafe {
            c::rd_kafka_conf_set_events(native.ptr(), c::RD_KAFKA_EVENT_DR | c::RD_KAFKA_EVENT_ERROR);
            let counter = Arc::as_ptr(&decisive_requests).cast_mut().cast();
            c::rd_kafka_conf_interceptor_add_on_new(native.ptr(), c"siding".as_ptr(), Some(on_new), counter);
        }
        let client = Client::new(config, native, RDKafkaType::RD_KAFKA_PRODUCER, context)?;
        Ok(Self {
            topics: Vec::new(),
            queue: Queue::of(&client),
            shared: Arc::new(Shared { client, decisive_requests }),
        })
    }

    pub fn client(&self) -> &Client<Context> {
        &self.shared.client
    }

    /// Opens a topic. Without `compress`, it is compressed as the user's properties say.
    pub fn open(&mut self, name: &str, compress: bool) -> Result<Topic, ProducerError> {
        // SAFETY: the client is alive, and the new topic takes the configuration over.
        let topic = unsafe {
            let config = c::rd_kafka_default_topic_conf_dup(self.shared.client.native_ptr());
            c::rd_kafka_topic_conf_set_partitioner_cb(config, Some(partition));
            if compress {
                c::rd_kafka_topic_conf_set(config, c"compression.codec".as_ptr(), c"zstd".as_ptr(), ptr::null_mut(), 0);
                c::rd_kafka_topic_conf_set(config, c"compression.level".as_ptr(), c"1".as_ptr(), ptr::null_mut(), 0);
            }
            c::rd_kafka_topic_new(self.shared.client.native_ptr(), c_string(name).as_ptr(), config)
        };
        if topic.is_null() {
            return Err(RDKafkaErrorCode::InvalidTopic.into());
        }
        self.topics.push(Owned(topic, c::rd_kafka_topic_destroy));
        Ok(Topic(self.topics.len() - 1))
    }

    /// Queues a record for this very partition.
    pub fn send_to(&self, topic: Topic, partition: i32, record: &Record) -> Result<(), ProducerError> {
        self.send(topic, partition, 0, record)
    }

    /// Queues a record for the partition that the Java client would choose for its key. Without a
    /// key it goes to `fallback`, modulo the partition count.
    pub fn send_by_key(&self, topic: Topic, fallback: i32, record: &Record) -> Result<(), ProducerError> {
        self.send(topic, -1, fallback.unsigned_abs() as usize, record)
    }

    fn send(&self, topic: Topic, partition: i32, fallback: usize, record: &Record) -> Result<(), ProducerError> {
        let raw = |bytes: Option<&bytes::Bytes>| bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let ((key, key_size), (value, value_size)) = (raw(record.key.as_ref()), raw(record.value.as_ref()));
        // SAFETY: each tag is followed by arguments of the types that `rd_kafka_producev` reads for
        // it. All bytes are copied, and the header list is taken over on success only.
        unsafe {
            let mut headers = Owned(ptr::null_mut(), c::rd_kafka_headers_destroy);
            if !record.headers.is_empty() {
                headers.0 = c::rd_kafka_headers_new(record.headers.len());
            }
            for header in &record.headers {
                let (name, (value, size)) = (&header.name, raw(header.value.as_ref()));
                c::rd_kafka_header_add(
                    headers.0,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.cast(),
                    size as isize,
                );
            }
            #[rustfmt::skip]
            let code = c::rd_kafka_producev(
                self.shared.client.native_ptr(),
                RD_KAFKA_VTYPE_RKT, self.topics[topic.0].0,
                RD_KAFKA_VTYPE_PARTITION, partition,
                RD_KAFKA_VTYPE_MSGFLAGS, c::RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY, key, key_size,
                RD_KAFKA_VTYPE_VALUE, value, value_size,
                RD_KAFKA_VTYPE_HEADERS, headers.0,
                RD_KAFKA_VTYPE_OPAQUE, ptr::without_provenance::<c_void>(fallback),
                RD_KAFKA_VTYPE_END,
            );
            if code.is_error() {
                return Err(RDKafkaErrorCode::from(code).into());
            }
            headers.0 = ptr::null_mut();
        }
        Ok(())
    }

    /// Waits for all queued records to be written, and says whether they were in time. One that
    /// failed counts as queued until it has been polled.
    pub fn flush(&self, timeout: Duration) -> bool {
        // SAFETY: the client is alive.
        !unsafe { c::rd_kafka_flush(self.shared.client.native_ptr(), timeout.as_millis() as c_int) }.is_error()
    }

    pub fn poll(&mut self) -> Option<Polled<'_>> {
        self.queue.poll(Duration::ZERO)
    }

    /// Drops the records not yet sent.
    pub fn purge(&self) {
        // SAFETY: the client is alive.
        unsafe { c::rd_kafka_purge(self.shared.client.native_ptr(), c::RD_KAFKA_PURGE_F_QUEUE) };
    }

    pub fn init(&self, timeout: Duration) -> Result<(), ProducerError> {
        self.call(c::rd_kafka_init_transactions, timeout)
    }

    pub fn begin(&self) -> Result<(), ProducerError> {
        self.shared.decisive_requests.store(0, Ordering::SeqCst);
        // SAFETY: the client is alive.
        unsafe { check(c::rd_kafka_begin_transaction(self.shared.client.native_ptr())) }
    }

    /// librdkafka ignores this call's timeout while it looks or waits for the group's coordinator,
    /// and may stop looking (its issues 5456 and 5511). So the call gets a thread that can be left
    /// behind. After a timeout the producer is of no more use.
    pub fn send_offsets(
        &self,
        offsets: TopicPartitionList,
        (group, instance): (&str, Option<&str>),
        fence: &Fence,
        timeout: Duration,
    ) -> Result<(), ProducerError> {
        let (group, member, instance) = (c_string(group), c_string(&fence.member), instance.map(c_string));
        let (shared, generation, (reply, result)) = (self.shared.clone(), fence.generation, mpsc::channel());
        let call = move || {
            let (client, instance) =
                (shared.client.native_ptr(), instance.as_deref().map_or(ptr::null(), CStr::as_ptr));
            // SAFETY: all arguments are alive, and are copied.
            let sent = unsafe {
                let metadata = c::rd_kafka_consumer_group_metadata_new_with_genid(
                    group.as_ptr(),
                    generation,
                    member.as_ptr(),
                    instance,
                );
                let metadata = Owned(metadata, c::rd_kafka_consumer_group_metadata_destroy);
                check(c::rd_kafka_send_offsets_to_transaction(
                    client,
                    offsets.ptr(),
                    metadata.0,
                    timeout.as_millis() as c_int,
                ))
            };
            reply.send(sent).ok();
        };
        let failure = |code, text: String| ProducerError { code, text };
        std::thread::Builder::new()
            .spawn(call)
            .map_err(|error| failure(RDKafkaErrorCode::Fail, format!("cannot start a thread: {error}")))?;
        let late = |_| failure(RDKafkaErrorCode::OperationTimedOut, "the group's coordinator did not answer".into());
        result.recv_timeout(timeout).map_err(late)?
    }

    pub fn commit(&self, timeout: Duration) -> Result<(), ProducerError> {
        self.call(c::rd_kafka_commit_transaction, timeout)
    }

    pub fn abort(&self, timeout: Duration) -> Result<(), ProducerError> {
        self.call(c::rd_kafka_abort_transaction, timeout)
    }

    /// Whether the last transaction sent more than one TxnOffsetCommit and one EndTxn.
    pub fn has_repeated_itself(&self) -> bool {
        self.shared.decisive_requests.load(Ordering::SeqCst) > 2
    }

    fn call(
        &self,
        function: unsafe extern "C" fn(*mut c::rd_kafka_t, c_int) -> *mut c::rd_kafka_error_t,
        timeout: Duration,
    ) -> Result<(), ProducerError> {
        // SAFETY: each such function wants only a live client.
        unsafe { check(function(self.shared.client.native_ptr(), timeout.as_millis() as c_int)) }
    }
}

/// # Safety
/// `error` is null, or an error that the caller owns.
unsafe fn check(error: *mut c::rd_kafka_error_t) -> Result<(), ProducerError> {
    let error = Owned(error, c::rd_kafka_error_destroy);
    if error.0.is_null() {
        return Ok(());
    }
    // SAFETY: promised by the caller.
    Err(unsafe {
        ProducerError { code: c::rd_kafka_error_code(error.0).into(), text: string(c::rd_kafka_error_string(error.0)) }
    })
}

unsafe extern "C" fn partition(
    topic: *const c::rd_kafka_topic_t,
    key: *const c_void,
    key_size: usize,
    count: i32,
    _: *mut c_void,
    fallback: *mut c_void,
) -> i32 {
    if key.is_null() {
        return (fallback.addr() % count.max(1) as usize) as i32;
    }
    // SAFETY: librdkafka's own arguments are passed on.
    unsafe { c::rd_kafka_msg_partitioner_murmur2(topic, key, key_size, count, ptr::null_mut(), ptr::null_mut()) }
}

unsafe extern "C" fn on_new(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    counter: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    // SAFETY: interceptors may be added from this callback.
    unsafe { c::rd_kafka_interceptor_add_on_request_sent(client, c"siding".as_ptr(), Some(on_request_sent), counter) }
}

unsafe extern "C" fn on_request_sent(
    _: *mut c::rd_kafka_t,
    _: c_int,
    _: *const c_char,
    _: i32,
    api: i16,
    _: i16,
    _: i32,
    _: usize,
    counter: *mut c_void,
) -> RDKafkaRespErr {
    if api == RDKafkaApiKey::EndTxn as i16 || api == RDKafkaApiKey::TxnOffsetCommit as i16 {
        // SAFETY: this is the counter of `Producer::new`, which outlives the client.
        unsafe { &*counter.cast::<AtomicU32>() }.fetch_add(1, Ordering::SeqCst);
    }
    RD_KAFKA_RESP_ERR_NO_ERROR
}
