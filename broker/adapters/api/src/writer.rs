//! A connection's output: pieces of bytes, written with as few system calls as possible.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Stream;

const MAX_SLICES: usize = 64;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection's output, as pieces that are written together.
#[derive(Default)]
pub struct Writer {
    pieces: VecDeque<Bytes>,
    /// Frames that the adapter has made, which come after the pieces.
    tail: BytesMut,
}

impl Writer {
    /// Whether all has been written.
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    /// How much waits.
    pub fn unwritten_bytes(&self) -> usize {
        self.tail.len() + self.pieces.iter().map(Bytes::len).sum::<usize>()
    }

    /// Where the adapter appends whole frames of its own.
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    /// Appends shared bytes without copying them.
    pub fn push(&mut self, piece: Bytes) {
        if !piece.is_empty() {
            self.seal();
            self.pieces.push_back(piece);
        }
    }

    /// Writes all that waits.
    pub async fn drain(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        poll_fn(|cx| self.poll_drain(cx, stream)).await
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.pieces
                .push_back(std::mem::take(&mut self.tail).freeze());
        }
    }

    /// Writes until nothing is left.
    pub fn poll_drain(
        &mut self,
        cx: &mut Context,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        loop {
            // While older pieces wait, the tail stays in one piece and shows how much has piled up.
            if self.pieces.is_empty() {
                self.seal();
            }
            let mut written = match self.pieces.as_slices() {
                ([], _) => return Pin::new(stream).poll_flush(cx),
                ([piece], []) => ready!(Pin::new(&mut *stream).poll_write(cx, piece))?,
                _ => {
                    let mut slices = [IoSlice::new(&[]); MAX_SLICES];
                    let count = slices
                        .iter_mut()
                        .zip(&self.pieces)
                        .map(|(slice, piece)| *slice = IoSlice::new(piece))
                        .count();
                    ready!(Pin::new(&mut *stream).poll_write_vectored(cx, &slices[..count]))?
                }
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            if let Some(piece) = self.pieces.front_mut() {
                piece.advance(written);
            }
        }
    }
}

/// Writes `last_words` and closes. Closing over unread input would reset the connection, and the
/// client could lose what it has not read yet, so the input is drained for a moment first.
pub async fn close(mut stream: impl Stream, last_words: Bytes) {
    let politely = async {
        stream.write_all(&last_words).await?;
        stream.shutdown().await?;
        // Small, because thousands of connections may be closing at once.
        let mut unread = [0; 512];
        while stream.read(&mut unread).await? > 0 {}
        io::Result::Ok(())
    };
    // The connection ends either way.
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, politely).await;
}
