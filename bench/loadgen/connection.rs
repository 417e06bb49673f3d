//! A blocking TCP connection that speaks a [`Wire`].

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::wire::{Event, Replies, Wire, WireKind};

/// A server that makes no progress for this long fails the run.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const READ_BUFFER_BYTES: usize = 256 * 1024;

pub struct Connection {
    stream: TcpStream,
    wire: Box<dyn Wire>,
    output: Vec<u8>,
    input: Vec<u8>,
    /// How much of `input` holds bytes not yet parsed.
    filled: usize,
    replies_due: Replies,
}

impl Connection {
    pub fn publisher(kind: WireKind, addr: SocketAddr, topics: &[String]) -> Result<Self> {
        let mut connection = Self::open(kind, addr, "p")?;
        for topic in topics {
            connection.request(|wire, out| wire.declare(topic, out))?;
        }
        Ok(connection)
    }

    pub fn subscriber(
        kind: WireKind,
        addr: SocketAddr,
        topics: &[String],
        index: usize,
    ) -> Result<Self> {
        let mut connection = Self::open(kind, addr, &format!("s{index}"))?;
        for topic in topics {
            connection.request(|wire, out| wire.subscribe(topic, out))?;
        }
        Ok(connection)
    }

    fn open(kind: WireKind, addr: SocketAddr, name: &str) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&addr, STALL_LIMIT)
            .with_context(|| format!("connecting to {addr}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(STALL_LIMIT))?;
        stream.set_write_timeout(Some(STALL_LIMIT))?;
        let mut connection = Self {
            stream,
            wire: kind.create(),
            output: Vec::new(),
            input: vec![0; READ_BUFFER_BYTES],
            filled: 0,
            replies_due: 0,
        };
        let client = format!("lg{}{name}", std::process::id());
        connection.request(|wire, out| wire.hello(&client, out))?;
        Ok(connection)
    }

    /// Queues a publish until the next [`Self::flush`].
    pub fn publish(&mut self, payload: &[u8]) {
        self.wire.publish(payload, &mut self.output);
    }

    pub fn flush(&mut self) -> Result<()> {
        self.stream.write_all(&self.output).context("writing")?;
        self.output.clear();
        Ok(())
    }

    /// Waits until the server has read every publish.
    pub fn barrier(&mut self) -> Result<()> {
        self.request(|wire, out| wire.barrier(out))
    }

    /// Whether bytes arrive within `patience`.
    pub fn readable_within(&self, patience: Duration) -> Result<bool> {
        self.stream.set_read_timeout(Some(patience))?;
        let readable = self.stream.peek(&mut [0]).is_ok();
        self.stream.set_read_timeout(Some(STALL_LIMIT))?;
        Ok(readable)
    }

    /// Reads once and handles every complete frame.
    pub fn receive(&mut self, mut on_delivery: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.fill()?;
        let mut start = 0;
        while let Some((event, length)) = self
            .wire
            .parse(&self.input[start..self.filled], &mut self.output)?
        {
            start += length;
            match event {
                Event::Delivery(payload) => on_delivery(payload)?,
                Event::Reply => {
                    self.replies_due = self
                        .replies_due
                        .checked_sub(1)
                        .context("unrequested reply")?
                }
                Event::Other => {}
            }
        }
        if start > 0 {
            self.input.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        self.flush()
    }

    /// Keeps the socket open and frees the buffers.
    pub fn into_stream(self) -> TcpStream {
        self.stream
    }

    fn request(
        &mut self,
        encode: impl FnOnce(&mut dyn Wire, &mut Vec<u8>) -> Replies,
    ) -> Result<()> {
        self.replies_due += encode(self.wire.as_mut(), &mut self.output);
        self.flush()?;
        while self.replies_due > 0 {
            self.receive(unexpected_delivery)?;
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        if self.filled == self.input.len() {
            self.input.resize(self.filled * 2, 0);
        }
        match self.stream.read(&mut self.input[self.filled..]) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(length) => self.filled += length,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("nothing arrived for {STALL_LIMIT:?}")
            }
            Err(error) => return Err(error).context("reading"),
        }
        Ok(())
    }
}

fn unexpected_delivery(_payload: &[u8]) -> Result<()> {
    bail!("a message arrived that nobody published yet")
}
