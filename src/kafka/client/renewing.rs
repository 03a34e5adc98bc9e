//! A lookup that is replaced when it has long had no answer.
//!
//! After all brokers have been down, a librdkafka client may stay without any while the others have
//! found theirs. It never goes back to the bootstrap servers, and a new one does.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::lookup::{Isolation, Lookup};
use crate::error::Result;

const SILENCE: Duration = Duration::from_secs(15);

pub struct RenewingLookup {
    cluster: Cluster,
    group: String,
    isolation: Isolation,
    state: Mutex<State>,
}

struct State {
    lookup: Arc<Lookup>,
    failing_since: Option<Instant>,
}

impl RenewingLookup {
    pub fn new(cluster: &Cluster, group: &str, isolation: Isolation) -> Result<Self> {
        let lookup = Arc::new(Lookup::new(cluster, group, isolation)?);
        Ok(Self {
            cluster: cluster.clone(),
            group: group.to_owned(),
            isolation,
            state: Mutex::new(State {
                lookup,
                failing_since: None,
            }),
        })
    }

    pub fn current(&self) -> Arc<Lookup> {
        self.state().lookup.clone()
    }

    /// Asks once. This blocks.
    pub fn ask<T, E>(&self, ask: impl FnOnce(&Lookup) -> Result<T, E>) -> Result<T, E> {
        let answer = ask(&self.current());
        let mut state = self.state();
        if answer.is_ok() {
            state.failing_since = None;
        } else if state
            .failing_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            >= SILENCE
        {
            state.failing_since = None;
            drop(state);
            self.renew();
        }
        answer
    }

    /// In an outage the old client stays.
    fn renew(&self) {
        if let Ok(new) = Lookup::connect(&self.cluster, &self.group, self.isolation) {
            let old = std::mem::replace(&mut self.state().lookup, Arc::new(new));
            // Dropping a client that has no broker can hang.
            std::thread::spawn(move || drop(old));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::client::mock::Mock;

    #[test]
    fn a_client_that_has_lost_its_brokers_is_replaced() {
        let mock = Mock::start(["orders"]).unwrap();
        let mut connection = mock.connection();
        let cluster = Cluster::new(&connection).unwrap();
        let renewing = RenewingLookup::new(&cluster, "g", Isolation::Uncommitted).unwrap();
        connection.brokers = Some("127.0.0.1:1".into());
        let lost = Lookup::new(
            &Cluster::new(&connection).unwrap(),
            "g",
            Isolation::Uncommitted,
        );
        renewing.state().lookup = Arc::new(lost.unwrap());

        let ask = || renewing.ask(|lookup| lookup.partitions("orders"));
        assert!(ask().is_err());
        assert_eq!((0..30).find_map(|_| ask().ok()), Some(Some(1)));
    }
}
