//! Reading and writing on one connection, with heartbeats both ways.

use std::{io, pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use trefoil_proto::bus::{self, request::Payload};
use trefoil_proto::frame;

use super::dial::Dialled;
use super::disconnected;
use crate::Error;

/// The read buffer starts small and doubles while reads fill it.
const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// Buffers that have grown are given back this long after traffic, so an idle client holds none.
const TRIM_AFTER: Duration = Duration::from_millis(500);
/// Another broker may take larger messages than ours, so this is generous.
const MAX_FRAME_BYTES: usize = 1 << 30;
/// How long to read on once nothing more can be written.
const LINGER: Duration = Duration::from_secs(1);
/// A last chance to read after the timeout, in case it was this process that stood still.
const LAST_CHANCE: Duration = Duration::from_millis(50);
/// The longest sleep, so that the timer always has a deadline.
const IDLE: Duration = Duration::from_secs(3600);

/// How a connection ended.
pub(super) enum Disconnect {
    Closed,
    Lost {
        reason: Error,
        /// The broker answered all that it acted on.
        orderly: bool,
    },
}

impl From<Error> for Disconnect {
    fn from(reason: Error) -> Self {
        let orderly = false;
        Self::Lost { reason, orderly }
    }
}

/// What is said on a connection. It does no I/O.
pub(super) trait Conversation {
    /// Notified when there may be something to send.
    fn work(&self) -> &Notify;
    /// Does what is due apart from sending, and says when to look again.
    fn tick(&mut self, now: Instant) -> Option<Instant>;
    /// Appends all that is ready to be sent.
    fn fill(&mut self, out: &mut BytesMut, now: Instant);
    /// When there will be more to send.
    fn fill_due(&self) -> Option<Instant>;
    /// Whether the program has closed it, and all that was sent is answered.
    fn is_done(&self) -> bool;
    /// Takes whole frames.
    fn receive(&mut self, frames: Bytes) -> Result<(), Disconnect>;
    /// Why the broker has closed the connection.
    fn hung_up(&mut self) -> Error;

    /// Whether to read from the broker.
    fn wants_more(&mut self, _now: Instant) -> bool {
        true
    }

    /// When [`Self::wants_more`] may change its mind.
    fn reading_due(&self, _now: Instant) -> Option<Instant> {
        None
    }

    /// The most that is worth reading at once.
    fn read_limit(&self) -> usize {
        usize::MAX
    }

    /// Gives back memory after traffic.
    fn trim(&mut self) {}
}

pub(super) fn put_request(id: u64, payload: Payload, out: &mut BytesMut) {
    frame::put(&bus::Request::new(id, payload), out);
}

pub(super) async fn run(
    link: Dialled,
    session: &mut impl Conversation,
    timeout: Duration,
) -> Disconnect {
    let (mut reader, writer) = tokio::io::split(link.stream);
    let mut input = ReadBuffer::new(BytesMut::new());
    let mut output = WriteBuffer::new(writer);
    let mut now = Instant::now();
    let mut pulse = Pulse::new(timeout, now);
    let mut timer = pin!(sleep_until(now));
    // Once writing is over: until when to read on, and how the connection has ended.
    let mut ending: Option<(Instant, Disconnect)> = None;
    let mut trim_at = None;
    loop {
        let mut due = session.tick(now).unwrap_or(now + IDLE);
        if trim_at.take_if(|at| *at <= now).is_some() {
            input.trim();
            output.trim();
            session.trim();
        }
        due = due.min(trim_at.unwrap_or(due));
        if output.is_idle() && ending.is_none() {
            session.fill(&mut output.buffer, now);
            if session.is_done() {
                put_request(0, Payload::Goodbye(bus::Goodbye {}), &mut output.buffer);
                ending = Some((now + LINGER, Disconnect::Closed));
            } else if output.is_idle() && pulse.beat_due().is_some_and(|due| due <= now) {
                put_request(0, Payload::Heartbeat(bus::Heartbeat {}), &mut output.buffer);
            }
            due = due.min(session.fill_due().unwrap_or(due));
            if output.is_idle() {
                due = due.min(pulse.beat_due().unwrap_or(due));
            }
        }

        let reading = session.wants_more(now) || ending.is_some();
        due = due.min(session.reading_due(now).unwrap_or(due));
        if let Some((_, end)) = ending.take_if(|(deadline, _)| *deadline <= now) {
            return end;
        } else if let Some((deadline, _)) = &ending {
            due = due.min(*deadline);
        } else if reading && pulse.is_silent(now) {
            return disconnected(format!("it was silent for {timeout:?}")).into();
        } else if reading {
            due = due.min(pulse.silence_due().unwrap_or(due));
        }

        // A timer that fires early costs one idle turn, which is cheaper than moving it each time.
        if due < timer.deadline() || timer.deadline() <= now {
            timer.as_mut().reset(due);
        }
        let turn = tokio::select! {
            read = reader.read_buf(input.room()), if reading => Wakeup::Read(read),
            written = output.write(), if !output.is_idle() => Wakeup::Written(written),
            () = session.work().notified() => Wakeup::Other,
            () = &mut timer => Wakeup::Other,
        };
        now = Instant::now();
        if !reading {
            // The silence is of our own making.
            pulse.heard(now);
        }
        if !matches!(turn, Wakeup::Other) {
            trim_at.get_or_insert(now + TRIM_AFTER);
        }
        let ended = match turn {
            Wakeup::Read(Ok(0)) => Err(session.hung_up().into()),
            // TLS without its closing alert. Frames have lengths, so a cut one is never taken.
            Wakeup::Read(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(session.hung_up().into())
            }
            Wakeup::Read(Err(error)) => Err(disconnected(error).into()),
            Wakeup::Read(Ok(_)) => {
                pulse.heard(now);
                input.dispatch(session)
            }
            Wakeup::Written(Ok(())) => {
                pulse.spoke_at = now;
                Ok(())
            }
            Wakeup::Written(Err(error)) => {
                // What the broker sent before it closed is still to be read.
                output.discard();
                ending.get_or_insert((now + LINGER, disconnected(error).into()));
                Ok(())
            }
            Wakeup::Other => Ok(()),
        };
        match (ended, &ending) {
            (Ok(()), _) => {}
            (Err(_), Some((_, Disconnect::Closed))) => return Disconnect::Closed,
            (Err(end), _) => return end,
        }
    }
}

enum Wakeup {
    Read(io::Result<usize>),
    Written(io::Result<()>),
    Other,
}

/// When each side last showed that it lives.
struct Pulse {
    timeout: Option<Duration>,
    spoke_at: Instant,
    heard_at: Instant,
    last_chance: Option<Instant>,
}

impl Pulse {
    fn new(timeout: Duration, now: Instant) -> Self {
        Self {
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            spoke_at: now,
            heard_at: now,
            last_chance: None,
        }
    }

    fn heard(&mut self, now: Instant) {
        (self.heard_at, self.last_chance) = (now, None);
    }

    fn beat_due(&self) -> Option<Instant> {
        Some(self.spoke_at + self.timeout? / 3)
    }

    fn silence_due(&self) -> Option<Instant> {
        // A broker speaks at a third of the timeout, so the verdict can come within it.
        self.last_chance
            .or(Some(self.heard_at + self.timeout? / 30 * 29))
    }

    fn is_silent(&mut self, now: Instant) -> bool {
        self.silence_due().is_some_and(|due| due <= now)
            && self.last_chance.replace(now + LAST_CHANCE).is_some()
    }
}

struct ReadBuffer {
    buffer: BytesMut,
    read_bytes: usize,
}

impl ReadBuffer {
    fn new(buffer: BytesMut) -> Self {
        let read_bytes = MIN_READ_BYTES;
        Self { buffer, read_bytes }
    }

    /// The buffer grows with the bytes that arrive, never with the length that a frame announces.
    fn room(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() - self.buffer.len() < self.read_bytes / 4 {
            self.buffer.reserve(self.read_bytes.max(self.buffer.len()));
        }
        &mut self.buffer
    }

    fn trim(&mut self) {
        if self.buffer.len() < MIN_READ_BYTES {
            *self = Self::new(self.buffer[..].into());
        }
    }

    /// Hands every whole frame to the session.
    fn dispatch(&mut self, session: &mut impl Conversation) -> Result<(), Disconnect> {
        if self.buffer.len() >= self.read_bytes / 2 {
            let limit = session.read_limit().clamp(MIN_READ_BYTES, MAX_READ_BYTES);
            self.read_bytes = limit.min(self.read_bytes * 2);
        }
        let mut whole = 0;
        let fault = loop {
            match frame::peek(&self.buffer[whole..], MAX_FRAME_BYTES) {
                Ok(Some(body)) => whole += frame::PREFIX_BYTES + body.len(),
                Ok(None) => break Ok(()),
                Err(too_large) => break Err(Error::protocol(too_large).into()),
            }
        };
        if whole > 0 {
            session.receive(self.buffer.split_to(whole).freeze())?;
        }
        fault
    }
}

struct WriteBuffer<W> {
    writer: W,
    buffer: BytesMut,
    written: usize,
}

impl<W: AsyncWrite + Unpin> WriteBuffer<W> {
    fn new(writer: W) -> Self {
        Self {
            writer,
            buffer: BytesMut::new(),
            written: 0,
        }
    }

    fn is_idle(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Writes and flushes the whole buffer. Safe to cancel.
    async fn write(&mut self) -> io::Result<()> {
        while self.written < self.buffer.len() {
            match self.writer.write(&self.buffer[self.written..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                bytes => self.written += bytes,
            }
        }
        self.writer.flush().await?;
        self.discard();
        Ok(())
    }

    fn trim(&mut self) {
        if self.is_idle() {
            self.buffer = BytesMut::new();
        }
    }

    fn discard(&mut self) {
        self.buffer.clear();
        self.written = 0;
    }
}
