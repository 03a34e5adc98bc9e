//! A consumer by manual assignment, whose fetches can change in size while it runs.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use rdkafka::client::Client;
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, TopicPartitionList, bindings as c};
use tokio::sync::Notify;

use super::traffic::{CountingClient, Traffic};
use super::{ClientError, Queue, c_string, check};
use crate::kafka::client::context::Context;

/// Fields are dropped in this order: the queue before its client, and `wake` after both.
pub struct Consumer {
    pub queue: Queue,
    counting: Arc<CountingClient>,
    wake: Option<Arc<Notify>>,
}

impl Consumer {
    /// `wake` is notified when the queue is no longer empty.
    pub fn new(
        config: &ClientConfig,
        context: Context,
        wake: Option<Arc<Notify>>,
    ) -> KafkaResult<Self> {
        let counting = Arc::new(CountingClient::new(
            config,
            RDKafkaType::RD_KAFKA_CONSUMER,
            context.clone(),
        )?);
        // SAFETY: the client is alive.
        unsafe { c::rd_kafka_poll_set_consumer(counting.client.native_ptr()) };
        let this = Self {
            queue: Queue::new(&counting, |counting| &counting.client, &context),
            counting,
            wake,
        };
        if let Some(wake) = &this.wake {
            // SAFETY: the queue is alive, and `wake` outlives the client.
            unsafe {
                c::rd_kafka_queue_cb_event_enable(
                    this.queue.native(),
                    Some(notify),
                    Arc::as_ptr(wake).cast_mut().cast(),
                )
            };
        }
        Ok(this)
    }

    pub fn client(&self) -> &Client<Context> {
        &self.counting.client
    }

    pub fn traffic(&self) -> &Traffic {
        &self.counting.traffic
    }

    pub fn assign(&self, partitions: &TopicPartitionList) -> Result<(), ClientError> {
        // SAFETY: the client and the list are alive, and the error is ours.
        unsafe {
            check(c::rd_kafka_incremental_assign(
                self.client().native_ptr(),
                partitions.ptr(),
            ))
        }
    }

    pub fn unassign(&self, partitions: &TopicPartitionList) -> Result<(), ClientError> {
        // SAFETY: the client and the list are alive, and the error is ours.
        unsafe {
            check(c::rd_kafka_incremental_unassign(
                self.client().native_ptr(),
                partitions.ptr(),
            ))
        }
    }

    /// Sets `fetch.max.bytes` for the fetches from now on.
    pub fn set_fetch_size(&self, bytes: usize) {
        let value = c_string(&bytes.to_string());
        // SAFETY: librdkafka has no call for this, so it rests on the version that `Cargo.toml` pins.
        // There the client's configuration is a plain struct, this property is an aligned `int` that
        // nothing else writes, and each fetch reads it once. Either value makes a valid request.
        unsafe {
            let config = c::rd_kafka_conf(self.client().native_ptr()).cast_mut();
            c::rd_kafka_conf_set(
                config,
                c"fetch.max.bytes".as_ptr(),
                value.as_ptr(),
                ptr::null_mut(),
                0,
            );
        }
    }
}

unsafe extern "C" fn notify(_: *mut c::rd_kafka_t, wake: *mut c_void) {
    // SAFETY: this is the `wake` of `Consumer::new`, which outlives the client.
    unsafe { &*wake.cast::<Notify>() }.notify_one();
}
