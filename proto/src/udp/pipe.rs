//! The stream of bytes between a UDP connection's task and the code that serves or uses it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, ReadHalf, WriteHalf};
use tokio::sync::oneshot;

const BUFFER_BYTES: usize = 32 * 1024;

/// A UDP connection as a stream of frames.
#[derive(Debug)]
pub struct UdpPipe {
    stream: DuplexStream,
    fault: oneshot::Receiver<io::Error>,
}

/// The task's end of a [`UdpPipe`].
#[derive(Debug)]
pub struct PipeEnd {
    /// What is to be sent.
    pub reader: ReadHalf<DuplexStream>,
    /// For what has arrived.
    pub writer: WriteHalf<DuplexStream>,
    /// For the error that ends the stream. It is closed once the [`UdpPipe`] is dropped.
    pub fault: oneshot::Sender<io::Error>,
}

/// Makes both ends.
pub fn pipe() -> (UdpPipe, PipeEnd) {
    let (stream, other) = tokio::io::duplex(BUFFER_BYTES);
    let (reader, writer) = tokio::io::split(other);
    let (report, fault) = oneshot::channel();
    let end = PipeEnd {
        reader,
        writer,
        fault: report,
    };
    (UdpPipe { stream, fault }, end)
}

impl AsyncRead for UdpPipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let has_ended = room > 0 && buffer.remaining() == room;
        let fault = has_ended.then(|| self.fault.try_recv().ok()).flatten();
        Poll::Ready(fault.map_or(Ok(()), Err))
    }
}

impl AsyncWrite for UdpPipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
