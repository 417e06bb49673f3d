//! Lines in the log about clients, which no flood can make many.

use std::hash::{BuildHasher, Hash};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::fast::FixedState;
use tracing::{info, warn};
use trefoil_core::locking::lock;
use trefoil_core::model::Refusal;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: usize = 60;
/// One address's closings get no more, which leaves room for others'.
const CLOSINGS_PER_ADDRESS: usize = 30;

/// One kind of event. What gets no line is counted, and summed up once a minute.
pub struct Journal {
    /// What the sum says of them.
    kind: &'static str,
    period: Arc<Mutex<Period>>,
}

#[derive(Default)]
struct Period {
    /// For each line, whom it was about and a hash of what it said.
    logged: Vec<(Option<IpAddr>, u64)>,
    unlogged: u64,
}

impl Journal {
    pub fn new(kind: &'static str) -> Self {
        Self {
            kind,
            period: Arc::default(),
        }
    }

    /// Answers whether an event gets a line.
    #[cfg(feature = "network")]
    pub fn count(&self, deserves_line: bool) -> bool {
        self.count_if((None, 0), |_| deserves_line)
    }

    /// Logs that the broker has done `what` to a client, unless it has just said the same.
    pub fn closing(&self, what: &str, name: Option<&str>, from: Option<SocketAddr>, cause: &str) {
        let line = (from.map(|it| it.ip()), hash((what, name, cause)));
        let is_news = |period: &Period| {
            let alike = period.logged.iter().filter(|(ip, _)| *ip == line.0);
            alike.count() < CLOSINGS_PER_ADDRESS && !period.logged.contains(&line)
        };
        if self.count_if(line, is_news) {
            let name = name.map_or("a client".into(), |it| {
                format!("{:?}", Refusal::excerpt(it.as_bytes()))
            });
            let from = from.map(|it| format!(" at {it}")).unwrap_or_default();
            info!(
                "{what} of {name}{from}: {}",
                cause.replace(char::is_control, "\u{fffd}")
            );
        }
    }

    fn count_if(
        &self,
        line: (Option<IpAddr>, u64),
        deserves_line: impl FnOnce(&Period) -> bool,
    ) -> bool {
        let mut period = lock(&self.period);
        if period.logged.is_empty() && period.unlogged == 0 {
            tokio::spawn(sum_up(self.kind, self.period.clone()));
        }
        let gets_line = period.logged.len() < LINES_PER_PERIOD && deserves_line(&period);
        match gets_line {
            true => period.logged.push(line),
            false => period.unlogged += 1,
        }
        gets_line
    }
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

async fn sum_up(kind: &str, period: Arc<Mutex<Period>>) {
    tokio::time::sleep(PERIOD).await;
    let Period { unlogged, .. } = std::mem::take(&mut *lock(&period));
    if unlogged > 0 {
        warn!("{unlogged} more {kind} in the last minute");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_gets_a_bounded_number_of_lines_and_the_rest_is_counted() {
        let journal = Journal::new("");
        let lines = (0..1000)
            .filter(|_| journal.count_if((None, 0), |_| true))
            .count();
        assert_eq!(lines, 60);
        assert_eq!(lock(&journal.period).unlogged, 940);
    }

    #[tokio::test]
    async fn one_address_and_one_cause_leave_room_for_others() {
        let journal = Journal::new("");
        let close = |name: usize, from: &str| {
            journal.closing("closed", Some(&name.to_string()), from.parse().ok(), "why")
        };
        (0..1000).for_each(|name| close(name, "192.0.2.1:1"));
        (0..1000).for_each(|_| close(0, "192.0.2.2:1"));
        assert_eq!(lock(&journal.period).logged.len(), 31);
    }
}
