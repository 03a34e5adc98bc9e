//! What a consumer knows of its group.

use rdkafka::client::Client;
use rdkafka::{ClientContext, TopicPartitionList, bindings as c};
use siding_patterns::engine::Fence;

use super::{Owned, bytes, string};

/// The member's generation and id at this moment.
pub fn fence<C: ClientContext>(consumer: &Client<C>) -> Fence {
    // SAFETY: the client is alive, and the metadata is read before it is destroyed.
    unsafe {
        let metadata = c::rd_kafka_consumer_group_metadata(consumer.native_ptr());
        let metadata = Owned(metadata, c::rd_kafka_consumer_group_metadata_destroy);
        if metadata.0.is_null() {
            return Fence {
                generation: -1,
                member: "".into(),
            };
        }
        Fence {
            generation: c::rd_kafka_consumer_group_metadata_generation_id(metadata.0),
            member: string(c::rd_kafka_consumer_group_metadata_member_id(metadata.0)).into(),
        }
    }
}

/// The metadata of each offset in a list. Another program may have committed any bytes there.
pub fn offset_metadata(list: &TopicPartitionList) -> Vec<String> {
    let text = |index| {
        // SAFETY: the list is alive, and has `count()` elements.
        let metadata = unsafe {
            let element = &*(*list.ptr()).elems.add(index);
            bytes(element.metadata, element.metadata_size)
        };
        String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned()
    };
    (0..list.count()).map(text).collect()
}
