//! The sockets that a broker listens on: which addresses a port stands for, and taking them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use tokio::net::{TcpListener, lookup_host};
use trefoil_proto::address::{Address, AddressError};
use trefoil_proto::listen;

use super::ListenError;
use crate::transport::udp;

/// A further place at which a broker serves every protocol. Port 0 takes a free one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListenAddress {
    /// `PORT`: on the same interfaces as the broker's own port.
    Port(u16),
    /// `:PORT`: on every interface.
    Everywhere(u16),
    /// `HOST:PORT`: on the addresses of a name, or on one IP address without brackets.
    Host(String, u16),
}

/// The text is no [`ListenAddress`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ListenAddressError(String);

impl FromStr for ListenAddress {
    type Err = ListenAddressError;

    fn from_str(text: &str) -> Result<Self, ListenAddressError> {
        Self::parse(text).map_err(ListenAddressError)
    }
}

impl ListenAddress {
    fn parse(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write PORT, :PORT, HOST:PORT or [IPV6]:PORT, with a port up to 65535";
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) => (Some(host), port),
            None => (None, text.trim()),
        };
        let port = port.parse().map_err(|_| FORMS)?;
        match host {
            None => Ok(Self::Port(port)),
            Some("") => Ok(Self::Everywhere(port)),
            Some(host) if host.contains(':') && !host.starts_with('[') => Err(FORMS.to_owned()),
            Some(host) => Address::new(host, 1)
                .map(|address| Self::Host(address.host().to_owned(), port))
                .map_err(|error: AddressError| error.to_string()),
        }
    }
}

/// One port number on one address.
pub struct Port {
    pub address: SocketAddr,
    pub tcp: TcpListener,
    pub udp: Option<udp::DatagramSocket>,
}

impl ListenAddress {
    /// `own` is the address that was chosen for the broker's own port.
    pub(super) async fn bind(
        &self,
        own: Option<IpAddr>,
        with_udp: bool,
    ) -> Result<Vec<Port>, ListenError> {
        match self {
            Self::Port(port) => bind_chosen(own, *port, with_udp),
            Self::Everywhere(port) => bind(Ipv6Addr::UNSPECIFIED.into(), *port, with_udp)
                .or_else(|error| match is_taken(&error) {
                    true => Err(error),
                    false => bind(Ipv4Addr::UNSPECIFIED.into(), *port, with_udp),
                })
                .map(|port| vec![port]),
            Self::Host(host, port) => {
                let found = lookup_host((host.as_str(), *port)).await;
                let found = found.map_err(|cause| failed(format!("{host}:{port}"), cause))?;
                let mut ips: Vec<_> = found.map(|address| address.ip()).collect();
                ips.sort_unstable();
                ips.dedup();
                let (mut ports, mut failure) = (Vec::<Port>::new(), None);
                for ip in ips {
                    let number = ports.first().map_or(*port, |first| first.address.port());
                    match bind(ip, number, with_udp) {
                        Ok(port) => ports.push(port),
                        Err(error) if is_taken(&error) => return Err(error),
                        // A name may also stand for addresses that this machine lacks.
                        Err(error) => failure = failure.or(Some(error)),
                    }
                }
                failure.filter(|_| ports.is_empty()).map_or(Ok(ports), Err)
            }
        }
    }
}

/// Takes a port on `ip`, or else on loopback. There is always a first one.
pub fn bind_chosen(
    ip: Option<IpAddr>,
    port: u16,
    with_udp: bool,
) -> Result<Vec<Port>, ListenError> {
    let first = bind(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), port, with_udp)?;
    // Loopback has a second address on the machines that have IPv6.
    let second = match ip {
        None => bind(Ipv6Addr::LOCALHOST.into(), first.address.port(), with_udp).ok(),
        Some(_) => None,
    };
    Ok([first].into_iter().chain(second).collect())
}

/// The addresses, for the log.
pub fn describe(ports: &[Port]) -> String {
    let all: Vec<_> = ports.iter().map(|port| port.address.to_string()).collect();
    all.join(" and ")
}

fn bind(ip: IpAddr, port: u16, with_udp: bool) -> Result<Port, ListenError> {
    let failed_tcp = |cause| failed(SocketAddr::new(ip, port).to_string(), cause);
    // A port that the system picks for TCP may be taken for UDP.
    let mut retries = if port == 0 { 16 } else { 0 };
    loop {
        let tcp = listen::bind(ip, port).map_err(failed_tcp)?;
        let address = tcp.local_addr().map_err(failed_tcp)?;
        match with_udp
            .then(|| udp::DatagramSocket::bind(address))
            .transpose()
        {
            Ok(udp) => return Ok(Port { address, tcp, udp }),
            Err(_) if retries > 0 => retries -= 1,
            Err(cause) => return Err(failed(format!("{address} (UDP)"), cause)),
        }
    }
}

fn failed(address: String, cause: io::Error) -> ListenError {
    ListenError::Bind { address, cause }
}

fn is_taken(error: &ListenError) -> bool {
    matches!(error, ListenError::Bind { cause, .. } if cause.kind() == io::ErrorKind::AddrInUse)
}
