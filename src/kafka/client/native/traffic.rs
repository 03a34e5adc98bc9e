//! A client that counts the requests and responses which librdkafka says nothing about.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use rdkafka::client::Client;
use rdkafka::error::{IsError, KafkaResult};
use rdkafka::types::RDKafkaRespErr::{self, RD_KAFKA_RESP_ERR_NO_ERROR};
use rdkafka::types::{RDKafkaApiKey, RDKafkaType};
use rdkafka::{ClientConfig, bindings as c};

use crate::kafka::client::context::Context;

#[derive(Default)]
pub struct Traffic {
    pub end_txn_requests: AtomicU64,
    pub txn_offset_requests: AtomicU64,
    pub metadata_responses: AtomicU64,
    /// The size of the largest fetch response since this was last set to 0.
    pub largest_fetch: AtomicUsize,
    /// The broker that answered last, or -1.
    pub last_broker: AtomicI32,
}

/// Fields are dropped in this order, the client before the counters that it writes to.
pub struct CountingClient {
    pub client: Client<Context>,
    pub traffic: Arc<Traffic>,
}

impl CountingClient {
    pub fn new(config: &ClientConfig, kind: RDKafkaType, context: Context) -> KafkaResult<Self> {
        let native = config.create_native_config()?;
        let traffic = Arc::new(Traffic {
            last_broker: (-1).into(),
            ..Traffic::default()
        });
        // SAFETY: the configuration is alive, and the counters outlive the client.
        unsafe {
            c::rd_kafka_conf_set_events(
                native.ptr(),
                c::RD_KAFKA_EVENT_DR | c::RD_KAFKA_EVENT_ERROR,
            );
            let counters = Arc::as_ptr(&traffic).cast_mut().cast();
            c::rd_kafka_conf_interceptor_add_on_new(
                native.ptr(),
                c"siding".as_ptr(),
                Some(on_new),
                counters,
            );
        }
        Ok(Self {
            client: Client::new(config, native, kind, context)?,
            traffic,
        })
    }
}

unsafe extern "C" fn on_new(
    client: *mut c::rd_kafka_t,
    _: *const c::rd_kafka_conf_t,
    traffic: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    // SAFETY: interceptors may be added from this callback.
    unsafe {
        c::rd_kafka_interceptor_add_on_request_sent(
            client,
            c"siding".as_ptr(),
            Some(on_request),
            traffic,
        );
        c::rd_kafka_interceptor_add_on_response_received(
            client,
            c"siding".as_ptr(),
            Some(on_response),
            traffic,
        )
    }
}

unsafe extern "C" fn on_request(
    _: *mut c::rd_kafka_t,
    _: c_int,
    _: *const c_char,
    _: i32,
    api: i16,
    _: i16,
    _: i32,
    _: usize,
    traffic: *mut c_void,
) -> RDKafkaRespErr {
    // SAFETY: these are the counters of `CountingClient::new`, which outlive the client.
    let traffic = unsafe { &*traffic.cast::<Traffic>() };
    if api == RDKafkaApiKey::EndTxn as i16 {
        traffic.end_txn_requests.fetch_add(1, SeqCst);
    } else if api == RDKafkaApiKey::TxnOffsetCommit as i16 {
        traffic.txn_offset_requests.fetch_add(1, SeqCst);
    }
    RD_KAFKA_RESP_ERR_NO_ERROR
}

unsafe extern "C" fn on_response(
    _: *mut c::rd_kafka_t,
    _: c_int,
    _: *const c_char,
    broker: i32,
    api: i16,
    _: i16,
    _: i32,
    size: usize,
    _: i64,
    error: RDKafkaRespErr,
    traffic: *mut c_void,
) -> RDKafkaRespErr {
    if error.is_error() {
        return RD_KAFKA_RESP_ERR_NO_ERROR;
    }
    // SAFETY: these are the counters of `CountingClient::new`, which outlive the client.
    let traffic = unsafe { &*traffic.cast::<Traffic>() };
    if broker >= 0 {
        traffic.last_broker.store(broker, SeqCst);
    }
    if api == RDKafkaApiKey::Fetch as i16 {
        traffic.largest_fetch.fetch_max(size, SeqCst);
    } else if api == RDKafkaApiKey::Metadata as i16 {
        traffic.metadata_responses.fetch_add(1, SeqCst);
    }
    RD_KAFKA_RESP_ERR_NO_ERROR
}
