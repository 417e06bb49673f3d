//! A stream between two tasks of one process. It holds memory only while bytes are under way.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;
use trefoil_core::locking::lock;

/// A writer waits while this much is unread.
const CAPACITY_BYTES: usize = 64 * 1024;

/// One direction.
#[derive(Default)]
struct PipeBuffer {
    bytes: VecDeque<u8>,
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// One end of a pipe.
pub struct Pipe {
    flows: Arc<[Mutex<PipeBuffer>; 2]>,
    /// The flow that this end reads. It writes the other.
    side: usize,
}

impl Pipe {
    pub fn pair() -> (Self, Self) {
        let flows = Arc::<[Mutex<PipeBuffer>; 2]>::default();
        let end = |side| Self {
            flows: flows.clone(),
            side,
        };
        (end(0), end(1))
    }

    fn incoming(&self) -> MutexGuard<'_, PipeBuffer> {
        lock(&self.flows[self.side])
    }

    fn outgoing(&self) -> MutexGuard<'_, PipeBuffer> {
        lock(&self.flows[1 - self.side])
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let turn = ready!(coop::poll_proceed(cx));
        let mut flow = self.incoming();
        if flow.bytes.is_empty() && !flow.is_closed {
            flow.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        turn.made_progress();
        let count = flow.bytes.len().min(out.remaining());
        let (front, back) = flow.bytes.as_slices();
        let from_front = front.len().min(count);
        out.put_slice(&front[..from_front]);
        out.put_slice(&back[..count - from_front]);
        flow.bytes.drain(..count);
        if flow.bytes.is_empty() {
            flow.bytes = VecDeque::new();
        }
        wake(flow.writer.take(), flow);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let turn = ready!(coop::poll_proceed(cx));
        let mut flow = self.outgoing();
        if flow.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let room = CAPACITY_BYTES - flow.bytes.len();
        if room == 0 {
            flow.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        turn.made_progress();
        let count = room.min(slices.iter().map(|slice| slice.len()).sum());
        flow.bytes.reserve(count);
        for slice in slices {
            let fitting = slice.len().min(CAPACITY_BYTES - flow.bytes.len());
            flow.bytes.extend(&slice[..fitting]);
        }
        wake(flow.reader.take(), flow);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        close(self.outgoing());
        Poll::Ready(Ok(()))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        close(self.outgoing());
        close(self.incoming());
    }
}

/// Unlocks first, so that the woken task does not run into the lock.
fn wake(tasks: impl IntoIterator<Item = Waker>, flow: MutexGuard<PipeBuffer>) {
    drop(flow);
    tasks.into_iter().for_each(Waker::wake);
}

fn close(mut flow: MutexGuard<PipeBuffer>) {
    flow.is_closed = true;
    let (reader, writer) = (flow.reader.take(), flow.writer.take());
    wake(reader.into_iter().chain(writer), flow);
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn bytes_outlast_their_writer_and_leave_no_buffer_behind() {
        let (mut near, mut far) = Pipe::pair();
        let sent: Vec<u8> = (0..1_000_003_u32).map(|n| (n % 251) as u8).collect();
        let expected = sent.clone();
        tokio::spawn(async move { near.write_all(&sent).await.unwrap() });
        let mut received = Vec::new();
        far.read_to_end(&mut received).await.unwrap();
        assert!(received == expected);
        assert_eq!(far.incoming().bytes.capacity(), 0);
    }

    #[tokio::test]
    async fn a_waiting_writer_fails_when_its_reader_goes() {
        let (mut near, mut far) = Pipe::pair();
        tokio::spawn(async move { far.read_u8().await });
        let error = near.write_all(&vec![0; 2 * CAPACITY_BYTES]).await;
        assert_eq!(error.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
