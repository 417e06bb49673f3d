//! A streaming gRPC call whose messages are not copied.
//!
//! tonic copies each message into a buffer of its own on both sides. For the calls that carry
//! a link's data, messages go to HTTP/2 as ropes and come back as slices of what it read.
//! On the wire it is an ordinary call: each message is a 0, a 4-byte length and the bytes.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, TE};
use hyper::{HeaderMap, Request, Response};
use tonic::Status;
use tonic::metadata::GRPC_CONTENT_TYPE;

use super::{Driver, Rope};
use crate::Stream;
use crate::address::Address;

/// The size of what stands in front of each message.
pub const PREFIX_BYTES: usize = 5;

/// What stands in front of a message of this length.
pub fn prefix(length: usize) -> [u8; PREFIX_BYTES] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [0, a, b, c, d]
}

/// Gives the next whole messages of a call, each behind its [`prefix`].
pub type MessageSource = Box<dyn FnMut(&mut Context) -> Poll<Option<Rope>> + Send>;

/// Starts the call `path` on a connection of its own, which lasts as long as the answer.
pub async fn call(
    stream: impl Stream,
    address: &Address,
    path: &str,
    source: MessageSource,
    limit: usize,
) -> io::Result<IncomingMessages> {
    let (mut sender, driver) = super::connect(stream).await.map_err(io::Error::other)?;
    let request = Request::post(format!("http://{address}{path}"))
        .header(CONTENT_TYPE, GRPC_CONTENT_TYPE)
        .header(TE, "trailers");
    let request = request.body(Outbound::Request(source));
    let response = sender.send_request(request.map_err(io::Error::other)?);
    let response = response.await.map_err(io::Error::other)?;
    if let Some(status) = Status::from_header_map(response.headers())
        && status.code() == tonic::Code::PermissionDenied
    {
        let kind = io::ErrorKind::PermissionDenied;
        return Err(io::Error::new(kind, status.message()));
    }
    Ok(IncomingMessages {
        _driver: Some(driver),
        ..IncomingMessages::new(response.into_body(), limit)
    })
}

/// What one side of any call sends.
pub(super) enum Outbound {
    Request(MessageSource),
    /// Empty once the status has been sent.
    Response(Option<MessageSource>),
    Tonic(tonic::body::Body),
}

impl Outbound {
    pub fn respond(answer: Result<MessageSource, Status>) -> Response<Self> {
        match answer {
            Ok(source) => {
                let mut response = Response::new(Self::Response(Some(source)));
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
                response
            }
            Err(status) => status.into_http().map(Self::Tonic),
        }
    }
}

impl Body for Outbound {
    type Data = Rope;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Rope>, Status>>> {
        Poll::Ready(match self.get_mut() {
            Self::Request(source) => ready!(source(cx)).map(|rope| Ok(Frame::data(rope))),
            Self::Response(None) => None,
            Self::Response(open @ Some(_)) => {
                let rope = ready!(open.as_mut().map_or(Poll::Ready(None), |source| source(cx)));
                open.take_if(|_| rope.is_none());
                let status = || HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from(0))]);
                Some(Ok(
                    rope.map_or_else(|| Frame::trailers(status()), Frame::data)
                ))
            }
            Self::Tonic(body) => {
                ready!(Pin::new(body).poll_frame(cx)).map(|frame| Ok(frame?.map_data(Rope::from)))
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Tonic(body) if body.is_end_stream())
    }
}

/// Gives the bytes of a call as they come, in chunks that need not end where its messages do.
pub type Chunks = Box<dyn FnMut(&mut Context) -> Poll<Option<Bytes>> + Send>;

/// The messages that one side of a call receives.
#[derive(derive_more::Debug)]
#[debug("Messages {{ .. }}")]
pub struct IncomingMessages {
    chunks: Chunks,
    splitter: Splitter,
    _driver: Option<Driver>,
}

impl IncomingMessages {
    pub(super) fn new(mut body: Incoming, limit: usize) -> Self {
        let chunks = move |cx: &mut Context| {
            let frame = Pin::new(&mut body).poll_frame(cx);
            frame.map(|frame| frame?.ok()?.into_data().ok())
        };
        Self::in_chunks(Box::new(chunks), limit)
    }

