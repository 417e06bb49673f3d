//! A WebSocket as a stream of bytes, in which the boundaries of binary messages mean nothing.

mod decoder;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use decoder::{CloseReason, Decoder, Received};
use futures_util::SinkExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_util::io::poll_read_buf;
use trefoil_adapter::{BoxStream, Hub, InboundShare};
use trefoil_proto::frame::FRAME_SLACK_BYTES;

/// Every connection keeps a buffer of this size.
const READ_BYTES: usize = 16 * 1024;
/// The largest message that is sent, and so about the most that waits here to be written.
const WRITE_BYTES: usize = 64 * 1024;
/// A client may put many small packets in one message, however low `--max-message` is.
const LEAST_LIMIT_BYTES: usize = 1 << 20;
/// After so many frames and reads in one call, other connections get a turn.
const STEPS_PER_READ: usize = 1024;
const NO_ROOM: CloseReason = (CloseCode::Again, "the broker can take no more input");

/// The server's side of a connection whose handshake is done.
pub async fn open(stream: BoxStream, hub: Arc<Hub>) -> BoxStream {
    let limit = hub.config.max_message_bytes.max(LEAST_LIMIT_BYTES) + 2 * FRAME_SLACK_BYTES;
    let config = WebSocketConfig::default()
        .read_buffer_size(0)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * WRITE_BYTES);
    let (share, after_login) = match hub.access.has_users() {
        true => (hub.strangers_inbound.share(), Some(hub.inbound.share())),
        false => (hub.inbound.share(), None),
    };
    Box::new(WebSocket {
        socket: WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await,
        input: BytesMut::new(),
        decoder: Some(Decoder::new(limit)),
        unread: Bytes::new(),
        share,
        after_login,
        owes_pong: false,
        farewell: Some((CloseCode::Normal, "")),
    })
}

struct WebSocket {
    /// It only writes.
    socket: WebSocketStream<BoxStream>,
    input: BytesMut,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    /// The rest of the last message.
    unread: Bytes,
    share: InboundShare,
    /// Replaces `share` at the protocol's first answer, which accepts the login or is followed by
    /// a close.
    after_login: Option<InboundShare>,
    owes_pong: bool,
    /// What our Close frame will say, until it has been sent.
    farewell: Option<CloseReason>,
}

impl WebSocket {
    /// Decodes the next thing that has come, or else reads.
    fn poll_step(&mut self, cx: &mut Context) -> Poll<Result<(), CloseReason>> {
        let Some(decoder) = &mut self.decoder else {
            return Poll::Ready(Ok(()));
        };
        match decoder.next(&mut self.input)? {
            Some(Received::Binary(data)) => {
                self.share.release();
                self.unread = data;
            }
            Some(Received::Ping(data)) => {
                self.owes_pong = self.socket.start_send_unpin(Message::Pong(data)).is_ok();
            }
            Some(Received::Pong) => {}
            None => {
                (self.share.hold_unfinished(cx, decoder.held_bytes())).or(Err(NO_ROOM))?;
                self.input.reserve(READ_BYTES - self.input.len());
                let read = poll_read_buf(Pin::new(self.socket.get_mut()), cx, &mut self.input);
                if !matches!(ready!(read), Ok(1..)) {
                    return Poll::Ready(Err((CloseCode::Normal, "")));
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gives as much as has come, so that small messages still make one batch.
    fn poll_fill(&mut self, cx: &mut Context, out: &mut ReadBuf) -> Poll<()> {
        let room = out.remaining();
        for _ in 0..STEPS_PER_READ {
            let length = self.unread.len().min(out.remaining());
            out.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            if !self.unread.is_empty() {
                return Poll::Ready(());
            }
            self.unread = Bytes::new();
            // What follows a handshake is left unread until the login is decided.
            if self.decoder.is_none() || (self.after_login.is_some() && out.remaining() < room) {
                return Poll::Ready(());
            }
            match self.poll_step(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(ending)) => {
                    (self.decoder, self.farewell) = (None, self.farewell.and(Some(ending)));
                }
                Poll::Pending if out.remaining() == room => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        if out.remaining() == room {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let filled = self.poll_fill(cx, out);
        if filled.is_ready() {
            // The adapter may pause now, and then it is not the client that stands still.
            let held = self.decoder.as_ref().map_or(0, Decoder::held_bytes);
            self.share.hold_whole(held).ok();
        }
        self.owes_pong = self.owes_pong && self.socket.poll_flush_unpin(cx).is_pending();
        filled.map(Ok)
    }
}

impl AsyncWrite for WebSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        if let Some(share) = self.after_login.take() {
            self.share = share;
        }
        let length = WRITE_BYTES.min(slices.iter().map(|slice| slice.len()).sum());
        let mut message = Vec::with_capacity(length);
        for slice in slices {
            message.extend_from_slice(&slice[..slice.len().min(length - message.len())]);
        }
        let sent = self.socket.start_send_unpin(Message::binary(message));
        Poll::Ready(sent.map(|()| length).map_err(io::Error::other))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        // These fail if the client has gone.
        drop(ready!(self.socket.poll_flush_unpin(cx)));
        if let Some((code, reason)) = self.farewell.take() {
            let reason = reason.into();
            let close = Message::Close(Some(CloseFrame { code, reason }));
            drop(self.socket.start_send_unpin(close));
            drop(ready!(self.socket.poll_flush_unpin(cx)));
        }
        // Whatever still comes is thrown away unparsed, so that the close is no reset.
        let stream = self.socket.get_mut();
        ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        loop {
            let mut room = [0; 512];
            let mut unread = ReadBuf::new(&mut room);
            ready!(Pin::new(&mut *stream).poll_read(cx, &mut unread))?;
            if unread.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
    }
}
