//! Whom a server without a login serves: its own machine, private networks, and those it is told of.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::address::{Address, Reachable};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);
/// Strangers decide how often names are resolved again, so that happens once in this time.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);

/// IP addresses, written as `203.0.113.7`, `203.0.113.0/24`, `2001:db8::/32` or `any`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IpRange(Option<IpNet>);

/// The text is no [`IpRange`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("write an IP address, a network such as 203.0.113.0/24, or any")]
pub struct IpRangeError;

impl FromStr for IpRange {
    type Err = IpRangeError;

    fn from_str(text: &str) -> Result<Self, IpRangeError> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("any") {
            return Ok(Self(None));
        }
        let single = || text.parse().map(|ip: IpAddr| ip.to_canonical().into());
        let network = text.parse::<IpNet>().or_else(|_| single());
        network.map(|it| Self(Some(it))).map_err(|_| IpRangeError)
    }
}

impl IpRange {
    fn contains(self, ip: IpAddr) -> bool {
        self.0.is_none_or(|network| network.contains(&ip))
    }
}

/// The addresses that are served besides private ones.
#[derive(Debug)]
pub struct Callers {
    allowed: Vec<IpRange>,
    named: Vec<Address>,
    /// What `named` resolved to, and when.
    resolved: Mutex<(Vec<IpAddr>, Option<Instant>)>,
}

impl Callers {
    /// These ranges, and the machines of these servers.
    pub fn new(allowed: Vec<IpRange>, named: Vec<Address>) -> Self {
        Self {
            allowed,
            named,
            resolved: Mutex::default(),
        }
    }

    pub(super) async fn include(&self, ip: IpAddr) -> bool {
        let ip = ip.to_canonical();
        if is_private(ip) || self.allowed.iter().any(|range| range.contains(ip)) {
            return true;
        }
        let (ips, resolved_at) = &mut *self.resolved.lock().await;
        if resolved_at.is_none_or(|at| at.elapsed() >= RESOLVE_INTERVAL) {
            *ips = Box::pin(self.resolve()).await;
            *resolved_at = Some(Instant::now());
        }
        ips.contains(&ip)
    }

    async fn resolve(&self) -> Vec<IpAddr> {
        let resolve = |name: Address| async move { timeout(RESOLVE_TIMEOUT, name.resolve()).await };
        let answers = JoinSet::from_iter(self.named.iter().cloned().map(resolve)).join_all();
        let found = answers.await.into_iter().flatten().flatten().flatten();
        found.map(|address| address.ip().to_canonical()).collect()
    }
}

fn is_private(ip: IpAddr) -> bool {
    ip.is_loopback()
        || match ip {
            IpAddr::V4(ip) => ip.is_private() || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn served(callers: &Callers, ips: &str) -> Vec<bool> {
        let mut answers = Vec::new();
        for ip in ips.split(' ') {
            answers.push(callers.include(ip.parse().unwrap()).await);
        }
        answers
    }

    #[tokio::test]
    async fn private_allowed_and_named_addresses_are_served_and_no_others() {
        let allowed = ["198.51.100.0/25", " 2001:db8:1::7 "].map(|it| it.parse().unwrap());
        let callers = Callers::new(allowed.into(), vec!["203.0.113.5:7000".parse().unwrap()]);
        let inside = "127.0.0.2 ::1 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 fd00::1 fe80::1 \
            ::ffff:10.0.0.1 198.51.100.127 2001:db8:1::7 203.0.113.5 ::ffff:203.0.113.5";
        assert_eq!(served(&callers, inside).await, [true; 13]);
        let outside = "172.32.0.1 100.64.0.1 198.51.100.128 203.0.113.6 2001:db8:1::8 \
            ::ffff:192.0.2.1";
        assert_eq!(served(&callers, outside).await, [false; 6]);
        let everyone = Callers::new(vec!["ANY".parse().unwrap()], Vec::new());
        assert_eq!(served(&everyone, outside).await, [true; 6]);
    }

    #[test]
    fn other_text_is_no_range() {
        for text in ["", "example.com", "10.0.0.0/33", "10.0.0.1:7000"] {
            assert_eq!(text.parse::<IpRange>(), Err(IpRangeError), "{text}");
        }
    }
}
