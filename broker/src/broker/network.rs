//! Listening on a port, and joining a network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::timeout;
use tracing::info;
use trefoil_proto::address::Address;
use trefoil_proto::listen;

use super::{Broker, ListenError};
use crate::transport::grpc::{self, Member};
use crate::transport::{Whereabouts, tcp, udp};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a broker listens, and which network it joins.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Listen {
    /// The port for clients and peers alike; 0 takes a free one.
    pub port: u16,
    /// The address to listen on. By default loopback, or every interface if `brokers` or
    /// `directory` names another machine.
    pub bind: Option<IpAddr>,
    /// The address that others are given, if not the one at which they reach this broker.
    pub advertise: Option<Address>,
    /// Brokers to link to, and through them all that they know. They need not be up yet.
    pub brokers: Vec<Address>,
    /// A directory to register with.
    pub directory: Option<Address>,
}

impl Listen {
    /// On loopback at this port, on its own.
    pub fn port(port: u16) -> Self {
        Self {
            port,
            ..Self::default()
        }
    }

    /// The wildcard that the named machines can reach, unless all are this one.
    async fn wildcard(&self) -> Option<IpAddr> {
        let mut wildcard = None;
        for address in self.brokers.iter().chain(&self.directory) {
            let found = timeout(RESOLVE_TIMEOUT, address.resolve())
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default();
            if found.is_empty() {
                wildcard.get_or_insert(Ipv4Addr::UNSPECIFIED.into());
            } else if found.iter().any(|found| !found.ip().is_loopback()) {
                if found.iter().all(SocketAddr::is_ipv6) {
                    return Some(Ipv6Addr::UNSPECIFIED.into());
                }
                wildcard = Some(Ipv4Addr::UNSPECIFIED.into());
            }
        }
        wildcard
    }
}

impl Broker {
    /// Serves clients and peers on a port, and starts to join the network. Returns the address.
    pub async fn listen(&self, options: Listen) -> Result<SocketAddr, ListenError> {
        let (door, hub) = (&self.door, &self.door.hub);
        if let Some(address) = options
            .advertise
            .clone()
            .filter(|address| address.ip().is_some_and(|ip| ip.is_unspecified()))
        {
            return Err(ListenError::Wildcard(address));
        }
        let chosen = match options.bind {
            Some(ip) => Some(ip),
            None => options.wildcard().await,
        };
        let ip = chosen.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let failed = |cause| ListenError::Bind {
            address: SocketAddr::new(ip, options.port).to_string(),
            cause,
        };
        let listener = bind(ip, options.port)?;
        let listening = listener.0.local_addr().map_err(failed)?;
        // Loopback has a second address on the machines that have IPv6.
        let second = chosen
            .is_none()
            .then(|| bind(Ipv6Addr::LOCALHOST.into(), listening.port()).ok())
            .flatten();

        let whereabouts = Arc::new(Whereabouts {
            listening,
            advertised: options.advertise,
        });
        door.native
            .whereabouts
            .set(whereabouts.clone())
            .map_err(|_| ListenError::Already)?;
        let member = Member {
            hub: hub.clone(),
            stored: door.stored.clone(),
            whereabouts,
        };
        let services = grpc::Services::new(member.clone()).await.map_err(failed)?;
        let also = if second.is_some() {
            format!(" and [::1]:{}", listening.port())
        } else {
            String::new()
        };
        info!(
            "listening on {listening}{also} as broker {} of network {:?}",
            hub.id, hub.config.network
        );

        grpc::keep_dialling(&member);
        let has_store = door.stored.store().is_some();
        hub.visit(|node| {
            node.awaits_store = has_store;
            node.start_joining(options.directory.is_some(), hub.uptime());
            node.mesh.name(options.brokers);
        });
        door.stored
            .join_at(&member.whereabouts.address(Ipv4Addr::LOCALHOST.into()));
        for (listener, socket) in [listener].into_iter().chain(second) {
            hub.spawn(udp::accept(socket, door.clone()));
            door.keep_open(tcp::accept(listener, door.clone(), services.clone()));
        }
        if let Some(directory) = options.directory {
            hub.spawn(
                door.finishing
                    .track_future(grpc::stay_registered(member, directory)),
            );
        }
        Ok(listening)
    }
}

/// Takes one port number for both TCP and UDP.
fn bind(ip: IpAddr, port: u16) -> Result<(TcpListener, udp::Socket), ListenError> {
    let failed = |address: String, cause| ListenError::Bind { address, cause };
    let failed_tcp = |cause| failed(SocketAddr::new(ip, port).to_string(), cause);
    // A port that the system picks for TCP may be taken for UDP.
    let mut retries = if port == 0 { 16 } else { 0 };
    loop {
        let listener = listen::bind(ip, port).map_err(failed_tcp)?;
        let address = listener.local_addr().map_err(failed_tcp)?;
        match udp::Socket::bind(address) {
            Ok(socket) => return Ok((listener, socket)),
            Err(_) if retries > 0 => retries -= 1,
            Err(cause) => return Err(failed(format!("{address} (UDP)"), cause)),
        }
    }
}
