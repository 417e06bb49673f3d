//! The log of failed logins, which no flood can make long.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::warn;
use trefoil_core::locking::lock;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: u32 = 60;
/// Beyond so many failures of one address only a few are logged, which leaves room for others'.
const LINES_PER_ADDRESS: u32 = 10;

#[derive(Default)]
pub struct Journal(Arc<Mutex<Period>>);

#[derive(Default)]
struct Period {
    logged: u32,
    unlogged: u64,
}

impl Journal {
    /// `user` is given only if there is one of that name: any other may be a password typed in the
    /// wrong place. `failures` counts those of this address.
    pub fn failed(&self, user: Option<&str>, from: Option<IpAddr>, failures: u32) {
        if self.count(failures <= LINES_PER_ADDRESS || failures.is_multiple_of(100)) {
            let user = user.map_or("an unknown user".into(), |name| format!("{name:?}"));
            let from = from.map_or("a socket file".into(), |ip| ip.to_canonical().to_string());
            warn!("failed login as {user} from {from} (failure {failures} from there)");
        }
    }

    pub fn turned_away(&self) {
        self.count(false);
    }

    /// Answers whether this one gets a line.
    fn count(&self, deserves_line: bool) -> bool {
        let mut period = lock(&self.0);
        if period.logged == 0 && period.unlogged == 0 {
            tokio::spawn(sum_up(self.0.clone()));
        }
        let gets_line = deserves_line && period.logged < LINES_PER_PERIOD;
        match gets_line {
            true => period.logged += 1,
            false => period.unlogged += 1,
        }
        gets_line
    }
}

async fn sum_up(period: Arc<Mutex<Period>>) {
    tokio::time::sleep(PERIOD).await;
    let Period { unlogged, .. } = std::mem::take(&mut *lock(&period));
    if unlogged > 0 {
        warn!("{unlogged} more logins failed or were turned away in the last minute");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_gets_a_bounded_number_of_lines_and_the_rest_is_counted() {
        let journal = Journal::default();
        let lines = (0..1000).filter(|_| journal.count(true)).count();
        assert_eq!(lines, 60);
        assert_eq!(lock(&journal.0).unlogged, 940);
    }
}
