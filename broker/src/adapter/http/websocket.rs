//! A WebSocket as a stream of bytes, in which the boundaries of binary messages mean nothing.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use trefoil_proto::frame::FRAME_SLACK_BYTES;

use crate::adapter::common::{BoxStream, Inbound};
use crate::hub::Hub;

/// Every connection keeps a buffer of this size.
const READ_BYTES: usize = 16 * 1024;
/// The largest message that is sent, and so about the most that waits here to be written.
const WRITE_BYTES: usize = 64 * 1024;
/// A client may put many small packets in one message, however low `--max-message` is.
const LEAST_LIMIT_BYTES: usize = 1 << 20;
/// After so many messages in one read, other connections get a turn.
const MESSAGES_PER_READ: usize = 1024;
/// What a client's frame has besides its payload, at least.
const FRAME_HEAD_BYTES: usize = 6;

/// The server's side of a connection whose handshake is done.
pub async fn open(stream: BoxStream, hub: Arc<Hub>) -> BoxStream {
    let limit = Some(hub.config.max_message_bytes.max(LEAST_LIMIT_BYTES) + 2 * FRAME_SLACK_BYTES);
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(4 * WRITE_BYTES)
        .max_frame_size(limit)
        .max_message_size(limit);
    let metered = Metered {
        stream,
        unfinished: 0,
        is_stranger: hub.access.has_users(),
        inbound: Inbound::new(hub),
    };
    Box::new(WebSocket {
        socket: WebSocketStream::from_raw_socket(metered, Role::Server, Some(config)).await,
        unread: Bytes::new(),
        has_ended: false,
        farewell: Some((CloseCode::Normal, "")),
    })
}

struct WebSocket {
    socket: WebSocketStream<Metered>,
    /// The rest of the last message.
    unread: Bytes,
    has_ended: bool,
    /// What our Close frame will say, until it has been sent.
    farewell: Option<(CloseCode, &'static str)>,
}

impl WebSocket {
    fn take(&mut self, next: Option<Result<Message, Error>>) {
        let (code, why) = match next {
            Some(Ok(Message::Binary(data))) => {
                self.socket.get_mut().settle(usize::MAX);
                return self.unread = data;
            }
            // These may come in the middle of a message.
            Some(Ok(Message::Ping(data) | Message::Pong(data))) => {
                return self.socket.get_mut().settle(FRAME_HEAD_BYTES + data.len());
            }
            Some(Ok(Message::Text(_))) => (CloseCode::Unsupported, "send binary messages"),
            Some(Err(Error::Capacity(_))) => (CloseCode::Size, "the message is too large"),
            Some(Err(Error::Io(_))) => (CloseCode::Again, "the broker can take no more input"),
            Some(Err(_)) => (CloseCode::Protocol, "a frame is malformed"),
            Some(Ok(_)) | None => (CloseCode::Normal, ""),
        };
        self.has_ended = true;
        self.farewell = self.farewell.and(Some((code, why)));
    }
}

impl AsyncRead for WebSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = out.remaining();
        // As much as has come, so that small messages still make one batch.
        for _ in 0..MESSAGES_PER_READ {
            let length = self.unread.len().min(out.remaining());
            out.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            if !self.unread.is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.unread = Bytes::new();
            // What follows a handshake is left unread until the login is decided.
            if self.has_ended || (self.socket.get_ref().is_stranger && out.remaining() < room) {
                return Poll::Ready(Ok(()));
            }
            match self.socket.poll_next_unpin(cx) {
                Poll::Ready(next) => self.take(next),
                Poll::Pending if out.remaining() == room => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        if out.remaining() == room {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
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
        self.socket.get_mut().is_stranger = false;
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
        // These fail if the client has closed first, and the flush has then answered it.
        drop(ready!(self.socket.poll_flush_unpin(cx)));
        if let Some((code, reason)) = self.farewell.take() {
            let reason = reason.into();
            let close = Message::Close(Some(CloseFrame { code, reason }));
            drop(self.socket.start_send_unpin(close));
            drop(ready!(self.socket.poll_flush_unpin(cx)));
        }
        // Whatever still comes is thrown away unparsed, so that the close is no reset.
        let stream = &mut self.socket.get_mut().stream;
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

/// Counts the bytes of an unfinished message against the broker's inbound budget.
struct Metered {
    stream: BoxStream,
    unfinished: usize,
    /// Until the protocol's first answer, which accepts the login or is followed by a close.
    is_stranger: bool,
    inbound: Inbound<Arc<Hub>>,
}

impl Metered {
    fn settle(&mut self, bytes: usize) {
        self.unfinished = self.unfinished.saturating_sub(bytes);
        // Holding less is never refused.
        drop(self.inbound.account(self.unfinished));
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // More is read only when what came before has not finished a message.
        let (unfinished, is_stranger) = (self.unfinished, self.is_stranger);
        self.inbound.set_stranger(is_stranger);
        self.inbound.account(unfinished).map_err(io::Error::other)?;
        let before = out.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, out))?;
        self.unfinished += out.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
