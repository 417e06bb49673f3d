//! Learning that a broker has stopped by itself.

use super::Broker;

/// A broker has met a fault in its own code, and has stopped as if it had crashed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the broker has stopped, because {0}")]
pub struct BrokerFailure(String);

impl Broker {
    /// Completes if the broker stops by itself, after a panic that it cannot outlive.
    ///
    /// It has then closed its ports and connections. Drop it, and start another or end the process.
    pub async fn failed(&self) -> BrokerFailure {
        let hub = &self.admission.hub;
        // Only a drop stops it otherwise, which this borrow rules out.
        hub.stopped.cancelled().await;
        BrokerFailure(hub.failure.get().cloned().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use tokio::sync::oneshot;
    use tokio::time::timeout;
    use trefoil_core::locking::lock;
    use trefoil_streams::hub::Hub;

    use trefoil_streams::hub::NodeLock;

    use super::*;
    use crate::Config;

    const DEADLINE: Duration = Duration::from_secs(60);

    async fn failure_after(cause: impl FnOnce(Arc<Hub>)) -> String {
        let broker = Broker::start(Config::default());
        let (_client, mut events) = broker.connect("bob").await.unwrap();
        cause(broker.admission.hub.clone());
        let ending = async {
            let failure = broker.failed().await;
            while events.next().await.is_some() {}
            assert!(broker.connect("late").await.is_err());
            broker.shutdown().await;
            failure.to_string()
        };
        timeout(DEADLINE, ending).await.unwrap()
    }

    #[tokio::test]
    async fn a_panic_in_one_of_its_tasks_stops_the_broker() {
        let failure = failure_after(|hub| hub.spawn(async { panic!("no clock") })).await;
        assert!(failure.contains("no clock"), "{failure}");
    }

    #[tokio::test]
    async fn a_panic_under_a_lock_stops_the_broker_whoever_has_it() {
        let under_the_hubs = |hub: Arc<Hub>| {
            (hub.clone()).spawn_connection(async move { hub.visit(|_| panic!("half-way")) });
        };
        assert!(failure_after(under_the_hubs).await.contains("held a lock"));
        let under_another = |hub: Arc<Hub>| {
            let shared = Arc::new(Mutex::new(()));
            for shared in [shared.clone(), shared] {
                hub.spawn_connection(async move {
                    let _held = lock(&shared);
                    panic!("half-way");
                });
            }
        };
        assert!(failure_after(under_another).await.contains("held a lock"));
    }

    #[tokio::test]
    async fn a_panic_in_a_connection_ends_only_that() {
        let broker = Broker::start(Config::default());
        let (alive, ended) = oneshot::channel::<()>();
        broker.admission.hub.spawn_connection(async move {
            let _alive = alive;
            panic!("a parser's fault");
        });
        ended.await.unwrap_err();
        let (client, _events) = broker.connect("alice").await.unwrap();
        client.declare("t").await.unwrap();
    }
}
