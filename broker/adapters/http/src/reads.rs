//! Keeps hyper's read buffers small on all but a few connections.
//!
//! hyper doubles a buffer that a read has filled, and keeps it while the connection lasts. That is
//! outside the inbound budget, so a crowd of large requests would take far more than the budget.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many connections may have large buffers.
pub const WIDE_CONNECTIONS: usize = 128;
/// Just under hyper's first buffer.
const NARROW_BYTES: usize = 8 * 1024 - 1;

pub struct NarrowReads<S> {
    stream: S,
    permits: Arc<Semaphore>,
    /// Lifts the limit.
    permit: Option<OwnedSemaphorePermit>,
}

impl<S> NarrowReads<S> {
    pub fn new(stream: S, permits: Arc<Semaphore>) -> Self {
        Self {
            stream,
            permits,
            permit: None,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for NarrowReads<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.permit.is_some() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let room = buffer.remaining().min(NARROW_BYTES);
        let mut narrow = ReadBuf::new(buffer.initialize_unfilled_to(room));
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut narrow))?;
        let count = narrow.filled().len();
        buffer.advance(count);
        if count == NARROW_BYTES {
            self.permit = self.permits.clone().try_acquire_owned().ok();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for NarrowReads<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn only_those_with_a_permit_read_much_at_once() {
        let (permits, input) = (Arc::new(Semaphore::new(1)), vec![7; 100_000]);
        let mut streams = [(); 2].map(|()| NarrowReads::new(&input[..], permits.clone()));
        let (mut buffer, mut counts) = (vec![0; 30_000], Vec::new());
        for index in [0, 0, 1, 1] {
            counts.push(streams[index].read(&mut buffer).await.unwrap());
        }
        assert_eq!(counts, [NARROW_BYTES, 30_000, NARROW_BYTES, NARROW_BYTES]);
    }
}
