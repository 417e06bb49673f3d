//! The registered brokers and their loads. Time is an argument, so tests need no clock.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;
use tracing::info;
use trefoil_proto::address::Address;

/// Brokers renew every second, so a lease outlasts three lost renewals.
const LEASE: Duration = Duration::from_secs(4);
const MAX_LEASES: usize = 1024;

/// What a broker says about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BrokerInfo {
    pub id: u64,
    pub network: String,
    pub address: Address,
    pub clients: u32,
}

/// There is no room for another lease.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the directory is full: it holds {MAX_LEASES} brokers")]
pub(crate) struct Full;

/// Why a client cannot be referred to a broker.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoBroker {
    #[error("no broker is registered at this directory; start one with -d and its address")]
    Empty,
    #[error(
        "this directory has brokers of several networks, but none of {0:?}; \
         choose one with its --network option"
    )]
    OtherNetworks(String),
}

struct Registration {
    broker: BrokerInfo,
    expires: Instant,
    /// Clients referred to it since its last renewal.
    referred: u32,
    /// Clients referred to it before that, whom its count did not show yet.
    on_their_way: u32,
}

impl Registration {
    fn new(broker: BrokerInfo, now: Instant) -> Self {
        Self {
            broker,
            expires: now + LEASE,
            referred: 0,
            on_their_way: 0,
        }
    }

    fn renew(&mut self, broker: BrokerInfo, now: Instant) {
        let arrived = broker.clients.saturating_sub(self.broker.clients);
        let on_their_way = self.referred.saturating_sub(arrived);
        *self = Self {
            on_their_way,
            ..Self::new(broker, now)
        };
    }

    fn load(&self) -> u64 {
        u64::from(self.broker.clients) + u64::from(self.referred) + u64::from(self.on_their_way)
    }
}

/// Every lease, by address: a restarted broker takes the place of its former self at once.
#[derive(Default)]
pub(crate) struct Registrations {
    by_address: DashMap<Address, Registration>,
    /// Held by the two steps that read the whole map and then act on it: admitting and referring.
    turn: Mutex<()>,
}

impl Registrations {
    /// Starts or renews a lease.
    pub fn register(&self, broker: BrokerInfo, now: Instant) -> Result<(), Full> {
        if let Some(mut lease) = self.by_address.get_mut(&broker.address)
            && lease.broker.id == broker.id
        {
            lease.renew(broker, now);
            return Ok(());
        }
        let _turn = self.turn.lock();
        self.by_address
            .retain(|address, lease| *address != broker.address && lease.broker.id != broker.id);
        if self.by_address.len() >= MAX_LEASES {
            return Err(Full);
        }
        info!(
            "registered broker {:016x} at {} in network {:?}",
            broker.id, broker.address, broker.network
        );
        self.by_address
            .insert(broker.address.clone(), Registration::new(broker, now));
        Ok(())
    }

    /// Ends a broker's lease, if it has one.
    pub fn leave(&self, id: u64) {
        self.remove("left", |lease| lease.broker.id == id);
    }

    /// Frees the leases that have run out. Until then they are only hidden.
    pub fn sweep(&self, now: Instant) {
        self.remove("stopped renewing its lease", |lease| lease.expires <= now);
    }

    /// The live brokers of one network, least loaded first.
    pub fn of(&self, network: &str, now: Instant) -> Vec<BrokerInfo> {
        let mut ranked: Vec<_> = (self.by_address.iter())
            .filter(|lease| lease.expires > now && lease.broker.network == network)
            .map(|lease| (lease.load(), lease.broker.clone()))
            .collect();
        ranked.sort_by_key(|(load, broker)| (*load, broker.id));
        ranked.into_iter().map(|(_, broker)| broker).collect()
    }

    /// The brokers for one client, best first: those of `preferred`, or of the only network there
    /// is. The client counts toward the first one's load, so that a burst of clients is spread.
    pub fn refer(&self, preferred: &str, now: Instant) -> Result<Vec<BrokerInfo>, NoBroker> {
        let _turn = self.turn.lock();
        let mut brokers = self.of(preferred, now);
        if brokers.is_empty() {
            let networks: BTreeSet<_> = (self.by_address.iter())
                .filter(|lease| lease.expires > now)
                .map(|lease| lease.broker.network.clone())
                .collect();
            if networks.len() > 1 {
                return Err(NoBroker::OtherNetworks(preferred.to_owned()));
            }
            brokers.extend(networks.iter().flat_map(|only| self.of(only, now)));
        }
        let best = brokers.first().ok_or(NoBroker::Empty)?;
        if let Some(mut lease) = self.by_address.get_mut(&best.address) {
            lease.referred = lease.referred.saturating_add(1);
        }
        Ok(brokers)
    }

