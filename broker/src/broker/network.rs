//! Listening on a port, and joining a network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::{info, warn};
use trefoil_core::model::Whereabouts;
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::security::{Callers, ClusterSecret, IpRange, Security, Tls};
use trefoil_streams::hub::NodeLock;

use super::ports::{self, ListenAddress, Port};
use super::{Broker, ListenError};
use crate::transport::grpc::{self, LocalBroker};
use crate::transport::tcp::{self, Acceptor};
use crate::transport::udp;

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
    /// Further places at which every protocol is served. Others are told only of `port`.
    pub also: Vec<ListenAddress>,
    /// A port for the Hop protocol, on the same interfaces as `port`; 0 takes a free one.
    pub hop: Option<u16>,
    /// Serves TLS on every port, dials with it, and refuses plaintext from other machines.
    pub tls: Option<Tls>,
    /// What other brokers and the directory have to prove. A broker with users needs one.
    pub cluster_secret: Option<ClusterSecret>,
    /// Whom a broker without users serves, besides private addresses and the machines of `brokers`.
    pub allow_from: Vec<IpRange>,
    /// Serves UDP, which cannot be encrypted, even with users or TLS. Without them it always does.
    pub udp: bool,
}

/// Where a broker listens besides its own port.
pub(super) struct Further {
    also: Vec<SocketAddr>,
    hop: Option<SocketAddr>,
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
            let found = timeout(RESOLVE_TIMEOUT, address.resolve()).await;
            let found = found.ok().and_then(Result::ok).unwrap_or_default();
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
        let (admission, hub) = (&self.admission, &self.admission.hub);
        if let Some(address) = options.advertise.clone().filter(Reachable::is_wildcard) {
            return Err(ListenError::Wildcard(address));
        }
        let has_users = hub.access.has_users();
        if has_users && !options.allow_from.is_empty() {
            warn!("--allow-from has no effect with --users: a user may log in from any address");
        }
        if has_users && options.cluster_secret.is_none() {
            return Err(ListenError::NoClusterSecret);
        }
        let with_udp = options.udp || !(has_users || options.tls.is_some());
        let chosen = match options.bind {
            Some(ip) => Some(ip),
            None => options.wildcard().await,
        };
        // Every port is taken before anything is served, so that a failure leaves nothing behind.
        let own = ports::bind_chosen(chosen, options.port, with_udp)?;
        let mut further = Vec::new();
        for address in &options.also {
            further.push(address.bind(chosen, with_udp).await?);
        }
        let hop = (options.hop).map_or(Ok(Vec::new()), |port| {
            ports::bind_chosen(chosen, port, false)
        })?;
        if !cfg!(feature = "hop") && options.hop.is_some() {
            return Err(ListenError::NoHop);
        }
        let listening = own[0].address;
        let failed = |cause| ListenError::Bind {
            address: listening.to_string(),
            cause,
        };

        let whereabouts = Arc::new(Whereabouts {
            listening,
            advertised: options.advertise,
        });
        (hub.whereabouts.set(whereabouts.clone())).map_err(|_| ListenError::Already)?;
        // Peers may call on these adapters before any of their own clients comes.
        admission.adapters();
        if let Some(tls) = options.tls.clone() {
            hub.certificate_expiry
                .get_or_init(|| Box::new(move || tls.expires()));
        }
        let mut security = Security::new(options.tls, options.cluster_secret);
        if !has_users {
            security =
                security.limited_to(Callers::new(options.allow_from, options.brokers.clone()));
        }
        let security = Arc::new(security);
        let member = LocalBroker {
            hub: hub.clone(),
            stored: admission.stored.clone(),
            operations: admission.backend.operations.clone(),
            whereabouts,
            security: security.clone(),
            detours: Arc::default(),
        };
        let services = grpc::Services::new(member.clone()).await.map_err(failed)?;
        let (ports, id, network) = (ports::describe(&own), hub.id, &hub.config.network);
        info!("listening on {ports} as broker {id} of network {network:?}");
        for ports in &further {
            info!("also listening on {}", ports::describe(ports));
        }
        if !hop.is_empty() {
            info!("serving Hop on {}", ports::describe(&hop));
        }
        let mut all = own.iter().chain(further.iter().flatten());
        if let Some(port) = all.find(|port| !port.address.ip().to_canonical().is_loopback()) {
            warn_of_exposure(port, has_users, security.has_tls());
        }
        let first = |ports: &Vec<Port>| ports.first().map(|port| port.address);
        self.further.get_or_init(|| Further {
            also: further.iter().filter_map(first).collect(),
            hop: first(&hop),
        });

        grpc::keep_accepting_detours(&member);
        grpc::keep_dialling(&member);
        let has_store = admission.stored.store().is_some();
        hub.visit_state(|state| {
            state.awaits_store = has_store;
            (state.node).start_joining(options.directory.is_some(), hub.uptime());
            state.node.mesh_mut().name(options.brokers);
        });
        admission
            .stored
            .join_at(&member.whereabouts.address(Ipv4Addr::LOCALHOST.into()));
        let acceptor = Arc::new(Acceptor {
            admission: admission.clone(),
            services,
            security: security.clone(),
        });
        for port in own.into_iter().chain(further.into_iter().flatten()) {
            if let Some(socket) = port.udp {
                hub.spawn(udp::accept(socket, admission.clone(), security.clone()));
            }
            admission.keep_open(tcp::accept(port.tcp, acceptor.clone(), Acceptor::sort));
        }
        #[cfg(feature = "hop")]
        for port in hop {
            admission.keep_open(tcp::accept(port.tcp, acceptor.clone(), Acceptor::sort_hop));
        }
        if let Some(directory) = options.directory {
            let registered = grpc::stay_registered(member, directory);
            hub.spawn(admission.finishing.track_future(registered));
        }
        Ok(listening)
    }

    /// The address that was taken for each of [`Listen::also`].
    pub fn further_addresses(&self) -> &[SocketAddr] {
        self.further.get().map_or(&[], |further| &further.also)
    }

    /// The address that was taken for [`Listen::hop`].
    pub fn hop_address(&self) -> Option<SocketAddr> {
        self.further.get()?.hop
    }
}

/// For a port that other machines can reach.
fn warn_of_exposure(port: &Port, has_users: bool, has_tls: bool) {
    let address = port.address;
    if !has_users {
        warn!(
            "anybody who can reach {address} from a private or allowed address may read and write every topic; --users limits that"
        );
    } else if !has_tls {
        warn!("passwords reach {address} unencrypted; --tls-cert and --tls-key protect them");
    }
    if has_tls && port.udp.is_some() {
        warn!("UDP at {address} is not encrypted, and neither are the passwords sent by it");
    }
}
