//! The line in which the logins from one address wait, and which their failures slow.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use trefoil_core::locking::lock;
use trefoil_core::model::Map;

pub const MAX_LINES: usize = 16 * 1024;
/// How many logins may wait where some have failed.
pub const MAX_SUSPECTS: usize = 32;
pub const PAUSE_STEP: Duration = Duration::from_millis(100);
const MAX_PAUSE_STEPS: u32 = 5;
const MAX_REFUSED: usize = 16;
/// Only quiet clears a record. If success did, one good login would cover many guesses.
const MEMORY: Duration = Duration::from_secs(60);

/// Where logins come from, as far as one party can be told from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LoginSource(Option<IpAddr>);

impl LoginSource {
    pub fn of(address: Option<IpAddr>) -> Self {
        Self(address.map(|address| match address.to_canonical() {
            // One machine can have a whole /64.
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            v4 => v4,
        }))
    }
}

#[derive(Default)]
pub struct LoginQueues(Mutex<Map<LoginSource, Arc<LoginQueue>>>);

/// Whoever waits in it holds one reference, and the table another.
pub struct LoginQueue {
    queue: Mutex<Waiters>,
    /// How many logins have failed, and when the last did.
    failures: Mutex<(u32, Instant)>,
}

#[derive(Default)]
struct Waiters {
    is_held: bool,
    waiting: VecDeque<oneshot::Sender<Front>>,
    /// Whether the last to come is the next.
    is_turned: bool,
    /// Digests of the latest wrong logins.
    refused: VecDeque<u64>,
}

/// The turn of one login. Dropping it calls the next.
pub struct Front {
    pub line: Arc<LoginQueue>,
    is_taken: bool,
}

impl LoginQueues {
    /// `None` if there is no room.
    pub fn join(&self, source: LoginSource) -> Option<Arc<LoginQueue>> {
        let mut lines = lock(&self.0);
        if let Some(line) = lines.get(&source) {
            let has_room = Arc::strong_count(line) <= MAX_SUSPECTS || line.failures() == 0;
            return has_room.then(|| line.clone());
        }
        if lines.len() >= MAX_LINES {
            let is_used = |line: &Arc<LoginQueue>| Arc::strong_count(line) > 1;
            lines.retain(|_, line| is_used(line) || line.failures() > 0);
            if lines.len() > MAX_LINES / 2 {
                lines.retain(|_, line| is_used(line));
            }
        }
        (lines.len() < MAX_LINES)
            .then(|| lines.entry(source).or_insert_with(LoginQueue::new).clone())
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }
}

impl LoginQueue {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            failures: Mutex::new((0, Instant::now())),
        })
    }

    pub async fn reach_front(self: Arc<Self>) -> Option<Front> {
        let (sender, turn) = oneshot::channel();
        {
            let Waiters {
                is_held, waiting, ..
            } = &mut *lock(&self.queue);
            if !std::mem::replace(is_held, true) {
                return Some(Front::of(&self));
            }
            if waiting.len() == waiting.capacity() {
                waiting.retain(|it| !it.is_closed());
                waiting.reserve(waiting.len());
            }
            waiting.push_back(sender);
        }
        turn.await.ok()
    }

    /// Each wrong guess turns the line round. Served in order, a line that guessers keep long would
    /// let nobody in before their patience ends.
    fn next(&self) -> Option<oneshot::Sender<Front>> {
        let mut queue = lock(&self.queue);
        let next = match queue.is_turned {
            true => queue.waiting.pop_back(),
            false => queue.waiting.pop_front(),
        };
        queue.is_held = next.is_some();
        next
    }

    pub fn failures(&self) -> u32 {
        let (count, last) = *lock(&self.failures);
        if last.elapsed() < MEMORY { count } else { 0 }
    }

    /// Counts a failure, and says for how long it holds the line.
    pub fn fail(&self) -> Duration {
        let count = self.failures().saturating_add(1);
        *lock(&self.failures) = (count, Instant::now());
        PAUSE_STEP * count.min(MAX_PAUSE_STEPS)
    }

    /// Whether the login with this digest has failed here of late.
    pub fn has_refused(&self, digest: u64) -> bool {
        lock(&self.queue).refused.contains(&digest)
    }

    /// Notes a login that has been checked, and was wrong.
    pub fn refuse(&self, digest: u64) {
        let mut queue = lock(&self.queue);
        queue.refused.truncate(MAX_REFUSED - 1);
        queue.refused.push_front(digest);
        queue.is_turned ^= true;
    }
}

impl Front {
    fn of(line: &Arc<LoginQueue>) -> Self {
        Self {
            line: line.clone(),
            is_taken: true,
        }
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        while self.is_taken
            && let Some(next) = self.line.next()
            && let Err(mut unwanted) = next.send(Self::of(&self.line))
        {
            unwanted.is_taken = false;
        }
    }
}
