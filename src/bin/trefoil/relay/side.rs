//! One of the two networks, and reaching it however long that takes.

use std::str::FromStr;
use std::time::Duration;

use anyhow::anyhow;
use tracing::warn;
use trefoil::{
    Address, AddressError, Client, Connecting, Connector, Endpoint, Error, ErrorCode, Events,
    Options, Result, Stream,
};
use trefoil_console::{ConsoleAccess, escaped};
use trefoil_proto::address::Reachable;
use trefoil_proto::backoff::Backoff;
use trefoil_proto::listen;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(derive_more::Display)]
#[display("{}", itertools::join(&brokers.0, ","))]
pub struct Side {
    brokers: BrokerList,
    access: ConsoleAccess,
}

#[derive(Clone)]
pub struct BrokerList(pub Vec<Address>);

impl Side {
    pub fn new(brokers: BrokerList, access: ConsoleAccess) -> Self {
        Self { brokers, access }
    }

    /// Whether there are rights that the relay could lack.
    pub fn has_user(&self) -> bool {
        self.access.login.is_some()
    }

    /// The client finds a broker again by itself, for ever.
    pub async fn connect(&self, label: &str) -> anyhow::Result<(Client, Events)> {
        let options = self.access.client("relay").give_up_after(Duration::MAX);
        let endpoints = self.brokers.0.iter().cloned().map(Given).map(Endpoint::new);
        let options = endpoints.fold(options, Options::endpoint);
        let connected = persist(label, async || options.clone().connect().await).await;
        let advice = self.access.login_advice();
        let tls = self
            .access
            .trust
            .as_ref()
            .map_or(", or add --tls if it asks for that", |_| "");
        connected.map_err(|error| self.refused(&format!("{error}; {advice}{tls}")))
    }

    /// Why the relay ends, after this side has refused something for good.
    pub fn refused(&self, error: &impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{self} refuses the relay: {}", escaped(&error))
    }

    /// As [`Self::refused`], with the `rights` that the relay needs here.
    pub fn lacks(&self, error: &Error, rights: &str) -> anyhow::Error {
        anyhow!("{}; its user there needs {rights}", self.refused(error))
    }
}

impl FromStr for BrokerList {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let addresses = text.split(',').map(|address| address.trim().parse());
        addresses.collect::<Result<_, _>>().map(Self)
    }
}

/// An address from which the client goes to no other. Those that a far broker names may, from this
/// end of a tunnel or a NAT, lead into the wrong network.
#[derive(derive_more::Display)]
struct Given(Address);

impl Connector for Given {
    fn connect(&self) -> Connecting<'_> {
        Box::pin(async {
            let stream = self.0.connect().await?;
            listen::tune(&stream)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }

    fn tls_host(&self) -> Option<&str> {
        Some(self.0.host())
    }
}

/// Repeats `attempt` until it succeeds, and logs each new reason for which it does not.
/// It gives up only for what is not allowed, which takes a person to mend.
pub async fn persist<T>(label: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (mut backoff, mut last) = (Backoff::new(FIRST_PAUSE, LONGEST_PAUSE), None);
    loop {
        let error = match attempt().await {
            Err(error) if error.code() != Some(ErrorCode::NotAllowed) => error,
            outcome => return outcome,
        };
        if last.as_ref() != Some(&error) {
            warn!("{label}: {}; trying on", escaped(&error));
        }
        tokio::time::sleep(backoff.pause()).await;
        last = Some(error);
    }
}
