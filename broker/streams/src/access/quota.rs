//! One user's limits, and how much of them it uses: here exactly, and elsewhere as last reported.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use trefoil_core::locking::lock;
use trefoil_core::model::{BrokerId, Map, Refusal};
use trefoil_proto::admin::Limits;

/// A writer that cannot be made to wait is slowed by late answers, and refused beyond this debt.
const MAX_DEBT: Duration = Duration::from_secs(5);
/// A publisher that waits is woken once it may send for so long.
const TURN: Duration = Duration::from_millis(20);

pub struct Quota {
    user: Arc<str>,
    pub limits: Limits,
    state: Mutex<QuotaState>,
}

#[derive(Default)]
struct QuotaState {
    /// How many clients each login has here.
    logins: Map<u64, u32>,
    here: Usage,
    elsewhere: Map<BrokerId, Usage>,
    /// The uptime until which its messages have used the rate up. A second's worth can be saved.
    spent_until: Duration,
}

/// What a user uses at one broker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub connections: u64,
    /// All that it has published there.
    pub messages: u64,
    /// In the shards that are led there.
    pub stored_bytes: u64,
}

trefoil_log::wire_struct!(Usage: connections, messages, stored_bytes);

impl QuotaState {
    fn total(&self, part: fn(&Usage) -> u64) -> u64 {
        self.elsewhere.values().chain([&self.here]).map(part).sum()
    }

    fn spend(&mut self, count: u64, rate: Option<u64>, now: Duration) {
        let cost = rate.map_or(Duration::ZERO, |rate| {
            Duration::from_secs_f64(count as f64 / rate as f64)
        });
        self.spent_until = self.spent_until.max(now) + cost;
    }

    fn debt(&self, now: Duration) -> Duration {
        self.spent_until
            .saturating_sub(now + Duration::from_secs(1))
    }
}

impl Quota {
    /// None without limits.
    pub fn new(user: Arc<str>, limits: Limits) -> Option<Arc<Self>> {
        (limits != Limits::default()).then(|| {
            Arc::new(Self {
                user,
                limits,
                state: Mutex::default(),
            })
        })
    }

    fn over(&self, limit: Option<u64>, what: &str) -> Refusal {
        let (user, limit) = (
            &self.user,
            Refusal::counted(limit.unwrap_or_default(), what),
        );
        Refusal::OverQuota(format!("user {user:?} has reached its limit of {limit}"))
    }

    /// Counts one more client of a login.
    pub fn connect(&self, login: u64, now: Duration) -> Result<(), Refusal> {
        let mut state = lock(&self.state);
        if !state.logins.contains_key(&login) {
            if self
                .limits
                .connections
                .is_some_and(|most| state.total(|it| it.connections) >= most)
            {
                return Err(self.over(self.limits.connections, "connections"));
            }
            // What a client leaves behind is not held back, so it must not come again at once.
            self.check_debt(&state, now)?;
            state.here.connections += 1;
        }
        *state.logins.entry(login).or_default() += 1;
        Ok(())
    }

    pub fn disconnect(&self, login: u64) {
        let mut state = lock(&self.state);
        state.logins[&login] -= 1;
        if state.logins[&login] == 0 {
            state.logins.swap_remove(&login);
            state.here.connections -= 1;
        }
    }

    fn check_debt(&self, state: &QuotaState, now: Duration) -> Result<(), Refusal> {
        match state.debt(now) > MAX_DEBT {
            true => Err(self.over(self.limits.rate, "messages a second")),
            false => Ok(()),
        }
    }

    /// How many messages it may publish now.
    pub fn allowance(&self, now: Duration) -> usize {
        let saved =
            (now + Duration::from_secs(1)).saturating_sub(lock(&self.state).spent_until.max(now));
        self.limits.rate.map_or(usize::MAX, |rate| {
            (saved.as_secs_f64() * rate as f64).ceil() as usize
        })
    }

    /// Counts messages, and answers how long the next have to wait.
    pub fn spend(&self, count: usize, now: Duration) -> Duration {
        let mut state = lock(&self.state);
        state.here.messages += count as u64;
        state.spend(count as u64, self.limits.rate, now);
        state.debt(now) + TURN
    }

    /// Counts messages that are about to be stored, and answers how long their answer has to wait.
    pub fn admit_append(&self, count: usize, now: Duration) -> Result<Duration, Refusal> {
        self.check_room()?;
        self.check_debt(&lock(&self.state), now)?;
        Ok((self.spend(count, now) - TURN).min(MAX_DEBT))
    }

    /// Fails while it may store no more.
    pub fn check_room(&self) -> Result<(), Refusal> {
        let is_full = |most| lock(&self.state).total(|it| it.stored_bytes) >= most;
        match self.limits.stored_bytes.is_some_and(is_full) {
            true => Err(self.over(self.limits.stored_bytes, "stored bytes")),
            false => Ok(()),
        }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.state).here
    }

    pub fn set_stored_bytes(&self, bytes: u64) {
        lock(&self.state).here.stored_bytes = bytes;
    }

    /// Replaces what the other brokers have reported.
    pub fn hear(&self, reports: Map<BrokerId, Usage>, now: Duration) {
        let mut state = lock(&self.state);
        let news = reports.iter().filter_map(|(broker, it)| {
            it.messages
                .checked_sub(state.elsewhere.get(broker)?.messages)
        });
        let count = news.sum();
        state.spend(count, self.limits.rate, now);
        state.elsewhere = reports;
    }
}
