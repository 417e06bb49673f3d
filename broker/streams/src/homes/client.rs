//! Takes a request to its topic's home, wherever that is, and waits out a change of home.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use trefoil_core::model::{Refusal, StoredTopic};

use crate::hub::{CallBody, Pending, Service, ready};
use crate::stored::Stored;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// What a request gets even if its patience was used up behind others.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// A frozen home is given up for its successor.
const HOME_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub fn is_passing(why: &Refusal) -> bool {
    matches!(
        why,
        Refusal::Unavailable(_) | Refusal::Deposed | Refusal::ShuttingDown
    )
}

/// How long a request is tried.
pub struct Retry {
    pub deadline: Instant,
    /// Why the last try failed, if that could be told.
    why: Option<String>,
}

impl Retry {
    pub fn until(deadline: Instant) -> Self {
        let deadline = deadline.max(Instant::now() + LEAST_PATIENCE);
        Self {
            deadline,
            why: None,
        }
    }

    /// Waits for one try, but not for ever.
    pub async fn wait<T>(
        &self,
        answer: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        (timeout_at(self.deadline, answer).await).unwrap_or(Err(Refusal::Deposed))
    }

    /// Pauses before a request that failed is sent again, or gives the reason not to. If time is
    /// up and no try has said why, that is `silence`.
    pub async fn pause(
        &mut self,
        why: Refusal,
        silence: impl Fn() -> String,
    ) -> Result<(), Refusal> {
        match why {
            Refusal::Unavailable(text) => self.why = Some(text),
            why if !is_passing(&why) => return Err(why),
            _ => {}
        }
        if Instant::now() + RETRY_PAUSE >= self.deadline {
            return Err(Refusal::Unavailable(
                self.why.take().unwrap_or_else(silence),
            ));
        }
        sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

pub struct HomeClient<Q: 'static, A: 'static> {
    pub stored: Arc<Stored>,
    pub service: &'static Service<Q, A>,
    /// What to say when no home has answered in time.
    pub silence: fn(&StoredTopic) -> String,
}

impl<Q: CallBody + Clone, A: CallBody> HomeClient<Q, A> {
    /// Sends a request once. It is queued before this returns.
    pub fn send(&self, topic: &StoredTopic, request: Q) -> Pending<A> {
        match self.stored.home(topic) {
            Some(home) => self.stored.hub.ask(home, self.service, request),
            None => ready(Err(Refusal::Deposed)),
        }
    }

    /// As [`Retry::pause`], unless the topic has gone.
    pub async fn pause(
        &self,
        topic: &StoredTopic,
        retry: &mut Retry,
        why: Refusal,
    ) -> Result<(), Refusal> {
        if is_passing(&why) && !self.stored.exists(topic) {
            return Err(self.stored.gone(topic));
        }
        retry.pause(why, || (self.silence)(topic)).await
    }

    /// Sends a request until it is answered, so it may take effect more than once. `repeated` may
    /// turn the refusal of a repeat into an answer.
    pub async fn ask(
        &self,
        topic: &StoredTopic,
        request: Q,
        patience: Duration,
        repeated: fn(Refusal) -> Result<A, Refusal>,
    ) -> Result<A, Refusal> {
        let mut retry = Retry::until(Instant::now() + patience);
        let mut answer = retry.wait(self.ask_once(topic, request.clone())).await;
        while let Err(why) = answer {
            self.pause(topic, &mut retry, why).await?;
            answer = (retry.wait(self.ask_once(topic, request.clone())).await).or_else(repeated);
        }
        answer
    }

    async fn ask_once(&self, topic: &StoredTopic, request: Q) -> Result<A, Refusal> {
        let (home, mut answer) = (self.stored.home(topic), self.send(topic, request));
        loop {
            if let Ok(answer) = timeout(HOME_CHECK_INTERVAL, &mut answer).await {
                return answer;
            }
            if (self.stored.home(topic)).is_some_and(|now| Some(now) != home) {
                return Err(Refusal::Deposed);
            }
        }
    }
}
