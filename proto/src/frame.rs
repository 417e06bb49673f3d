//! Framing of the client protocol: a 4-byte big-endian length, then one protobuf message.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The size of the length in front of each frame.
pub const PREFIX_BYTES: usize = 4;
/// The largest first frame of a connection.
pub const MAX_HANDSHAKE_BYTES: usize = 4096;
/// How much larger than the largest message a frame may be.
pub const FRAME_SLACK_BYTES: usize = 64 * 1024;

/// A frame announces more bytes than its reader takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a frame of {length} bytes is over the limit of {limit}")]
pub struct TooLarge {
    /// The announced length.
    pub length: usize,
    /// The largest length allowed.
    pub limit: usize,
}

/// Appends `message` as one frame.
pub fn put(message: &impl Message, out: &mut BytesMut) {
    let length = message.encoded_len();
    out.reserve(PREFIX_BYTES + length);
    out.put_u32(length as u32);
    message.encode_raw(out);
}

/// `message` as one frame.
pub fn of(message: &impl Message) -> Bytes {
    let mut out = BytesMut::new();
    put(message, &mut out);
    out.freeze()
}

/// Reads the body of one frame, and nothing behind it.
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<Result<Bytes, TooLarge>> {
    let length = stream.read_u32().await? as usize;
    if length > limit {
        return Ok(Err(TooLarge { length, limit }));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(Ok(body.into()))
}

/// The bodies of the whole frames that `frames` starts with.
#[inline(always)]
pub fn bodies(mut frames: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let body = peek(frames, usize::MAX).ok()??;
        frames = &frames[PREFIX_BYTES + body.len()..];
        Some(body)
    })
}

/// The length that the first frame of `input` announces, or `None` while its prefix is incomplete.
#[inline]
pub fn announced(input: &[u8], limit: usize) -> Result<Option<usize>, TooLarge> {
    let Some(prefix) = input.first_chunk() else {
        return Ok(None);
    };
    match u32::from_be_bytes(*prefix) as usize {
        length if length > limit => Err(TooLarge { length, limit }),
        length => Ok(Some(length)),
    }
}

/// The body of the first frame of `input`, or `None` while it is incomplete.
#[inline]
pub fn peek(input: &[u8], limit: usize) -> Result<Option<&[u8]>, TooLarge> {
    Ok(announced(input, limit)?.and_then(|length| input.get(PREFIX_BYTES..PREFIX_BYTES + length)))
}

/// Removes the first frame from `input` and returns its body, or `None` while it is incomplete.
pub fn take(input: &mut BytesMut, limit: usize) -> Result<Option<Bytes>, TooLarge> {
    Ok(peek(input, limit)?.map(<[u8]>::len).map(|length| {
        input.advance(PREFIX_BYTES);
        input.split_to(length).freeze()
    }))
}
