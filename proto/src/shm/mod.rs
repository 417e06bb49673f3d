//! A stream over shared memory: a ring each way, and a unix socket for wake-ups and liveness.
//!
//! The client sends [`GREETING`] on the socket. The broker sends it back, with a sealed memory file
//! attached. From then on a byte on the socket only means "look at the rings", and its end means
//! that the peer has gone. Neither side trusts what the other writes to the memory.
//!
//! To write a client:
//!
//! 1. Connect to the socket and send the 8 bytes `TRFLSHM1`.
//! 2. Receive the same 8 bytes, with a memfd attached (`SCM_RIGHTS`). Map it shared, for reading
//!    and writing.
//! 3. Write the Handshake and all later frames to the ring to the broker, and read the ring to the
//!    client.
//!
//! | To the broker | To the client | Holds | Set by |
//! |---|---|---|---|
//! | 0 | 512 | `written`: how many bytes were ever written | The writer |
//! | 128 | 640 | `read`: how many bytes were ever read | The reader |
//! | 256 | 768 | `reader_sleeps`: not zero while the reader waits for bytes | The reader |
//! | 384 | 896 | `writer_sleeps`: not zero while the writer waits for room | The writer |
//! | 4,096 | 266,240 | The ring: byte *n* of the stream is at *n* mod 262,144 | The writer |
//!
//! The first two columns are offsets. The four words are 64-bit integers in the machine's byte
//! order, accessed atomically with sequential consistency. `written - read` is never more than
//! 262,144.
//!
//! After moving its position, a side looks at the other's flag. If that is set, it clears it and
//! sends one byte, of any value, on the socket. To sleep, a side sets its own flag, looks at the
//! other's position once more, and then reads the socket. The end of the socket ends the
//! connection.

mod bell;
#[allow(unsafe_code)]
mod region;
mod ring;
mod stream;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use region::{Direction, Region};
pub use stream::SharedMemoryStream;

/// What each side says first. Its last byte is the version of the memory's layout.
pub const GREETING: [u8; 8] = *b"TRFLSHM1";

/// Reads a client's first bytes, and answers whether they ask for shared memory.
pub async fn is_asked_for(socket: &mut UnixStream) -> io::Result<bool> {
    let mut first = [0; GREETING.len()];
    socket.read_exact(&mut first).await?;
    Ok(first == GREETING)
}

/// The broker's side: makes the memory, and hands it to a client that has asked for it.
pub async fn offer(socket: UnixStream) -> io::Result<SharedMemoryStream> {
    let file = region::create_file()?;
    let region = Region::map(&file)?;
    let send = || send_file(&socket, &file);
    socket.async_io(Interest::WRITABLE, send).await?;
    Ok(SharedMemoryStream::new(socket, region, Direction::ToClient))
}

/// The client's side: asks the broker at the other end of `socket` for memory.
pub async fn ask(mut socket: UnixStream) -> io::Result<SharedMemoryStream> {
    socket.write_all(&GREETING).await?;
    let receive = || receive_file(&socket);
    let file = socket.async_io(Interest::READABLE, receive).await?;
    let region = Region::map(&file)?;
    Ok(SharedMemoryStream::new(socket, region, Direction::ToBroker))
}

fn send_file(socket: &UnixStream, file: &OwnedFd) -> io::Result<()> {
    let files = [file.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&files));
    let greeting = [IoSlice::new(&GREETING)];
    sendmsg(socket, &greeting, &mut attached, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive_file(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut greeting = [0; GREETING.len()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let into = &mut [IoSliceMut::new(&mut greeting)];
    let received = recvmsg(socket, into, &mut attached, RecvFlags::CMSG_CLOEXEC)?;
    let file = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    match file {
        Some(file) if greeting == GREETING => Ok(file),
        _ if received.bytes == 0 => Err(invalid("it closed the connection without an answer")),
        None if greeting == GREETING => Err(invalid("no file descriptor is free for its memory")),
        _ => Err(invalid(
            "it offers no shared memory; for a plain socket use --unix or Endpoint::unix",
        )),
    }
}

fn invalid(cause: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
