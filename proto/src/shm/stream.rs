//! The rings and the bell, as a stream of bytes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::task::coop;

use super::bell::Bell;
use super::region::{Direction, Region};
use super::ring::{Rings, Want};

/// One end of a connection over shared memory.
///
/// Shutting one end down ends both directions; what was written before can still be read.
pub struct SharedMemoryStream {
    rings: Rings,
    bell: Bell,
}

impl SharedMemoryStream {
    pub(super) fn new(socket: UnixStream, region: Region, outgoing: Direction) -> Self {
        Self {
            rings: Rings::new(region, outgoing),
            bell: Bell::new(socket),
        }
    }

    /// Waits for bytes or for room, and says how much there is. 0 means that the peer has gone.
    fn poll_available(&mut self, cx: &mut Context, want: Want) -> Poll<io::Result<usize>> {
        let turn = ready!(coop::poll_proceed(cx));
        let mut available = self.rings.available(want)?;
        if available == 0 {
            // The ring that ended the last sleep must not end this one.
            self.bell.listen();
            self.bell.wake_later(want, cx.waker());
            self.rings.set_sleeping(want, true);
            // This look also finds what the peer wrote just before its end.
            available = self.rings.available(want)?;
            if available == 0 && !self.bell.is_peer_gone() {
                return Poll::Pending;
            }
            self.rings.set_sleeping(want, false);
        }
        turn.made_progress();
        Poll::Ready(Ok(available))
    }

    fn check_peer(&self) -> io::Result<()> {
        if self.bell.is_peer_gone() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}

impl AsyncRead for SharedMemoryStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let available = ready!(self.poll_available(cx, Want::Bytes))?;
        if self.rings.read(available, out) {
            self.bell.ring();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SharedMemoryStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let room = ready!(self.poll_available(cx, Want::Room))?;
        self.check_peer()?;
        let (count, peer_sleeps) = self.rings.write(room, slices);
        if peer_sleeps {
            self.bell.ring();
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Nothing is buffered, but a side that only writes learns here that its peer has gone.
    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.bell.listen();
        Poll::Ready(self.check_peer())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.bell.poll_close(cx)
    }
}

impl std::fmt::Debug for SharedMemoryStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
