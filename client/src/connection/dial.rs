//! Finding a broker and shaking hands with it.

use std::collections::{HashSet, VecDeque};
use std::{io, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};
use trefoil_proto::backoff::Backoff;
use trefoil_proto::bus::{self, request, response};
use trefoil_proto::{PROTO_VERSION, frame};
use uuid::Uuid;

use crate::terms::{BrokerTerms, within};
use crate::{Address, Endpoint, Error, ErrorCode, Options, Result, Stream};

/// A broker that is starting takes a few seconds to answer.
const ATTEMPT: Duration = Duration::from_secs(6);
/// For the first round after a loss, so that one frozen broker does not hold up the others.
const QUICK_ATTEMPT: Duration = Duration::from_secs(1);
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// A connection that breaks sooner than this does not reset the back-off.
const STEADY: Duration = Duration::from_secs(2);
const MAX_TRIES_PER_ROUND: usize = 64;
const MAX_SHAKEHAND_BYTES: usize = 1 << 20;
const DIRECTORY: &str = "this is a directory";
const PLAINTEXT_PASSWORD: &str = "the password would go there unencrypted; use TLS, or \
    allow_plaintext_password, which in a command is --allow-plaintext-password";

/// A connection that a broker has accepted.
pub(super) struct Dialled {
    pub stream: Box<dyn Stream>,
    pub broker: String,
}

pub(super) struct Dialer {
    handshake: Bytes,
    /// The handshake has a password, which must not leave this machine unencrypted.
    guards_password: bool,
    #[cfg(feature = "tls")]
    trust: Option<crate::Trust>,
    given: Vec<Endpoint>,
    /// The network's brokers, as last told.
    learned: Vec<Endpoint>,
    /// Where the latest connection led.
    last: Option<Endpoint>,
    connected_at: Instant,
    backoff: Backoff,
    /// What went wrong at each place in the latest round.
    failures: Vec<String>,
}

impl Dialer {
    pub fn new(options: &Options) -> Result<Self> {
        let handshake = bus::Handshake {
            proto_version: PROTO_VERSION,
            client_version: env!("CARGO_PKG_VERSION").to_owned(),
            peer_name: options.name.clone(),
            timeout_ms: options.timeout.as_micros().div_ceil(1000) as u32,
            instance: Bytes::copy_from_slice(Uuid::new_v4().as_bytes()),
            user: options.login.user.clone(),
            password: options.login.password.clone(),
            ..Default::default()
        };
        let request = bus::Request::new(0, request::Payload::Handshake(handshake));
        within(request.encoded_len(), frame::MAX_HANDSHAKE_BYTES)?;
        Ok(Self {
            handshake: frame::of(&request),
            guards_password: !options.login.password.is_empty()
                && !options.allow_plaintext_password,
            #[cfg(feature = "tls")]
            trust: options.trust.clone(),
            given: options.endpoints.clone(),
            learned: Vec::new(),
            last: None,
            connected_at: Instant::now(),
            backoff: Backoff::jittered(MIN_BACKOFF, MAX_BACKOFF),
            failures: Vec::new(),
        })
    }

    /// Tries each given endpoint once.
    pub async fn first(&mut self) -> Result<(Dialled, BrokerTerms)> {
        if self.given.is_empty() {
            return Err(Error::Unreachable("no endpoint was given".to_owned()));
        }
        self.round(self.given.clone(), ATTEMPT).await
    }

    /// Tries every known place until one accepts, or none does and one has refused the login.
    /// After an `orderly` end it starts at once.
    pub async fn again(&mut self, orderly: bool) -> Result<(Dialled, BrokerTerms)> {
        let steady = self.connected_at.elapsed() >= STEADY;
        if steady {
            self.backoff = Backoff::jittered(MIN_BACKOFF, MAX_BACKOFF);
        }
        if !(orderly && steady) {
            sleep(self.backoff.pause()).await;
        }
        let mut limit = QUICK_ATTEMPT;
        loop {
            // Shuffled, so that the clients of a dead broker do not all land on the same one.
            let mut places = self.learned.clone();
            fastrand::shuffle(&mut places);
            places.extend_from_slice(&self.given);
            let last = self.last.as_ref().map(Endpoint::to_string);
            places.sort_by_cached_key(|place| Some(place.to_string()) == last);
            match self.round(places, limit).await {
                Err(error) if !is_final(&error) => {}
                outcome => return outcome,
            }
            limit = ATTEMPT.min(limit * 2);
            sleep(self.backoff.pause()).await;
        }
    }

    /// The network's brokers, the present one first.
    pub fn learned(&self) -> Vec<Endpoint> {
        self.learned.clone()
    }

