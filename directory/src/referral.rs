//! The clients' side: one Handshake comes in, and a list of brokers goes out.

use std::io;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{timeout, timeout_at};
use trefoil_proto::PROTO_VERSION;
use trefoil_proto::bus::{Error, ErrorCode, Handshake, Request, Response, Shakehand};
use trefoil_proto::bus::{request, response};
use trefoil_proto::frame::{self, MAX_HANDSHAKE_BYTES};

use crate::caller::Caller;
use crate::leases::Leases;

const MAX_BROKERS_NAMED: usize = 64;
const FAREWELL_LIMIT: Duration = Duration::from_secs(2);

/// Answers one client, whose Handshake is due by `deadline`, and closes.
pub(crate) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: Caller,
    deadline: Instant,
    leases: &Leases,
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
    converse(stream, deadline, |_| {
        shakehand(error(ErrorCode::NotAllowed, why))
    })
    .await
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    deadline: Instant,
    answer: impl Fn(&Handshake) -> Shakehand,
) -> io::Result<()> {
    let request = match timeout_at(deadline.into(), read_request(&mut stream)).await {
        Ok(request) => request?,
        Err(_) => Err(error(ErrorCode::BadRequest, "no Handshake came in time")),
    };
    let (id, payload) = match request {
        Ok(Request {
            id,
            payload: Some(request::Payload::Handshake(handshake)),
        }) => {
            let shakehand = answer(&handshake);
            (id, response::Payload::Shakehand(shakehand))
        }
        Ok(Request { id, .. }) => {
            let cause = "the first request must be a Handshake";
            (
                id,
                response::Payload::Err(error(ErrorCode::BadRequest, cause)),
            )
        }
        Err(refusal) => (0, response::Payload::Err(refusal)),
    };
    let response = Response {
        id,
        payload: Some(payload),
        ..Response::default()
    };
    timeout(FAREWELL_LIMIT, send_and_close(stream, &response)).await?
}

async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Result<Request, Error>> {
    let mut input = BytesMut::with_capacity(256);
    loop {
        match frame::take(&mut input, MAX_HANDSHAKE_BYTES) {
            Ok(Some(body)) => {
                let unreadable = |cause| format!("the frame is no Request: {cause}");
                return Ok(Request::decode(body)
                    .map_err(|cause| error(ErrorCode::BadRequest, unreadable(cause))));
            }
            Ok(None) if stream.read_buf(&mut input).await? > 0 => {}
            Ok(None) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(too_large) => return Ok(Err(error(ErrorCode::LimitExceeded, too_large))),
        }
    }
}

fn answer(handshake: &Handshake, caller: Caller, leases: &Leases, network: &str) -> Shakehand {
    let referral = check(handshake).and_then(|()| {
        let brokers = leases.refer(network, Instant::now());
        brokers.map_err(|cause| error(ErrorCode::Unavailable, cause))
    });
    let advice = "this is a directory; connect to one of the brokers that it names";
    let (refusal, brokers) = match referral {
        Ok(brokers) => (error(ErrorCode::UseABroker, advice), brokers),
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
        return Err(error(ErrorCode::BadProtoVersion, cause));
    }
    if handshake.client_version.is_empty() {
        let cause = "the Handshake has no client_version";
        return Err(error(ErrorCode::BadPeerVersion, cause));
    }
    Ok(())
}

async fn send_and_close(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    response: &Response,
) -> io::Result<()> {
    let mut output = BytesMut::new();
    frame::put(response, &mut output);
    stream.write_all(&output).await?;
    stream.shutdown().await?;
    // Closing with unread input resets the connection, which could destroy the answer.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}

fn error(code: ErrorCode, description: impl ToString) -> Error {
    Error {
        code: code.into(),
        description: description.to_string(),
    }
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
            Caller {
                theirs: ip,
                ours: ip,
            },
            Leases::default(),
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
                    response::Payload::Shakehand(shakehand) => {
                        shakehand.error.unwrap().code() == ErrorCode::Unavailable
                    }
                    response::Payload::Err(_) => false,
                    other => panic!("{other:?}"),
                }
            },
        );
    }
}