    fn remove(&self, reason: &str, is_over: impl Fn(&Registration) -> bool) {
        self.by_address.retain(|address, lease| {
            let over = is_over(lease);
            if over {
                info!("broker {:016x} at {address} {reason}", lease.broker.id);
            }
            !over
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broker(id: u64, network: &str, clients: u32) -> BrokerInfo {
        BrokerInfo {
            id,
            network: network.into(),
            address: Address::new("127.0.0.1", id as u16).unwrap(),
            clients,
        }
    }

    fn holding(brokers: impl IntoIterator<Item = BrokerInfo>) -> (Registrations, Instant) {
        let (leases, now) = (Registrations::default(), Instant::now());
        for broker in brokers {
            leases.register(broker, now).unwrap();
        }
        (leases, now)
    }

    fn ids(brokers: Vec<BrokerInfo>) -> Vec<u64> {
        brokers.iter().map(|broker| broker.id).collect()
    }

    #[test]
    fn a_lease_ends_within_five_seconds_unless_it_is_renewed() {
        let (leases, start) = holding([broker(1, "n", 0), broker(2, "n", 0)]);
        let after = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(ids(leases.of("n", after(3))), [1, 2]);
        leases.register(broker(2, "n", 0), after(3)).unwrap();
        assert_eq!(ids(leases.of("n", after(5))), [2]);
        assert_eq!(leases.refer("n", after(8)), Err(NoBroker::Empty));
    }

    #[test]
    fn a_restarted_broker_replaces_its_former_self_whose_leaving_changes_nothing() {
        let restarted = BrokerInfo {
            id: 9,
            ..broker(1, "n", 0)
        };
        let (leases, now) = holding([broker(1, "n", 0), restarted]);
        leases.leave(1);
        assert_eq!(ids(leases.of("n", now)), [9]);
    }

    #[test]
    fn a_broker_whose_address_changes_is_listed_once() {
        let moved = BrokerInfo {
            id: 1,
            ..broker(2, "n", 0)
        };
        let (leases, now) = holding([broker(1, "n", 0), moved.clone()]);
        assert_eq!(leases.of("n", now), [moved]);
    }

    #[test]
    fn a_burst_of_clients_levels_the_loads() {
        let (leases, now) = holding([broker(1, "n", 3), broker(2, "n", 0), broker(3, "n", 1)]);
        let firsts: Vec<_> = (0..8)
            .map(|_| leases.refer("n", now).unwrap()[0].id)
            .collect();
        assert_eq!(firsts, [2, 2, 3, 2, 3, 1, 2, 3]);
    }

    #[test]
    fn a_referral_counts_once_and_is_forgotten_if_the_client_never_arrives() {
        let (leases, now) = holding([broker(1, "n", 0)]);
        let load_after_reporting = |clients| {
            leases.register(broker(1, "n", clients), now).unwrap();
            leases.by_address.iter().map(|at| at.load()).sum::<u64>()
        };
        for _ in 0..5 {
            leases.refer("n", now).unwrap();
        }
        assert_eq!(load_after_reporting(3), 5);
        assert_eq!(load_after_reporting(3), 3);
    }

    #[test]
    fn clients_get_the_preferred_network_or_the_only_one() {
        let (leases, now) = holding([broker(1, "lab", 0)]);
        assert_eq!(leases.refer("default", now).map(ids), Ok(vec![1]));
        leases.register(broker(2, "plant", 0), now).unwrap();
        assert_eq!(leases.refer("plant", now).map(ids), Ok(vec![2]));
        let refusal = NoBroker::OtherNetworks("default".into());
        assert_eq!(leases.refer("default", now), Err(refusal));
    }

    #[test]
    fn a_full_directory_still_renews_and_has_room_again_after_a_sweep() {
        let (leases, now) = holding((1..=MAX_LEASES as u64).map(|id| broker(id, "n", 0)));
        assert_eq!(leases.register(broker(5000, "n", 0), now), Err(Full));
        assert_eq!(leases.register(broker(1, "n", 7), now), Ok(()));
        leases.sweep(now + LEASE);
        assert_eq!(leases.register(broker(5000, "n", 0), now + LEASE), Ok(()));
    }
}
