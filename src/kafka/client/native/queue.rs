//! Polls a client's queue. Unlike `BaseConsumer::poll` it says which partition an error is about
//! and where a partition ends, and it returns nothing only when the queue is empty.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, bindings as c};
use siding_patterns::engine::Partition;

use super::{Message, Owned, c_string, string};
use crate::kafka::client::context::Context;

/// What a poll found.
pub enum Polled<'a> {
    /// A record that was read.
    Record(Message<'a>),
    /// A record that could not be written.
    Undelivered(Message<'a>, RDKafkaErrorCode),
    /// The reader has had every record of the partition below this offset, and there are no more.
    End(Partition, i64),
    /// An error, with its partition if it has one.
    Error(RDKafkaErrorCode, Option<Partition>, String),
}

/// The queue of a client. Fields are dropped in this order, the client last.
pub struct Queue {
    /// The event that the last [`Polled`] borrows from.
    event: Owned<c::rd_kafka_event_t>,
    queue: Owned<c::rd_kafka_queue_t>,
    context: Context,
    client: *mut c::rd_kafka_t,
    /// When the token that the client was last given expires.
    token_expires: i64,
    /// Keeps the client alive.
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: librdkafka's clients may be used from any thread.
unsafe impl Send for Queue {}

impl Queue {
    /// The queue of the client in `owner`: a consumer's own, or else the main one.
    pub fn new<T, C>(owner: &Arc<T>, client: fn(&T) -> &Client<C>, context: &Context) -> Self
    where
        T: Send + Sync + 'static,
        C: ClientContext,
    {
        let client = client(owner);
        // SAFETY: the client is alive.
        let queue = unsafe {
            let consumer = c::rd_kafka_queue_get_consumer(client.native_ptr());
            if consumer.is_null() {
                c::rd_kafka_queue_get_main(client.native_ptr())
            } else {
                consumer
            }
        };
        let mut this = Self {
            event: Owned(ptr::null_mut(), c::rd_kafka_event_destroy),
            queue: Owned(queue, c::rd_kafka_queue_destroy),
            context: context.clone(),
            client: client.native_ptr(),
            token_expires: 0,
            _owner: owner.clone(),
        };
        this.renew_token();
        this
    }

    /// Gives the client the latest OAUTHBEARER token. A poll that finds nothing does this too.
    pub fn renew_token(&mut self) {
        let Some((token, extensions)) = self
            .context
            .token()
            .filter(|(token, _)| token.expires != self.token_expires)
        else {
            return;
        };
        self.token_expires = token.expires;
        let (value, principal) = (c_string(&token.value), c_string(&token.principal));
        let extensions: Vec<_> = extensions.iter().map(|part| c_string(part)).collect();
        let (mut parts, mut error) = (
            Vec::from_iter(extensions.iter().map(|part| part.as_ptr())),
            [0; 256],
        );
        // SAFETY: the client outlives its queue, all strings are alive and are copied, and `error`
        // stays a C string.
        unsafe {
            let (count, size) = (parts.len(), error.len());
            c::rd_kafka_oauthbearer_set_token(
                self.client,
                value.as_ptr(),
                token.expires,
                principal.as_ptr(),
                parts.as_mut_ptr(),
                count,
                error.as_mut_ptr(),
                size,
            );
            if error[0] != 0 {
                self.context
                    .trouble(RDKafkaErrorCode::Authentication, &string(error.as_ptr()));
            }
        }
    }

    pub(super) fn native(&self) -> *mut c::rd_kafka_queue_t {
        self.queue.0
    }

    pub fn len(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { c::rd_kafka_queue_length(self.queue.0) }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn poll(&mut self, timeout: Duration) -> Option<Polled<'_>> {
        loop {
            // SAFETY: the queue is alive. The event stays in `self.event` for as long as the
            // result borrows from it, and each accessor is called only for its type of event.
            unsafe {
                let event = c::rd_kafka_queue_poll(self.queue.0, timeout.as_millis() as i32);
                self.event = Owned(event, c::rd_kafka_event_destroy);
                match c::rd_kafka_event_type(event) {
                    c::RD_KAFKA_EVENT_NONE if event.is_null() => {
                        self.renew_token();
                        return None;
                    }
                    kind @ (c::RD_KAFKA_EVENT_FETCH | c::RD_KAFKA_EVENT_DR) => {
                        let Some(message) = c::rd_kafka_event_message_next(event).as_ref() else {
                            continue;
                        };
                        return Some(match kind {
                            c::RD_KAFKA_EVENT_FETCH => Polled::Record(Message(message)),
                            _ => Polled::Undelivered(Message(message), message.err.into()),
                        });
                    }
                    c::RD_KAFKA_EVENT_ERROR => return Some(self.error()),
                    c::RD_KAFKA_EVENT_LOG => {
                        let (mut facility, mut text, mut level) = (ptr::null(), ptr::null(), 0);
                        c::rd_kafka_event_log(event, &mut facility, &mut text, &mut level);
                        self.context
                            .log_line(level, &string(facility), &string(text));
                    }
                    _ => {}
                }
            }
        }
    }

    fn error(&self) -> Polled<'static> {
        // SAFETY: `self.event` is an error event, and the partition is ours to destroy.
        let (code, text, place) = unsafe {
            let native = Owned(
                c::rd_kafka_event_topic_partition(self.event.0),
                c::rd_kafka_topic_partition_destroy,
            );
            let place = (native.0.as_ref()).map(|place| {
                (
                    Partition {
                        topic: string(place.topic).into(),
                        index: place.partition,
                    },
                    place.offset,
                )
            });
            (
                c::rd_kafka_event_error(self.event.0).into(),
                string(c::rd_kafka_event_error_string(self.event.0)),
                place,
            )
        };
        match (code, place) {
            (RDKafkaErrorCode::PartitionEOF, Some((partition, offset))) => {
                Polled::End(partition, offset)
            }
            (code, place) => {
                self.context.trouble(code, &text);
                Polled::Error(code, place.map(|(partition, _)| partition), text)
            }
        }
    }
}
