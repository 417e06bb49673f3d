//! Steady numbered traffic between library clients, in which every gap must be announced.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use trefoil_client::{Client, Error, Event, Events};

use crate::client_support::connect;
use crate::harness::{Network, eventually};

const TOPIC: &str = "feed";
const PACE: Duration = Duration::from_millis(5);

/// A publisher at the first broker, and a subscriber at each.
pub struct Feed {
    sent: Arc<AtomicU64>,
    /// The last number that each subscriber has had.
    heard: Vec<Arc<AtomicU64>>,
    tasks: Vec<JoinHandle<()>>,
    _runtime: Runtime,
}

impl Feed {
    pub fn start(network: &Network) -> Self {
        let mut runtime = Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let (sent, mut heard, mut tasks) = (Arc::<AtomicU64>::default(), Vec::new(), Vec::new());
        runtime.block_on(async {
            let (publisher, _) = connect(&network[0], "feeder").await;
            publisher.create(TOPIC, "Feed").await.unwrap();
            for broker in &network.brokers {
                let (subscriber, events) = connect(broker, "eater").await;
                subscriber.subscribe(TOPIC).await.unwrap();
                let last = Arc::<AtomicU64>::default();
                heard.push(last.clone());
                tasks.push(tokio::spawn(read(events, last)));
            }
            tasks.push(tokio::spawn(publish(publisher, sent.clone())));
        });
        let feed = Self {
            sent,
            heard,
            tasks,
            _runtime: runtime,
        };
        feed.assert_flows();
        feed
    }

    /// Waits until every subscriber has a message that was published after this call.
    #[track_caller]
    pub fn assert_flows(&self) {
        let sent = self.sent.load(SeqCst);
        eventually("the feed flows", || {
            assert!(
                !self.tasks.iter().any(JoinHandle::is_finished),
                "a client failed"
            );
            self.heard.iter().all(|last| last.load(SeqCst) > sent)
        });
    }
}

async fn publish(client: Client, sent: Arc<AtomicU64>) {
    loop {
        let number = sent.fetch_add(1, SeqCst) + 1;
        match client.publish_acked(TOPIC, number.to_be_bytes()).await {
            Ok(()) | Err(Error::Interrupted | Error::Unavailable) => tokio::time::sleep(PACE).await,
            Err(error) => panic!("message {number} was refused: {error}"),
        }
    }
}

async fn read(mut events: Events, last: Arc<AtomicU64>) {
    let mut is_warned = false;
    while let Some(event) = events.next().await {
        match event {
            Event::Message(message) => {
                let number = u64::from_be_bytes(message.data().try_into().unwrap());
                let before = last.swap(number, SeqCst);
                assert!(number > before, "{number} came after {before}");
                assert!(
                    is_warned || number == before + 1,
                    "a silent gap after {before}"
                );
                is_warned = false;
            }
            Event::Resubscribed { .. } => is_warned = true,
            Event::Notice(notice) => assert!(notice.may_return, "{notice:?}"),
            Event::ConnectionLost { .. } | Event::ConnectionRestored { .. } => {}
            other => panic!("unexpected {other:?}"),
        }
    }
}
