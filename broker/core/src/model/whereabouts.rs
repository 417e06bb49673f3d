//! The address that a broker gives to others.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use trefoil_proto::address::Address;

/// Where others can find this broker.
#[derive(Debug)]
pub struct Whereabouts {
    pub listening: SocketAddr,
    pub advertised: Option<Address>,
}

impl Whereabouts {
    /// The address to give on a connection whose near end is `local_ip`. It is never a wildcard.
    pub fn address(&self, local_ip: IpAddr) -> Address {
        let ip = match (self.listening.ip(), local_ip.to_canonical()) {
            (bound, _) if !bound.is_unspecified() => bound,
            // The other side puts our address in place of loopback if it is on another machine.
            (IpAddr::V4(_), IpAddr::V6(_)) => Ipv4Addr::LOCALHOST.into(),
            (_, reached) => reached,
        };
        self.advertised
            .clone()
            .unwrap_or_else(|| SocketAddr::new(ip, self.listening.port()).into())
    }
}
