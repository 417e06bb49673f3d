//! Takes a request to its topic's home, wherever that is, and waits out a change of home.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use prost::Message;
use tokio::time::{Instant, timeout_at};
use trefoil_core::model::Refusal;
use trefoil_proto::groups::Request;

use super::homes::{Homes, SERVICE};
use super::rules::Answer;
use super::{PATIENCE, refuse, wire};
use crate::stored::{Pending, Stored, StoredTopic, put_topic};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// What a request gets even if its patience was used up behind others.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub fn is_passing(why: &Refusal) -> bool {
    matches!(
        why,
        Refusal::Unavailable(_) | Refusal::Deposed | Refusal::ShuttingDown
    )
}

fn no_home(topic: &StoredTopic) -> Refusal {
    Refusal::Unavailable(format!(
        "no broker that runs the groups of topic {:?} answers; try again",
        topic.id
    ))
}

pub struct HomeClient {
    pub stored: Arc<Stored>,
    pub homes: Arc<Homes>,
    last_id: AtomicU64,
}

impl HomeClient {
    pub fn new(stored: Arc<Stored>) -> Self {
        Self {
            homes: Homes::new(stored.clone()),
            last_id: AtomicU64::new(stored.hub.id.0),
            stored,
        }
    }

    /// An id for a poll or a settlement. Brokers count from their own random ids, and so do not meet.
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    /// Sends a request once. It is queued before this returns.
    pub fn send(&self, topic: &StoredTopic, request: &Request) -> Pending<Answer> {
        match self.stored.home(topic) {
            None => refuse(no_home(topic)),
            Some(home) if home == self.stored.hub.id => self.homes.submit(topic, request.clone()),
            Some(home) => {
                let body = vec![put_topic(topic), request.encode_to_vec().into()];
                let answer = self.stored.hub.ask(home, SERVICE, body);
                Box::pin(answer.map(|bytes| wire::decode_answer(bytes?)))
            }
        }
    }

    /// Waits for what [`Self::send`] gave, but not for ever.
    pub async fn await_by(
        topic: &StoredTopic,
        deadline: Instant,
        answer: Pending<Answer>,
    ) -> Result<Answer, Refusal> {
        let deadline = deadline.max(Instant::now() + LEAST_PATIENCE);
        let answer = timeout_at(deadline, answer).await;
        answer.unwrap_or_else(|_| Err(no_home(topic)))
    }

    /// Pauses before a request that failed is sent again, or gives the reason not to.
    pub async fn before_retry(
        &self,
        topic: &StoredTopic,
        why: Refusal,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        if !is_passing(&why) {
            return Err(why);
        }
        if !self.stored.exists(topic) {
            return Err(self.stored.gone(topic));
        }
        if Instant::now() + RETRY_PAUSE >= deadline {
            return Err(match why {
                Refusal::Unavailable(_) => why,
                _ => no_home(topic),
            });
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(())
    }

    /// Sends a request until it is answered.
    pub async fn ask(&self, topic: &StoredTopic, request: &Request) -> Result<Answer, Refusal> {
        self.ask_to_end(topic, request, |_| false).await
    }

    /// As [`Self::ask`], for a request whose repeat finds that its object `is_gone`.
    pub async fn ask_to_end(
        &self,
        topic: &StoredTopic,
        request: &Request,
        is_gone: fn(&Refusal) -> bool,
    ) -> Result<Answer, Refusal> {
        let deadline = Instant::now() + PATIENCE;
        let mut is_repeat = false;
        loop {
            match Self::await_by(topic, deadline, self.send(topic, request)).await {
                Err(why) if is_repeat && is_gone(&why) => return Ok(Answer::Done),
                Err(why) => self.before_retry(topic, why, deadline).await?,
                answer => return answer,
            }
            is_repeat = true;
        }
    }
}
