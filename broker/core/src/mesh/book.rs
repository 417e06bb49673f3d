//! The addresses at which brokers may be found, and when to dial each.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use trefoil_proto::address::Address;
use trefoil_proto::backoff::Backoff;

use crate::model::BrokerId;

const FIRST_INTERVAL: Duration = Duration::from_millis(100);
/// Dials overlap rather than wait for one that hangs, so a healed path is found this soon.
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// The same, while a session waits for a new link.
const URGENT_INTERVAL: Duration = Duration::from_millis(300);
const FORGET_AFTER: Duration = Duration::from_secs(600);
const MAX_LEARNED: usize = 1024;

/// How much the broker at an address needs a dial.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DialNeed {
    None,
    Normal,
    Urgent,
}

#[derive(Debug, Default)]
pub struct KnownAddress {
    /// The user named it, so it is never forgotten.
    named: bool,
    /// Who was last known to be there.
    pub broker: Option<BrokerId>,
    /// Why the last dial failed, unless one has succeeded since.
    pub failure: Option<DialFailure>,
    dialled_at: Option<Duration>,
    interval: Duration,
    backoff: Option<Backoff>,
    alive_at: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DialFailure {
    /// Nothing listens there.
    Refused,
    /// A broker of the network with this name does.
    Foreign(String),
    /// The two ends do not accept each other's certificate, secret, address or version.
    Untrusted(String),
    Other(String),
}

impl From<io::Error> for DialFailure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::Refused,
            io::ErrorKind::PermissionDenied => Self::Untrusted(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Book(BTreeMap<Address, KnownAddress>);

impl Book {
    pub fn name(&mut self, address: Address) {
        self.0.entry(address).or_default().named = true;
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Address, &KnownAddress)> {
        self.0.iter()
    }

    pub fn broker_at(&self, address: &Address) -> Option<BrokerId> {
        self.0.get(address)?.broker
    }

    /// Records that `broker` is at `address`, by its own word or another's.
    pub fn learn(&mut self, address: &Address, broker: BrokerId, now: Duration) {
        if self.0.len() >= MAX_LEARNED && !self.0.contains_key(address) {
            return;
        }
        let entry = self.0.entry(address.clone()).or_default();
        if entry.broker != Some(broker) {
            *entry = KnownAddress {
                named: entry.named,
                broker: Some(broker),
                ..KnownAddress::default()
            };
        }
        entry.alive_at = now;
    }

    /// A link to `broker` has opened, so its addresses start afresh.
    pub fn linked(&mut self, broker: BrokerId) {
        for entry in self.0.values_mut().filter(|it| it.broker == Some(broker)) {
            entry.failure = None;
        }
    }

    /// Records a failed dial, and answers whether the failure is news.
    pub fn fail(&mut self, address: &Address, failure: DialFailure) -> bool {
        self.0
            .get_mut(address)
            .is_some_and(|entry| entry.failure.replace(failure.clone()) != Some(failure))
    }

    /// Whether every address of `broker` shows that it is no longer there.
    pub fn is_gone(&self, broker: BrokerId) -> bool {
        let mut entries = self.0.values().filter(|entry| entry.broker == Some(broker));
        entries.all(|entry| {
            matches!(
                entry.failure,
                Some(DialFailure::Refused | DialFailure::Foreign(_))
            )
        })
    }

    /// The addresses to dial now.
    pub fn due(&mut self, now: Duration, need: impl Fn(BrokerId) -> DialNeed) -> Vec<Address> {
        let mut due = Vec::new();
        self.0.retain(|address, entry| {
            let longest = match entry.broker.map_or(DialNeed::Normal, &need) {
                DialNeed::None => {
                    (entry.alive_at, entry.interval, entry.backoff) = (now, Duration::ZERO, None);
                    return true;
                }
                DialNeed::Normal => MAX_INTERVAL,
                DialNeed::Urgent => URGENT_INTERVAL,
            };
            if entry
                .dialled_at
                .is_none_or(|last| now >= last + entry.interval.clamp(FIRST_INTERVAL, longest))
            {
                entry.dialled_at = Some(now);
                let fresh = || Backoff::new(2 * FIRST_INTERVAL, MAX_INTERVAL);
                entry.interval = entry.backoff.get_or_insert_with(fresh).pause();
                due.push(address.clone());
            }
            entry.named || now < entry.alive_at + FORGET_AFTER
        });
        due
    }
}
