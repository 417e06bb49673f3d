//! The start of a UDP connection: the Handshake, repeated until a cookie and then a segment come.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWriteExt, Interest};
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout, timeout_at};
use trefoil_proto::address::{Reachable, race};
use trefoil_proto::backoff::Backoff;
use trefoil_proto::bus::{self, ErrorCode, request, response};
use trefoil_proto::frame;
use trefoil_proto::udp::{self, MAX_DATAGRAM_BYTES, MIN_FIRST_BYTES};

use crate::Address;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(300);
/// After this much silence, the place may be a directory.
const DOUBT: Duration = Duration::from_millis(1500);
const MAX_REFERRAL_BYTES: usize = 1 << 20;

pub enum Greeted {
    /// A broker has answered, with this segment.
    Session(UdpSocket, bus::Segment),
    /// A directory has, with this frame.
    Referred(Bytes),
}

/// Takes the Handshake from `stream`, and brings it to `address`.
pub async fn greet(
    address: &Address,
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Greeted> {
    let body = frame::read(stream, frame::MAX_HANDSHAKE_BYTES).await?;
    let request = bus::Request::decode(body.map_err(io::Error::other)?)?;
    let Some(request::Payload::Handshake(mut handshake)) = request.payload else {
        return Err(io::Error::other("the first frame is not a Handshake"));
    };
    handshake.udp_session = (uuid::Uuid::new_v4().as_u128() as u32).max(1);
    // Without a cookie, the host's other addresses keep nothing.
    let attempt = |to| try_address(to, handshake.clone());
    let mut finding = pin!(async { race(address.resolve().await?, attempt).await });
    let found = match timeout(DOUBT, &mut finding).await {
        Ok(Ok(found)) => found,
        Ok(Err(fault)) => return ask_directory(address, &handshake).await.ok_or(fault),
        Err(_) => tokio::select! {
            found = finding => found?,
            Some(referred) = ask_directory(address, &handshake) => return Ok(referred),
        },
    };
    let (socket, mut answer) = found;
    let mut handshake = handshake.clone();
    loop {
        handshake.cookie = match answer {
            GreetingReply::Cookie(cookie) => cookie,
            GreetingReply::Segment(segment) => return Ok(Greeted::Session(socket, segment)),
        };
        answer = exchange(&socket, &handshake).await?;
    }
}

enum GreetingReply {
    Cookie(Bytes),
    Segment(bus::Segment),
}

async fn try_address(
    to: SocketAddr,
    handshake: bus::Handshake,
) -> io::Result<(UdpSocket, GreetingReply)> {
    let any: IpAddr = match to {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(to).await?;
    let answer = exchange(&socket, &handshake).await?;
    Ok((socket, answer))
}

/// Repeats the Handshake until it is answered.
async fn exchange(socket: &UdpSocket, handshake: &bus::Handshake) -> io::Result<GreetingReply> {
    let datagram = framed(bus::Handshake {
        padding: vec![0; MIN_FIRST_BYTES].into(),
        ..handshake.clone()
    });
    if datagram.len() > MAX_DATAGRAM_BYTES {
        return Err(io::Error::other("the client's name or login is too long"));
    }
    let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        socket.send(&datagram).await?;
        let again_at = Instant::now() + backoff.pause();
        while let Ok(received) = timeout_at(again_at, receive(socket, &mut buffer)).await {
            let received = received?;
            let segment = udp::segment(received);
            if let Some(segment) = segment.filter(|it| it.session == handshake.udp_session) {
                return Ok(GreetingReply::Segment(segment));
            }
            let Some(response::Payload::Shakehand(shakehand)) = response(received).payload else {
                continue;
            };
            if shakehand.cookie.is_empty() {
                let lack = format!("the broker does not offer {:?}", udp::FEATURE);
                let refusal = shakehand.error.map(|error| error.description);
                return Err(io::Error::other(refusal.unwrap_or(lack)));
            } else if shakehand.cookie != handshake.cookie {
                return Ok(GreetingReply::Cookie(shakehand.cookie));
            }
        }
    }
}

/// Waits for a datagram, or for word that the port is closed.
pub async fn receive<'a>(socket: &UdpSocket, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let fault = || socket.take_error()?.ok_or(io::ErrorKind::WouldBlock.into());
    let length = tokio::select! {
        biased;
        length = socket.recv(buffer) => length?,
        fault = socket.async_io(Interest::ERROR, fault) => return Err(fault?),
    };
    Ok(&buffer[..length])
}

/// The first frame of a datagram; empty if that is no response.
pub fn response(datagram: &[u8]) -> bus::Response {
    let body = frame::peek(datagram, MAX_DATAGRAM_BYTES).ok().flatten();
    bus::Response::decode(body.unwrap_or_default()).unwrap_or_default()
}

/// A directory speaks only TCP. Whatever else answers there is left alone.
async fn ask_directory(address: &Address, handshake: &bus::Handshake) -> Option<Greeted> {
    // With no instance, so that it replaces nothing if this is a broker. A directory needs no login.
    let question = framed(bus::Handshake {
        instance: Bytes::new(),
        udp_session: 0,
        user: String::new(),
        password: String::new(),
        ..handshake.clone()
    });
    let mut stream = address.connect().await.ok()?;
    stream.write_all(&question).await.ok()?;
    let body = frame::read(&mut stream, MAX_REFERRAL_BYTES).await.ok()?;
    let answer = bus::Response::decode(body.ok()?).ok()?;
    let Some(response::Payload::Shakehand(shakehand)) = &answer.payload else {
        return None;
    };
    let is_directory = shakehand.error.as_ref()?.code() == ErrorCode::UseABroker;
    is_directory.then(|| Greeted::Referred(frame::of(&answer)))
}

fn framed(handshake: bus::Handshake) -> Bytes {
    let payload = request::Payload::Handshake(handshake);
    frame::of(&bus::Request::new(0, payload))
}
