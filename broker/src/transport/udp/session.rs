//! One client's task, which moves bytes between its datagrams, its rules and the native adapter.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::sleep_until;
use trefoil_proto::udp::PipeEnd;
use trefoil_streams::hub::Hub;

use super::fitting::Sieve;
use super::socket::{DatagramSocket, Path};

/// How long the last frames have to get through, once the adapter has let go.
const LINGER: Duration = Duration::from_secs(2);
/// The adapter times out a client that it reads, and says why. This much later, the session times
/// out one that it does not read.
const GRACE: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 2048;

/// How a session speaks with its client: plainly, or in segments. Rules have no socket or clock.
pub trait SessionRules: Send {
    /// Takes a datagram, and answers whether it is a sign of life.
    fn receive(&mut self, datagram: Bytes, now: Duration) -> bool;
    /// Appends frames for the adapter. Answers whether more may ever follow.
    fn pop(&mut self, requests: &mut BytesMut) -> bool;
    /// Takes a frame from the adapter.
    fn push(&mut self, frame: &[u8]);
    /// Whether further frames from the adapter should wait.
    fn is_full(&self) -> bool;
    /// The adapter has no more frames.
    fn finish(&mut self);
    /// Whether nothing more is owed to the client.
    fn is_done(&self) -> bool;
    fn poll_datagram(&mut self, now: Duration) -> Option<Bytes>;
    /// When there is another datagram, if nothing happens before.
    fn due(&self) -> Option<Duration>;
    /// How many messages were lost since this was last asked.
    fn take_drops(&mut self) -> u64;
}

pub struct UdpSession {
    pub hub: Arc<Hub>,
    pub socket: Arc<DatagramSocket>,
    pub path: Path,
    pub timeout: Duration,
    pub rules: Box<dyn SessionRules>,
}

impl UdpSession {
    /// Runs until the session ends or is replaced, and gives back the client's address.
    pub async fn run(
        mut self,
        handshake: Bytes,
        mut datagrams: mpsc::Receiver<Bytes>,
        mut pipe: PipeEnd,
    ) -> SocketAddr {
        let (mut requests, mut responses) = (BytesMut::from(handshake), BytesMut::new());
        let mut sieve = Sieve::default();
        let (mut is_reading, mut is_writing) = (true, true);
        let (mut silent_at, mut is_silent) = (self.hub.uptime() + self.timeout, false);
        let mut end_by = None;
        loop {
            let now = self.hub.uptime();
            if is_writing && !self.rules.pop(&mut requests) && requests.is_empty() {
                is_writing = false;
                let _ = pipe.writer.shutdown().await;
            }
            sieve.sift(&mut responses, |frame| self.rules.push(frame));
            while let Some(datagram) = self.rules.poll_datagram(now) {
                self.socket.send(self.path, &datagram).await;
            }
            self.count_drops(sieve.take_drops());
            if self.rules.is_done() || end_by.is_some_and(|end_by| end_by <= now) {
                break;
            }
            if silent_at <= now {
                // Counted from now, in case it was the broker that stood still.
                silent_at = now + GRACE;
                if std::mem::replace(&mut is_silent, true) {
                    break;
                }
            }
            let due = [self.rules.due(), end_by].into_iter().flatten();
            let due = self.hub.instant_at(due.fold(silent_at, Duration::min));
            responses.reserve(READ_BYTES);
            tokio::select! {
                datagram = datagrams.recv() => {
                    let Some(first) = datagram else { break };
                    let now = self.hub.uptime();
                    // One receipt answers all that have come.
                    let waiting = (0..datagrams.len()).map_while(|_| datagrams.try_recv().ok());
                    for datagram in std::iter::once(first).chain(waiting) {
                        if self.rules.receive(datagram, now) {
                            (silent_at, is_silent) = (now + self.timeout, false);
                        }
                    }
                }
                read = pipe.reader.read_buf(&mut responses), if is_reading && !self.rules.is_full() => {
                    if !matches!(read, Ok(1..)) {
                        is_reading = false;
                        self.rules.finish();
                    } else if responses.len() == responses.capacity() {
                        responses.reserve(8 * READ_BYTES);
                    }
                }
                written = pipe.writer.write_buf(&mut requests), if is_writing && !requests.is_empty() => {
                    is_writing = written.is_ok();
                }
                () = pipe.fault.closed(), if end_by.is_none() => {
                    end_by = Some(self.hub.uptime() + LINGER);
                }
                () = sleep_until(due) => {}
            }
        }
        datagrams.close();
        self.path.remote
    }

    fn count_drops(&mut self, too_large: u64) {
        let drops = too_large + self.rules.take_drops();
        if drops > 0 {
            self.hub.count_drops(drops);
        }
    }
}
