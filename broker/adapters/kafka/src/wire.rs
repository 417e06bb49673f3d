//! Frames, and the fields of the requests that carry messages, which are read in place.
//!
//! ```text
//! request  = length:i32 key:i16 version:i16 correlation:i32 client-id ...
//! response = length:i32 correlation:i32 ...
//! ```

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use trefoil_adapter::model::Refusal;
use trefoil_proto::data::wire::Fields;

use super::requests::versions;

pub const LENGTH_BYTES: usize = 4;
/// Decoded, a request takes up to fifty times its size, which this keeps small. One to produce is
/// not decoded.
const MAX_OTHER_BYTES: usize = 2 << 20;

/// The length of the frame that `input` starts with, as soon as its head tells it.
pub fn measure(input: &[u8], limit: usize) -> Result<Option<usize>, Refusal> {
    let Some((length, rest)) = input.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    let is_other = rest.first_chunk().is_some_and(|key| *key != [0, 0]);
    Refusal::check_length(
        "a request",
        length,
        if is_other {
            limit.min(MAX_OTHER_BYTES)
        } else {
            limit
        },
    )?;
    Ok(Some(LENGTH_BYTES + length))
}

pub fn malformed(what: &str) -> Refusal {
    Refusal::Invalid(format!("{what} is malformed"))
}

/// A request whose body is yet to be read.
#[derive(Clone)]
pub struct Request {
    pub key: ApiKey,
    pub version: i16,
    pub correlation: i32,
    pub client_id: StrBytes,
    pub body: Bytes,
}

impl Request {
    /// Refuses what is not advertised, as Kafka does, but for a later version of ApiVersions.
    pub fn parse(frame: &Bytes) -> Result<Self, Refusal> {
        let mut body = frame.slice(LENGTH_BYTES..);
        let mut head = SliceReader::new(&body);
        let (number, version) = head
            .i16()
            .zip(head.i16())
            .ok_or_else(|| malformed("a request's header"))?;
        let is_spoken = |key: &ApiKey| {
            *key == ApiKey::ApiVersions || versions(*key).is_some_and(|it| it.contains(&version))
        };
        let key = ApiKey::try_from(number)
            .ok()
            .filter(is_spoken)
            .ok_or_else(|| {
                Refusal::Invalid(format!(
                    "version {version} of the API {number} is not supported"
                ))
            })?;
        let header = RequestHeader::decode(&mut body, key.request_header_version(version))
            .map_err(|_| malformed("a request's header"))?;
        Ok(Self {
            key,
            version,
            correlation: header.correlation_id,
            client_id: header.client_id.unwrap_or_default(),
            body,
        })
    }

    pub fn decode<T: Decodable>(&self) -> Result<T, Refusal> {
        T::decode(&mut self.body.clone(), self.version)
            .map_err(|_| malformed(&format!("a {:?} request", self.key)))
    }

    /// The frame of its answer.
    pub fn answer<T: Encodable + HeaderVersion>(&self, response: &T) -> Result<Bytes, Refusal> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation);
        let mut out = BytesMut::zeroed(LENGTH_BYTES);
        let written = header.encode(&mut out, T::header_version(self.version));
        written
            .and_then(|()| response.encode(&mut out, self.version))
            .map_err(|why| {
                Refusal::Invalid(format!(
                    "the answer to a {:?} request cannot be written: {why}",
                    self.key
                ))
            })?;
        put_length(0, &mut out);
        Ok(out.freeze())
    }
}

/// Writes at `start` how many bytes follow the four there.
pub fn put_length(start: usize, out: &mut BytesMut) {
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

#[inline(always)]
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline(always)]
pub fn put_varint(number: i64, out: &mut BytesMut) {
    prost::encoding::encode_varint(zigzag(number), out);
}

#[inline(always)]
pub fn varint_bytes(number: i64) -> usize {
    prost::encoding::encoded_len_varint(zigzag(number))
}

/// Bytes or null, behind a varint.
#[inline(always)]
pub fn put_part(part: Option<&[u8]>, out: &mut BytesMut) {
    put_varint(part.map_or(-1, |it| it.len() as i64), out);
    out.put_slice(part.unwrap_or_default());
}

/// Reads from the front of a slice. Each method answers `None` where the bytes do not fit it.
pub struct SliceReader<'a>(Fields<'a>);

impl<'a> SliceReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Fields(bytes))
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0.0
    }

    #[inline(always)]
    pub fn take(&mut self, length: i64) -> Option<&'a [u8]> {
        self.0.take(length.try_into().ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as i64)?.try_into().ok()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Option<i64> {
        self.0
            .varint()
            .map(|it| (it >> 1) as i64 ^ -((it & 1) as i64))
    }

    /// So many bytes, or for -1 null.
    #[inline(always)]
    pub fn nullable(&mut self, length: i64) -> Option<Option<&'a [u8]>> {
        match length {
            -1 => Some(None),
            _ => self.take(length).map(Some),
        }
    }

    /// Bytes or null, behind a varint.
    #[inline(always)]
    pub fn part(&mut self) -> Option<Option<&'a [u8]>> {
        let length = self.varint()?;
        self.nullable(length)
    }

    pub fn string(&mut self) -> Option<Option<&'a str>> {
        let length = self.i16()?;
        self.nullable(length.into())?
            .map(str::from_utf8)
            .transpose()
            .ok()
    }
}
