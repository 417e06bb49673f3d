//! A UDP connection after its greeting: frames into segments, and segments into frames.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};
use trefoil_proto::bus::{self, ErrorCode, request, response::Payload};
use trefoil_proto::frame::{self, PREFIX_BYTES};
use trefoil_proto::udp::{self, MAX_DATAGRAM_BYTES, PipeEnd, Reliable};

use super::greeting::{receive, response};

/// Over UDP, even a client that promises no heartbeat must be heard every 30 s.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long the last frames have to get through, once the client has let go.
const LINGER: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 16 * 1024;
/// One receipt answers up to so many datagrams.
const BATCH_DATAGRAMS: usize = 16;

struct Pump<'a> {
    socket: &'a UdpSocket,
    session: u32,
    channel: Reliable,
    started: Instant,
    /// What the client has yet to read.
    responses: BytesMut,
}

/// Runs until either side ends the connection.
pub async fn run(socket: &UdpSocket, first: bus::Segment, pipe: &mut PipeEnd) -> io::Result<()> {
    let mut pump = Pump {
        socket,
        session: first.session,
        channel: Reliable::new(first.session, None),
        started: Instant::now(),
        responses: BytesMut::new(),
    };
    pump.channel.receive(first, Duration::ZERO);
    let outcome = pump.exchange(pipe).await;
    // What has arrived in order is still the client's to read, however the connection ended.
    pump.responses
        .extend(std::iter::from_fn(|| pump.channel.pop()));
    let _ = pipe.writer.write_all(&pump.responses).await;
    if pump.channel.has_ended() {
        Ok(())
    } else {
        outcome
    }
}

impl Pump<'_> {
    async fn exchange(&mut self, pipe: &mut PipeEnd) -> io::Result<()> {
        let (mut requests, mut buffer) = (BytesMut::new(), vec![0; MAX_DATAGRAM_BYTES]);
        let (mut beat_at, mut end_by, mut is_reading) = (KEEP_ALIVE, None, true);
        loop {
            let now = self.started.elapsed();
            if beat_at <= now {
                beat_at = now + KEEP_ALIVE;
                self.beat();
            }
            while let Ok(Some(body)) = frame::peek(&requests, usize::MAX) {
                let length = PREFIX_BYTES + body.len();
                self.channel.push(&requests[..length]);
                requests.advance(length);
                beat_at = now + KEEP_ALIVE;
            }
            while self.responses.len() < BUFFER_BYTES
                && let Some(bytes) = self.channel.pop()
            {
                self.responses.extend_from_slice(&bytes);
            }
            while let Some(datagram) = self.channel.poll_datagram(now) {
                self.send(&datagram).await?;
            }
            if self.channel.has_ended() || end_by.is_some_and(|end_by| end_by <= now) {
                return Ok(());
            }
            let due = [self.channel.due(), end_by].into_iter().flatten();
            let due = self.started + due.fold(beat_at, Duration::min);
            requests.reserve(BUFFER_BYTES / 2);
            tokio::select! {
                received = receive(self.socket, &mut buffer) => {
                    match received {
                        Ok(datagram) => self.take(datagram)?,
                        Err(fault) => self.judge(fault)?,
                    }
                    self.take_waiting(BATCH_DATAGRAMS)?;
                }
                read = pipe.reader.read_buf(&mut requests), if is_reading && !self.channel.is_full() => {
                    if read? == 0 {
                        is_reading = false;
                        self.channel.finish();
                    }
                }
                written = pipe.writer.write_buf(&mut self.responses), if !self.responses.is_empty() => {
                    if written.is_err() {
                        self.responses.clear();
                    }
                }
                () = pipe.fault.closed(), if end_by.is_none() => {
                    end_by = Some(self.started.elapsed() + LINGER);
                }
                () = sleep_until(due) => {}
            }
        }
    }

    fn beat(&mut self) {
        if !self.channel.is_full() {
            let heartbeat = bus::Request::new(0, request::Payload::Heartbeat(bus::Heartbeat {}));
            self.channel.push(&frame::of(&heartbeat));
        }
    }

    async fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        let sent = self.socket.send(datagram).await;
        sent.map(drop).or_else(|fault| self.judge(fault))
    }

    /// A closed port ends the connection. Any other fault may pass, and counts as loss.
    fn judge(&mut self, fault: io::Error) -> io::Result<()> {
        use io::ErrorKind::{ConnectionRefused, ConnectionReset};
        if !matches!(fault.kind(), ConnectionRefused | ConnectionReset) {
            return Ok(());
        }
        // The fault overtakes what the broker sent before it stopped.
        self.take_waiting(8 * BATCH_DATAGRAMS)?;
        Err(fault)
    }

    fn take_waiting(&mut self, most: usize) -> io::Result<()> {
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        for _ in 0..most {
            match self.socket.try_recv(&mut buffer) {
                Ok(length) => self.take(&buffer[..length])?,
                Err(fault) if fault.kind() == io::ErrorKind::WouldBlock => break,
                // A closed port shows again at the next datagram sent.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, datagram: &[u8]) -> io::Result<()> {
        if let Some(segment) = udp::segment(datagram) {
            self.channel.receive(segment, self.started.elapsed());
            return Ok(());
        }
        let bus::Response { id, payload, .. } = response(datagram);
        match payload {
            Some(Payload::Err(error))
                if error.code() == ErrorCode::UnknownClient && id == u64::from(self.session) =>
            {
                Err(io::Error::other("it no longer knows this client"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame of the input is a datagram.
    #[test]
    fn fuzz_datagrams() {
        use trefoil_fuzz::{Shape, samples};
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        let socket = runtime.block_on(UdpSocket::bind("127.0.0.1:0")).unwrap();
        let responses = samples::responses();
        let sample = samples::framed(
            [
                samples::segments(&samples::framed(responses.clone())),
                responses,
            ]
            .concat(),
        );
        trefoil_fuzz::run(Shape::Frames, &[sample], |mut input| {
            let session = samples::UDP_SESSION;
            let (channel, started) = (Reliable::new(session, None), Instant::now());
            let mut pump = Pump {
                socket: &socket,
                session,
                channel,
                started,
                responses: BytesMut::new(),
            };
            pump.beat();
            while !input.is_empty() {
                let body = frame::peek(input, usize::MAX).ok().flatten();
                let length = body.map_or(input.len(), |body| PREFIX_BYTES + body.len());
                let datagram = input.split_off(..length).unwrap();
                if pump.take(datagram).is_err() {
                    assert_eq!(
                        response(datagram).id,
                        u64::from(session),
                        "a stray datagram ended it"
                    );
                }
                while let Some(sent) = pump.channel.poll_datagram(Duration::ZERO) {
                    assert_eq!(udp::segment(&sent).unwrap().session, session);
                }
            }
            pump.channel.pop().is_some()
        });
    }
}
