//! Asks a broker for its status, or finds out why that cannot be done.

use std::time::Duration;

use anyhow::{Result, bail};
use prost::Message;
use tokio::io::AsyncWriteExt;
use tonic::Code;
use trefoil_console::escaped;
use trefoil_proto::bus::{self, ErrorCode, request, response};
use trefoil_proto::mesh::{NetworkStatus, StatusRequest};
use trefoil_proto::{PROTO_VERSION, frame};

use crate::admin::AdminClient;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SHAKEHAND_BYTES: usize = 1 << 20;

pub async fn status(target: &AdminClient) -> Result<NetworkStatus> {
    target.within(PATIENCE, call(target)).await
}

async fn call(target: &AdminClient) -> Result<NetworkStatus> {
    let address = &target.address;
    let mut is_unknown_call = false;
    if let Some(mut client) = target.client().await? {
        match client.status(StatusRequest {}).await {
            Ok(status) => return Ok(status.into_inner()),
            Err(fault) => match target.refusal(&fault) {
                Some(refusal) => return Err(refusal),
                None => is_unknown_call = fault.code() == Code::Unimplemented,
            },
        }
    }
    // A Handshake makes every Trefoil server say what it is, or what is wrong.
    let Some(shakehand) = shake_hands(target).await else {
        bail!("what answers at {address} is not a Trefoil broker");
    };
    let Some(error) = shakehand.error else {
        bail!("the broker at {address} did not give its status");
    };
    let why = escaped(&error.description);
    match shakehand.brokers.first().map(escaped) {
        Some(broker) if error.code() == ErrorCode::UseABroker => {
            bail!("{address} is a directory; ask a broker, such as {broker}")
        }
        _ if is_unknown_call => bail!("{address} is a directory, and names no broker: {why}"),
        _ => bail!("{address} refuses: {why}"),
    }
}

async fn shake_hands(target: &AdminClient) -> Option<bus::Shakehand> {
    let payload = request::Payload::Handshake(bus::Handshake {
        proto_version: PROTO_VERSION,
        client_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    });
    let mut stream = target.stream().await.ok()?;
    let handshake = frame::of(&bus::Request::new(0, payload));
    stream.write_all(&handshake).await.ok()?;
    stream.flush().await.ok()?;
    let body = frame::read(&mut stream, MAX_SHAKEHAND_BYTES).await.ok()?;
    match bus::Response::decode(body.ok()?).ok()?.payload? {
        response::Payload::Shakehand(shakehand) => Some(shakehand),
        _ => None,
    }
}