    /// Why no broker has been found.
    pub fn failure(&self) -> Error {
        if self.failures.is_empty() {
            return Error::Unreachable("none answered in time".to_owned());
        }
        Error::Unreachable(self.failures.join("; "))
    }

    async fn round(
        &mut self,
        places: Vec<Endpoint>,
        limit: Duration,
    ) -> Result<(Dialled, BrokerTerms)> {
        let mut places = VecDeque::from(places);
        let (mut tried, mut failures, mut refusal) = (HashSet::new(), Vec::new(), None);
        while let Some(place) = places.pop_front() {
            if tried.len() == MAX_TRIES_PER_ROUND || !tried.insert(place.to_string()) {
                continue;
            }
            let attempt = timeout(limit, self.attempt(&place)).await;
            let attempt = attempt.unwrap_or_else(|_| Err(format!("no answer in {limit:?}")));
            let (link, mut shakehand) = match attempt {
                Ok(answered) => answered,
                Err(cause) => {
                    failures.push(format!("{place}: {cause}"));
                    continue;
                }
            };
            let Some(error) = shakehand.error.take().map(Error::refused) else {
                self.last = Some(place);
                self.connected_at = Instant::now();
                self.failures.clear();
                self.learn(&shakehand.brokers);
                return Ok((link, BrokerTerms::of(&shakehand)));
            };
            let mut named = siblings(&place, &shakehand.brokers);
            if error.code() != Some(ErrorCode::UseABroker) {
                failures.push(format!("{place}: {error}"));
                refusal = refusal.filter(is_final).or(Some(error));
            } else if shakehand.brokers.is_empty() {
                failures.push(format!("{place}: {DIRECTORY}, and it knows no broker"));
            } else if named.is_empty() {
                failures.push(format!("{place}: {DIRECTORY}; give a broker's address"));
            } else {
                named.extend(places);
                places = named.into();
            }
        }
        self.failures = failures;
        Err(refusal.unwrap_or_else(|| self.failure()))
    }

    async fn attempt(&self, place: &Endpoint) -> Result<(Dialled, bus::Shakehand), String> {
        let stream = self.open(place).await.map_err(|error| error.to_string())?;
        shake_hands(stream, place, &self.handshake).await
    }

    async fn open(&self, place: &Endpoint) -> io::Result<Box<dyn Stream>> {
        #[cfg(feature = "tls")]
        if let Some(trust) = &self.trust {
            return trust.connect(place).await;
        }
        let is_near = |host| Address::new(host, 1).is_ok_and(|it| it.is_loopback());
        if self.guards_password && !place.0.plaintext_host().is_none_or(is_near) {
            return Err(io::Error::other(PLAINTEXT_PASSWORD));
        }
        place.0.connect().await
    }

    /// Takes the latest broker's list. Earlier names are kept behind it, since a broker that has
    /// just started knows few.
    pub fn learn(&mut self, brokers: &[String]) {
        let Some(place) = &self.last else {
            return;
        };
        let mut named = siblings(place, brokers);
        named.insert(0, place.clone());
        named.append(&mut self.learned);
        let mut seen = HashSet::new();
        named.retain(|place| seen.insert(place.to_string()));
        named.truncate(MAX_TRIES_PER_ROUND / 2);
        self.learned = named;
    }
}

/// Trying again would only add to the broker's count of failed logins.
fn is_final(refusal: &Error) -> bool {
    refusal.code() == Some(ErrorCode::NotAllowed)
}

/// These addresses, by the transport of the `place` that named them.
fn siblings(place: &Endpoint, brokers: &[String]) -> Vec<Endpoint> {
    let named = brokers.iter().take(MAX_TRIES_PER_ROUND);
    named
        .filter_map(|address| place.0.sibling(address.parse().ok()?))
        .collect()
}

async fn shake_hands(
    mut stream: Box<dyn Stream>,
    place: &Endpoint,
    handshake: &[u8],
) -> Result<(Dialled, bus::Shakehand), String> {
    const STRANGER: &str = "what answers there is not a Trefoil broker";
    let io = |error: io::Error| match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection without an answer".to_owned(),
        _ => error.to_string(),
    };
    stream.write_all(handshake).await.map_err(io)?;
    stream.flush().await.map_err(io)?;
    let shakehand = loop {
        let body = frame::read(&mut stream, MAX_SHAKEHAND_BYTES).await;
        let body = body.map_err(io)?.map_err(|_| STRANGER)?;
        match bus::Response::decode(body).map_err(|_| STRANGER)?.payload {
            Some(response::Payload::Shakehand(shakehand)) => break shakehand,
            Some(response::Payload::Err(error)) => {
                break bus::Shakehand {
                    error: Some(error),
                    ..Default::default()
                };
            }
            _ => {}
        }
    };
    let broker = place.to_string();
    Ok((Dialled { stream, broker }, shakehand))
}
