//! `HOST:PORT` as people type it, and connecting to every address that it resolves to.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::{fmt, io, str::FromStr, time::Duration};

use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;

/// How long one resolved address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_HOST_BYTES: usize = 253;

/// A host (a name, an IPv4 or an IPv6 address) and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: String,
    port: u16,
}

/// Why some text is no [`Address`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// There is only a host.
    #[error("{0:?} has no port; write HOST:PORT, or [HOST]:PORT for IPv6")]
    NoPort(String),
    /// There is only a port.
    #[error("\"{0}\" has no host; write HOST:PORT, such as 127.0.0.1:{0}")]
    NoHost(u16),
    /// It has a scheme, such as `http://`.
    #[error("{0:?} is a URL; write only its HOST:PORT")]
    Url(String),
    /// The port is not a number in range.
    #[error("{0:?} is not a port from 1 to 65535")]
    BadPort(String),
    /// The host is empty or has characters that no host has.
    #[error("{0:?} is not a host name or an IP address")]
    BadHost(String),
}

impl Address {
    /// An IPv6 `host` may be in brackets.
    pub fn new(host: &str, port: u16) -> Result<Self, AddressError> {
        refuse_url(host)?;
        let bare = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        let bare = bare.unwrap_or(host);
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let is_name =
            |text: &str| (1..=MAX_HOST_BYTES).contains(&text.len()) && text.bytes().all(in_name);
        let (ip, zone) = bare.split_once('%').unwrap_or((bare, "0"));
        if !(is_name(bare) || ip.parse::<Ipv6Addr>().is_ok() && is_name(zone)) {
            return Err(AddressError::BadHost(host.to_owned()));
        }
        if port == 0 {
            return Err(AddressError::BadPort(port.to_string()));
        }
        Ok(Self {
            host: bare.to_owned(),
            port,
        })
    }

    /// The host, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The host, if it is an IP address.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Whether the host is spelled as this machine's loopback. Names are not resolved.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.is_loopback())
    }
}

/// How Trefoil's own crates reach an [`Address`]. As a trait, it stays out of the API that
/// re-exports the type.
pub trait Reachable {
    /// This address for use on another machine, which reaches the one that holds it at `holder`.
    /// Loopback means nothing there, so it becomes `holder`.
    fn through(&self, holder: IpAddr) -> Self;

    /// Whether the host stands for every interface, which nobody can dial.
    fn is_wildcard(&self) -> bool;

    /// Every socket address that the host resolves to.
    fn resolve(&self) -> impl Future<Output = io::Result<Vec<SocketAddr>>> + Send;

    /// Connects to the first resolved address that answers, with `TCP_NODELAY` set.
    /// If none does, the error is the first one's.
    fn connect(&self) -> impl Future<Output = io::Result<TcpStream>> + Send;
}

impl Reachable for Address {
    fn through(&self, holder: IpAddr) -> Self {
        if self.is_loopback() && !holder.to_canonical().is_loopback() {
            SocketAddr::new(holder, self.port).into()
        } else {
            self.clone()
        }
    }

    fn is_wildcard(&self) -> bool {
        (self.ip()).is_some_and(|ip| ip.to_canonical().is_unspecified())
    }

    async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        // Many hosts files give `localhost` only one of its two addresses.
        if self.host.eq_ignore_ascii_case("localhost") {
            let both = [IpAddr::from([127, 0, 0, 1]), Ipv6Addr::LOCALHOST.into()];
            return Ok(both.map(|ip| SocketAddr::new(ip, self.port)).into());
        }
        Ok(lookup_host((self.host.as_str(), self.port))
            .await?
            .collect())
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        race(self.resolve().await?, connect_to).await
    }
}

/// The first `attempt` to succeed. Each has a head start on the next, and the error is the first.
pub async fn race<T: Send + 'static, F>(
    addresses: Vec<SocketAddr>,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T>
where
    F: Future<Output = io::Result<T>> + Send + 'static,
{
    let (mut untried, mut attempts, mut error) = (addresses.into_iter(), JoinSet::new(), None);
    loop {
        if let Some(next) = untried.next() {
            attempts.spawn(attempt(next));
        }
        let finished = tokio::select! {
            finished = attempts.join_next() => finished,
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => continue,
        };
        match finished.transpose()? {
            Some(Ok(found)) => return Ok(found),
            Some(Err(failure)) => error = error.or(Some(failure)),
            None => return Err(error.unwrap_or(io::Error::other("the host has no address"))),
        }
    }
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    // Dialling a free local port over and over ends in a socket that is connected to itself.
    if stream.local_addr()? == address {
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn refuse_url(text: &str) -> Result<(), AddressError> {
    match text.contains("://") {
        true => Err(AddressError::Url(text.to_owned())),
        false => Ok(()),
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        refuse_url(text)?;
        if let Ok(port) = text.parse() {
            return Err(AddressError::NoHost(port));
        }
        let (host, port) = text
            .rsplit_once(':')
            .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
            .ok_or_else(|| AddressError::NoPort(text.to_owned()))?;
        let port = port
            .parse()
            .map_err(|_| AddressError::BadPort(port.to_owned()))?;
        Self::new(host, port)
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().to_canonical().to_string(),
            port: address.port(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_ip_address_round_trip() {
        for text in [
            "127.0.0.1:7000",
            "[::1]:7000",
            "[fe80::1%eth0]:1",
            "plant-3.example:65535",
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let error = |text: &str| text.parse::<Address>().unwrap_err();
        assert_eq!(error("host"), AddressError::NoPort("host".into()));
        assert_eq!(error("7000"), AddressError::NoHost(7000));
        for url in ["http://host:7000/", "mqtt://host", "tcp://[::1]:7000"] {
            assert_eq!(error(url), AddressError::Url(url.into()));
        }
        assert_eq!(error("::1"), AddressError::NoPort("::1".into()));
        assert_eq!(error("host:70000"), AddressError::BadPort("70000".into()));
        assert_eq!(error("host:0"), AddressError::BadPort("0".into()));
        assert_eq!(error(":7000"), AddressError::BadHost(String::new()));
        assert_eq!(error("a\x1bb:7000"), AddressError::BadHost("a\x1bb".into()));
    }

    #[test]
    fn loopback_is_rewritten_only_for_another_machine() {
        let local: Address = "127.0.0.1:7000".parse().unwrap();
        assert_eq!(
            local.through([192, 0, 2, 1].into()).to_string(),
            "192.0.2.1:7000"
        );
        assert_eq!(local.through(Ipv6Addr::LOCALHOST.into()), local);
    }

    #[test]
    fn fuzz_address() {
        let samples = [
            "127.0.0.1:7000",
            "[::1]:7000",
            "[fe80::1%eth0]:1",
            "plant-3.example:65535",
        ];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            let text = String::from_utf8_lossy(input);
            let parsed = text.parse::<Address>();
            let shown = parsed
                .as_ref()
                .map_or_else(ToString::to_string, ToString::to_string);
            assert!(!shown.contains(char::is_control), "{shown:?}");
            if let Ok(socket) = text.parse::<SocketAddr>()
                && socket.port() != 0
                && text.len() < MAX_HOST_BYTES
            {
                assert_eq!(parsed.as_ref().map(Address::port), Ok(socket.port()));
            }
            parsed
                .map(|address| assert_eq!(shown.parse(), Ok(address)))
                .is_ok()
        });
    }
}
