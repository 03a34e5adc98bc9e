//! A setting of librdkafka's in-process cluster.

use rdkafka::client::Client;
use rdkafka::{ClientContext, bindings as c};

/// Lets the first member of a group join the client's mock cluster at once, and not after 3 s.
pub fn join_without_delay<C: ClientContext>(client: &Client<C>) {
    // SAFETY: the client is alive, and owns the cluster if it has one.
    unsafe {
        let cluster = c::rd_kafka_handle_mock_cluster(client.native_ptr());
        if !cluster.is_null() {
            c::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
    }
}
