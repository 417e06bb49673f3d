//! Waits until the local replica has all that was acknowledged anywhere. Readers that come while
//! the leader is being asked share the next question.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::peers::ShardCall;
use super::state::Freshness;
use super::{LEADER_TIME, RETRY_TIME, Shard};

const ASK_TIME: Duration = Duration::from_secs(1);
/// A replica that takes longer to catch up leaves its reads to the leader.
const APPLY_TIME: Duration = Duration::from_secs(1);

impl Shard {
    pub async fn barrier(&self) -> Freshness {
        let (reader, answer) = oneshot::channel();
        // If it is not sent, the answer fails.
        let _ = self.readers.send(reader);
        answer.await.unwrap_or(Freshness::Unknown)
    }

    pub async fn serve_barriers(
        self: Arc<Self>,
        mut readers: mpsc::UnboundedReceiver<oneshot::Sender<Freshness>>,
    ) {
        let mut waiting = Vec::new();
        // When a leader was last missed, unless one has answered since.
        let mut missed: Option<Instant> = None;
        while readers.recv_many(&mut waiting, usize::MAX).await > 0 {
            // One wait spans an election. The reads that follow it closely do not wait again.
            let is_hopeless = missed.is_some_and(|missed| missed.elapsed() < LEADER_TIME);
            let began = Instant::now();
            let freshness = loop {
                let freshness = self.catch_up().await;
                if freshness != Freshness::Unknown || is_hopeless || began.elapsed() >= LEADER_TIME
                {
                    break freshness;
                }
                sleep(RETRY_TIME).await;
            };
            missed = (freshness == Freshness::Unknown).then(Instant::now);
            for reader in waiting.drain(..) {
                let _ = reader.send(freshness);
            }
        }
    }

    async fn catch_up(&self) -> Freshness {
        let Ok(local) = self.local() else {
            return Freshness::Behind;
        };
        let leader = *self.leader.borrow();
        let index = match leader {
            None => None,
            Some(leader) if leader == self.peers.me => timeout(ASK_TIME, local.group.read_index())
                .await
                .ok()
                .and_then(Result::ok),
            Some(leader) => self
                .peers
                .ask(leader, ShardCall::ReadIndex, ASK_TIME)
                .await
                .ok(),
        };
        let Some(index) = index else {
            return Freshness::Unknown;
        };
        match timeout(APPLY_TIME, local.group.applied(index)).await {
            Ok(Ok(())) => Freshness::Current,
            _ => Freshness::Behind,
        }
    }
}
