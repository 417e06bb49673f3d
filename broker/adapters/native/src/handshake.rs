//! A connection's first frame, and the answer to it.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message;
use slotmap::Key;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use trefoil_adapter::model::Principal;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::{Client, NewClient, Stage};
use trefoil_proto::bus::{self, ErrorCode, request, response};
use trefoil_proto::{PROTO_VERSION, frame};

use super::responses;
use super::roster::BrokerNews;
use super::{Arrival, Native, Stream, WINDOW_BYTES, bad_request};

/// What this broker offers beyond the first version of the protocol.
const FEATURES: [&str; 14] = [
    "headers",
    "key-filter",
    "groups",
    "watch-subscribers",
    "undeclared",
    "require-subscriber",
    "unpub",
    "memory",
    "stored",
    "keys",
    "alter",
    "capture",
    "retained",
    "forward",
];

pub struct Accepted {
    pub client: Client,
    /// Its name and address, for the log.
    pub who: (std::sync::Arc<str>, Option<std::net::SocketAddr>),
    /// Each side promises a frame within this time.
    pub timeout: Option<Duration>,
    pub shakehand: Bytes,
    /// For a client that means to reconnect.
    pub roster: Option<BrokerNews>,
}

/// Reads the handshake and connects the client. An error holds the last words for it, if any.
pub async fn accept(
    native: &Native,
    stream: &mut impl Stream,
    arrival: Arrival,
) -> Result<Accepted, Option<Bytes>> {
    let hub = &native.hub;
    let patience = hub.config.handshake_timeout;
    let log = |fault: &bus::Error| {
        hub.log_closing(
            "refused the connection",
            None,
            arrival.remote,
            &fault.description,
        )
    };
    let late = |_| Err(Some(too_late(patience)));
    let (id, handshake) = timeout(patience, read(stream))
        .await
        .unwrap_or_else(late)
        .map_err(|fault| {
            fault
                .inspect(log)
                .map(|fault| responses::frame(0, response::Payload::Err(fault)))
        })?;
    let refuse = |fault| {
        log(&fault);
        Some(responses::refused_handshake(id, fault))
    };
    if handshake.proto_version != PROTO_VERSION {
        let description = format!(
            "protocol version {} is not spoken here; use version {PROTO_VERSION}",
            handshake.proto_version
        );
        return Err(refuse(bus::Error::new(
            ErrorCode::BadProtoVersion,
            description,
        )));
    }
    if handshake.client_version.is_empty() {
        return Err(refuse(bus::Error::new(
            ErrorCode::BadPeerVersion,
            "the Handshake has no client_version; give the client's own release",
        )));
    }

    // Only then does it know the users that the network stores.
    hub.reach(|stage| !matches!(stage, Stage::Joining { .. }))
        .await;
    let login = arrival.login(
        &handshake.peer_name,
        &handshake.user,
        handshake.password.as_bytes(),
    );
    let principal = match arrival.is_trusted {
        true => Ok(Principal::trusted(login.label)),
        false => hub.access.log_in(login).await,
    };
    let principal = principal.map_err(|refusal| refuse(responses::error_of(&refusal)))?;

    let is_another = !handshake.peer_name.is_empty() && *handshake.peer_name != *principal.name;
    let own_name = is_another.then(|| Refusal::excerpt(handshake.peer_name.as_bytes()).into());
    let who = (principal.name.clone(), arrival.remote);
    let new = NewClient {
        principal,
        instance: handshake.instance.to_vec(),
        encoding: native.encoding,
        lossy: arrival.lossy,
    };
    let roster = BrokerNews::new(native, arrival.clone());
    let client = Client::connect_as(hub, new).await;
    let client = client.map_err(|refusal| refuse(responses::error_of(&refusal)))?;
    let client = client.retaining_in(native.retained.clone());
    client.introduce("native", arrival.remote, own_name);
    let shakehand = bus::Shakehand {
        client_id: Some(client.id().data().as_ffi()),
        brokers: roster.brokers(native),
        features: FEATURES.map(str::to_owned).into(),
        max_data_bytes: hub.config.max_message_bytes as u32,
        window_bytes: WINDOW_BYTES as u32,
        ..responses::shakehand()
    };
    Ok(Accepted {
        client,
        who,
        timeout: (handshake.timeout_ms > 0)
            .then(|| Duration::from_millis(handshake.timeout_ms.into())),
        roster: (!handshake.instance.is_empty()).then_some(roster),
        shakehand: responses::frame(id, response::Payload::Shakehand(shakehand)),
    })
}

pub fn too_late(patience: Duration) -> bus::Error {
    bad_request(format!("no Handshake came within {patience:?}"))
}

/// The id that a refusal has to carry, or 0 if the handshake does not come at once.
pub async fn read_id(stream: &mut impl Stream) -> u64 {
    const PATIENCE: Duration = Duration::from_millis(250);
    let first = timeout(PATIENCE, read(stream)).await;
    first.ok().and_then(Result::ok).map_or(0, |(id, _)| id)
}

/// Reads exactly the first frame, and leaves whatever follows it in the stream.
async fn read(stream: &mut impl Stream) -> Result<(u64, bus::Handshake), Option<bus::Error>> {
    const FIRST: &str = "the first frame must be a Handshake";
    let mut prefix = [0; frame::PREFIX_BYTES];
    stream.read_exact(&mut prefix).await.map_err(|_| None)?;
    let length = frame::announced(&prefix, frame::MAX_HANDSHAKE_BYTES);
    let length = length.map_err(|why| match prefix {
        [0, ..] => bus::Error::new(ErrorCode::LimitExceeded, format!("{FIRST}, and {why}")),
        _ => bad_request(format!(
            "{FIRST} behind a 4-byte length; \"{}\" starts no protocol that is spoken here",
            prefix.escape_ascii()
        )),
    })?;
    let mut body = BytesMut::zeroed(length.unwrap_or_default());
    stream.read_exact(&mut body).await.map_err(|_| None)?;
    let request = bus::Request::decode(body)
        .map_err(|fault| bad_request(format!("{FIRST}, and this one cannot be read: {fault}")))?;
    match request.payload {
        Some(request::Payload::Handshake(handshake)) => Ok((request.id, handshake)),
        _ => Err(Some(bad_request(FIRST))),
    }
}
