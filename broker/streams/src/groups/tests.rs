//! What only the broker's own code can ask of groups, on a memory topic.

use std::time::Duration;

use trefoil_core::model::{Command, MemoryLimits, TopicId};
use trefoil_log::{Append, Limits, Message, Records};

use super::*;
use crate::client::Client;
use crate::config::Config;
use crate::hub::Hub;

const DEADLINE: Duration = Duration::from_secs(30);

/// A topic that keeps its messages for an hour, and a work queue on it that trims.
struct Queue {
    stored: Arc<Stored>,
    groups: Arc<Groups>,
    topic: StoredTopic,
}

impl Queue {
    async fn new() -> Self {
        let stored = Stored::new(Hub::start(Config::default()));
        let id = TopicId::plain(b"t").unwrap();
        let declare = Command::Declare {
            ids: vec![id.clone()],
            watch: false,
            memory: Some(MemoryLimits {
                retention: Duration::from_secs(3600),
                max_bytes: 1 << 20,
            }),
        };
        let mut client = Client::publisher(&stored.hub, al()).await.unwrap();
        client.ask(&declare).await.unwrap();
        let topic = stored.find(&al(), &id, Right::Read).unwrap();
        let (groups, _) = Groups::new(stored.clone());
        Self {
            stored,
            groups,
            topic,
        }
    }

    fn join(&self) -> Pending<Joined> {
        let settings = GroupSettings {
            start: Start::Earliest,
            queue: Some(WorkQueue::default()),
            trims: true,
            ends_topic: false,
            is_live: false,
            expires: None,
        };
        let groups = &self.groups;
        groups.join(
            &al(),
            &self.topic,
            "g".into(),
            Some(settings),
            (Presence::Connection, Role::Shared),
        )
    }

    async fn append(&self, count: usize) {
        let message = Message {
            data: &[7; 100],
            ..Message::default()
        };
        let append = Append::new("al".into(), Records::of(&vec![message; count]), DEADLINE);
        (self.stored.append(None, &self.topic, 0, append).await).unwrap();
    }

    fn poll(&self, member: &Joined) -> Pending<Reading> {
        let limits = Limits {
            records: 1000,
            bytes: 1 << 20,
        };
        self.groups
            .poll(&self.topic, &member.consumer, limits, DEADLINE)
    }

    async fn members(&self) -> Vec<MemberStatus> {
        let all = self.groups.describe(&self.topic, None).await.unwrap();
        all.into_iter().flat_map(|group| group.members).collect()
    }
}

fn al() -> Principal {
    Principal::trusted("al")
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(DEADLINE, wait).await.unwrap();
}

#[tokio::test]
async fn a_queue_that_trims_passes_more_than_its_topic_can_hold() {
    let queue = Queue::new().await;
    let member = queue.join().await.unwrap();
    for start in (0..30_000).step_by(1000) {
        queue.append(1000).await;
        let reading = queue.poll(&member).await.unwrap();
        let spans = reading.deliveries.iter();
        let done: Vec<_> = spans
            .map(|it| (0, it.batch.offset..it.batch.end()))
            .collect();
        assert_eq!(done, [(0, start..start + 1000)]);
        assert_eq!(reading.gaps, []);
        let settlement = Settlement {
            done,
            ..Settlement::default()
        };
        let groups = &queue.groups;
        (groups
            .settle(&queue.topic, &member.consumer, settlement)
            .await)
            .unwrap();
    }
    eventually(async || {
        let details = queue.stored.details(&queue.topic).await.unwrap();
        details.partitions[0].bounds.earliest == 30_000
    })
    .await;
}

#[tokio::test]
async fn a_dropped_join_leaves_and_a_dropped_poll_gives_its_messages_back() {
    let queue = Queue::new().await;
    let (a, b) = (queue.join().await.unwrap(), queue.join().await.unwrap());
    let unheard = queue.join();
    eventually(async || queue.members().await.len() == 3).await;
    drop(unheard);
    eventually(async || queue.members().await.len() == 2).await;

    queue.append(1).await;
    let unread = queue.poll(&a);
    eventually(async || queue.members().await[0].unsettled == 1).await;
    drop(unread);
    let again = queue.poll(&b).await.unwrap().deliveries.remove(0);
    assert_eq!((again.batch.offset, again.tries), (0, 1));
}
