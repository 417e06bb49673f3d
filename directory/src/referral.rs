//! The clients' side: one Handshake comes in, and a list of brokers goes out.

use std::io;
use std::time::{Duration, Instant};

use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{timeout, timeout_at};
use trefoil_proto::PROTO_VERSION;
use trefoil_proto::bus::{
    Error, ErrorCode, Handshake, Request, Response, Shakehand, request, response::Payload,
};
use trefoil_proto::frame::{self, MAX_HANDSHAKE_BYTES};

use crate::caller::SocketEnds;
use crate::leases::Registrations;

const MAX_BROKERS_NAMED: usize = 64;
const FAREWELL_LIMIT: Duration = Duration::from_secs(2);

/// Answers one client, whose Handshake is due by `deadline`, and closes.
pub(crate) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: SocketEnds,
    deadline: Instant,
    leases: &Registrations,
    network: &str,
) -> io::Result<()> {
    let refer = |handshake: &Handshake| answer(handshake, caller, leases, network);
    converse(stream, deadline, refer).await
}

/// Tells one client why it is not served, and closes.
pub(crate) async fn refuse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    deadline: Instant,
    why: &str,
) -> io::Result<()> {
    let refusal = |_: &Handshake| shakehand(Error::new(ErrorCode::NotAllowed, why));
    converse(stream, deadline, refusal).await
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    deadline: Instant,
    answer: impl Fn(&Handshake) -> Shakehand,
) -> io::Result<()> {
    let bad = |cause: &str| Error::new(ErrorCode::BadRequest, cause);
    let reading = frame::read(&mut stream, MAX_HANDSHAKE_BYTES);
    let request = match timeout_at(deadline.into(), reading)
        .await
        .ok()
        .transpose()?
    {
        Some(Ok(body)) => {
            Request::decode(body).map_err(|cause| bad(&format!("the frame is no Request: {cause}")))
        }
        Some(Err(too_large)) => Err(Error::new(ErrorCode::LimitExceeded, too_large)),
        None => Err(bad("no Handshake came in time")),
    };
    let id = request.as_ref().map_or(0, |request| request.id);
    let payload = match request.map(|request| request.payload) {
        Ok(Some(request::Payload::Handshake(handshake))) => Payload::Shakehand(answer(&handshake)),
        Ok(_) => Payload::Err(bad("the first request must be a Handshake")),
        Err(refusal) => Payload::Err(refusal),
    };
    let farewell = async {
        let answer = frame::of(&Response::new(id, payload));
        stream.write_all(&answer).await?;
        stream.shutdown().await?;
        // Closing with unread input resets the connection, which could destroy the answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    timeout(FAREWELL_LIMIT, farewell).await?.map(drop)
}

fn answer(
    handshake: &Handshake,
    caller: SocketEnds,
    leases: &Registrations,
    network: &str,
) -> Shakehand {
    let referral = check(handshake).and_then(|()| {
        let brokers = leases.refer(network, Instant::now());
        brokers.map_err(|cause| Error::new(ErrorCode::Unavailable, cause))
    });
    let advice = "this is a directory; connect to one of the brokers that it names";
    let (refusal, brokers) = match referral {
        Ok(brokers) => (Error::new(ErrorCode::UseABroker, advice), brokers),
        Err(refusal) => (refusal, Vec::new()),
    };
    Shakehand {
        brokers: (brokers.into_iter().take(MAX_BROKERS_NAMED))
            .map(|broker| caller.needs(broker.address).to_string())
            .collect(),
        ..shakehand(refusal)
    }
}

fn shakehand(refusal: Error) -> Shakehand {
    Shakehand {
        proto_version: PROTO_VERSION,
        server_version: env!("CARGO_PKG_VERSION").to_owned(),
        error: Some(refusal),
        ..Shakehand::default()
    }
}

fn check(handshake: &Handshake) -> Result<(), Error> {
    let version = handshake.proto_version;
    if version != PROTO_VERSION {
        let cause = format!("this directory speaks protocol {PROTO_VERSION}, not {version}");
        return Err(Error::new(ErrorCode::BadProtoVersion, cause));
    }
    if handshake.client_version.is_empty() {
        let cause = "the Handshake has no client_version";
        return Err(Error::new(ErrorCode::BadPeerVersion, cause));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_handshake() {
        use trefoil_fuzz::{Shape, samples};
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let ip = [127, 0, 0, 1].into();
        let (caller, leases) = (
            SocketEnds {
                theirs: ip,
                ours: ip,
            },
            Registrations::default(),
        );
        trefoil_fuzz::run(
            Shape::Frames,
            &[samples::framed([samples::handshake()])],
            |input| {
                let mut output = Vec::new();
                let stream = tokio::io::join(input, &mut output);
                let deadline = Instant::now() + Duration::from_secs(60);
                let served = runtime.block_on(serve(stream, caller, deadline, &leases, "default"));
                assert_eq!(
                    served.is_err(),
                    frame::peek(input, MAX_HANDSHAKE_BYTES) == Ok(None)
                );
                let Some(body) = frame::peek(&output, MAX_HANDSHAKE_BYTES).unwrap() else {
                    assert!(served.is_err());
                    return false;
                };
                assert_eq!(output.len(), frame::PREFIX_BYTES + body.len());
                match Response::decode(body).unwrap().payload.unwrap() {
                    Payload::Shakehand(shakehand) => {
                        shakehand.error.unwrap().code() == ErrorCode::Unavailable
                    }
                    Payload::Err(_) => false,
                    other => panic!("{other:?}"),
                }
            },
        );
    }
}
