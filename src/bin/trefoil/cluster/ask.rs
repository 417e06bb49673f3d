//! Asks a broker for its status, or finds out why that cannot be done.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::BytesMut;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tonic::Code;
use trefoil_console::escaped;
use trefoil_proto::bus::{self, ErrorCode, request, response};
use trefoil_proto::mesh::{NetworkStatus, StatusRequest};
use trefoil_proto::{PROTO_VERSION, frame};

use super::target::Target;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SHAKEHAND_BYTES: usize = 1 << 20;

pub async fn status(target: &Target) -> Result<NetworkStatus> {
    let address = &target.address;
    let late = |_| {
        Err(anyhow!(
            "no answer from {address} in {} s",
            PATIENCE.as_secs()
        ))
    };
    timeout(PATIENCE, call(target)).await.unwrap_or_else(late)
}

async fn call(target: &Target) -> Result<NetworkStatus> {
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
    match (shakehand.error, shakehand.brokers.first()) {
        (Some(error), Some(broker)) if error.code() == ErrorCode::UseABroker => {
            bail!(
                "{address} is a directory; ask a broker, such as {}",
                escaped(broker)
            )
        }
        (Some(error), _) if is_unknown_call => {
            bail!(
                "{address} is a directory, and names no broker: {}",
                escaped(&error.description)
            )
        }
        (Some(error), _) => bail!("{address} refuses: {}", escaped(&error.description)),
        (None, _) => bail!("the broker at {address} did not give its status"),
    }
}

async fn shake_hands(target: &Target) -> Option<bus::Shakehand> {
    let payload = Some(request::Payload::Handshake(bus::Handshake {
        proto_version: PROTO_VERSION,
        client_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    }));
    let mut buffer = BytesMut::new();
    frame::put(&bus::Request { id: 0, payload }, &mut buffer);
    let mut stream = target.stream().await.ok()?;
    stream.write_all_buf(&mut buffer).await.ok()?;
    stream.flush().await.ok()?;
    loop {
        if let Some(body) = frame::take(&mut buffer, MAX_SHAKEHAND_BYTES).ok()? {
            return match bus::Response::decode(body).ok()?.payload? {
                response::Payload::Shakehand(shakehand) => Some(shakehand),
                _ => None,
            };
        }
        if stream.read_buf(&mut buffer).await.ok()? == 0 {
            return None;
        }
    }
}