    /// Those of a call that something other than HTTP/2 carries.
    pub fn in_chunks(chunks: Chunks, limit: usize) -> Self {
        Self {
            chunks,
            splitter: Splitter {
                limit,
                ..Splitter::default()
            },
            _driver: None,
        }
    }

    /// The next message. `None` once the call has ended, for whatever reason.
    pub async fn next(&mut self) -> Option<Bytes> {
        loop {
            if let Some(message) = self.splitter.next().ok()? {
                return Some(message);
            }
            self.splitter.chunk = poll_fn(&mut self.chunks).await?;
        }
    }
}

/// A message is compressed, or longer than the limit.
#[derive(Debug, PartialEq)]
struct Unreadable;

/// Finds the messages in the chunks of a body, and copies only those that span several.
#[derive(Debug, Default)]
struct Splitter {
    chunk: Bytes,
    /// The start of a message from earlier chunks.
    partial: BytesMut,
    limit: usize,
}

impl Splitter {
    /// `None` once the chunk is used up.
    fn next(&mut self) -> Result<Option<Bytes>, Unreadable> {
        let mut framed = loop {
            if self.partial.is_empty() && self.needed(&self.chunk)? <= self.chunk.len() {
                break self.chunk.split_to(self.needed(&self.chunk)?);
            }
            match self.needed(&self.partial)? - self.partial.len() {
                0 => break std::mem::take(&mut self.partial).freeze(),
                _ if self.chunk.is_empty() => return Ok(None),
                missing => self
                    .partial
                    .extend_from_slice(&self.chunk.split_to(missing.min(self.chunk.len()))),
            }
        };
        framed.advance(PREFIX_BYTES);
        Ok(Some(framed))
    }

    /// The size of the message that `start` begins, with its prefix, as far as `start` tells.
    fn needed(&self, start: &[u8]) -> Result<usize, Unreadable> {
        let Some(&[compressed, a, b, c, d]) = start.first_chunk() else {
            return Ok(PREFIX_BYTES);
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if compressed != 0 || length > self.limit {
            Err(Unreadable)
        } else {
            Ok(PREFIX_BYTES + length)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(stream: &[u8], chunk_size: usize) -> Result<Vec<Bytes>, Unreadable> {
        let (mut splitter, mut messages) = (
            Splitter {
                limit: 300,
                ..Splitter::default()
            },
            Vec::new(),
        );
        for chunk in stream.chunks(chunk_size) {
            splitter.chunk = Bytes::copy_from_slice(chunk);
            while let Some(message) = splitter.next()? {
                messages.push(message);
            }
        }
        Ok(messages)
    }

    #[test]
    fn messages_survive_any_division_into_chunks() {
        let messages = [vec![], vec![1], vec![2; 300], vec![], vec![3; 7]];
        let stream: Vec<_> = messages
            .iter()
            .flat_map(|message| [&prefix(message.len())[..], message].concat())
            .collect();
        for chunk_size in 1..=stream.len() {
            assert_eq!(
                split(&stream, chunk_size).unwrap(),
                messages,
                "{chunk_size}"
            );
        }
    }

    #[test]
    fn a_compressed_or_oversized_message_is_refused_by_its_prefix() {
        for chunk_size in 1..=PREFIX_BYTES {
            assert_eq!(split(&prefix(301), chunk_size), Err(Unreadable));
            assert_eq!(split(&[1, 0, 0, 0, 0], chunk_size), Err(Unreadable));
        }
    }

    #[test]
    fn fuzz_splitter() {
        let join = |messages: &[Bytes]| -> Vec<u8> {
            messages
                .iter()
                .flat_map(|message| [&prefix(message.len())[..], message].concat())
                .collect()
        };
        let sample = join(&["".into(), "hello".into(), vec![2; 300].into(), "x".into()]);
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &[sample], |stream| {
            let outcome = split(stream, trefoil_fuzz::read_size(stream));
            assert_eq!(outcome, split(stream, usize::MAX));
            let Ok(messages) = outcome else { return false };
            let rest = stream.strip_prefix(&join(&messages)[..]).unwrap();
            assert!(
                rest.len()
                    < Splitter {
                        limit: 300,
                        ..Splitter::default()
                    }
                    .needed(rest)
                    .unwrap()
            );
            true
        });
    }
}
