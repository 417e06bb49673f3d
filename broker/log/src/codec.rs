//! The encoding that a shard's commands and checkpoints share with the calls between brokers.
//!
//! ```text
//! number = varint        blob = length bytes        list = count item*
//! option = 0 | 1 item    result = 0 item | error-kind [detail]
//! ```

#![expect(missing_docs, reason = "the names say all")]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use trefoil_proto::data::wire::{Fields, put_small};

use crate::{
    Acks, Append, Bounds, Epoch, FORMAT, Found, KeyQuery, Limits, Lookup, Page, Producer, Records,
    Start, StoredBatch,
};

/// Shorter blobs cost less to copy than to keep as pieces.
const SHARED_BYTES: usize = 2048;
/// Far more than the fixed phrases that errors have.
const MAX_PHRASES: usize = 256;
const MAX_PHRASE_BYTES: usize = 256;

/// Encodes into pieces, among which large blobs are shared and not copied.
#[derive(Default)]
pub struct WireWriter {
    pieces: Vec<Bytes>,
    open: BytesMut,
}

impl WireWriter {
    pub fn put(&mut self, value: &impl Wire) -> &mut Self {
        value.put(self);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        put_small::<10>(&mut self.open, |small| small.varint(number));
        self
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).raw(bytes)
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.open.extend_from_slice(bytes);
        self
    }

    /// As [`Self::raw`], without a copy if they are many.
    pub fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES {
            return self.open.extend_from_slice(bytes);
        }
        self.close_piece();
        self.pieces.push(bytes.clone());
    }

    pub fn finish(&mut self) -> Vec<Bytes> {
        self.close_piece();
        std::mem::take(&mut self.pieces)
    }

    /// All in one buffer.
    pub fn join(&mut self) -> Bytes {
        EncodedPieces(self.finish()).join()
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push(self.open.split().freeze());
        }
    }
}

/// Decodes a [`WireWriter`]'s pieces, whether or not they have been joined since.
pub struct WireReader<'a> {
    current: Bytes,
    later: &'a [Bytes],
    /// That of the file which the bytes are from.
    pub format: u32,
}

impl<'a> WireReader<'a> {
    pub fn new(bytes: Bytes) -> Self {
        Self::of_format(FORMAT, bytes)
    }

    pub fn of_format(format: u32, bytes: Bytes) -> Self {
        Self {
            current: bytes,
            later: &[],
            format,
        }
    }

    pub fn of_pieces(pieces: &'a [Bytes]) -> Self {
        Self {
            current: Bytes::new(),
            later: pieces,
            format: FORMAT,
        }
    }

    pub fn get<T: Wire>(&mut self) -> Option<T> {
        T::get(self)
    }

    /// A value that format 2 has added.
    pub fn added<T: Wire + Default>(&mut self) -> Option<T> {
        if self.format == 1 {
            Some(T::default())
        } else {
            self.get()
        }
    }

    /// A value behind which nothing may follow.
    pub fn last<T: Wire>(mut self) -> Option<T> {
        let value = self.get()?;
        self.piece().is_empty().then_some(value)
    }

    /// What is left of a single buffer.
    pub fn rest(self) -> Bytes {
        self.current
    }

    pub fn number(&mut self) -> Option<u64> {
        let piece = self.piece();
        let mut fields = Fields(piece);
        let number = fields.varint()?;
        let taken = piece.len() - fields.0.len();
        piece.advance(taken);
        Some(number)
    }

    fn piece(&mut self) -> &mut Bytes {
        while self.current.is_empty()
            && let Some((next, later)) = self.later.split_first()
        {
            (self.current, self.later) = (next.clone(), later);
        }
        &mut self.current
    }
}

/// A value with an encoding, which takes at least one byte unless it is `()`.
pub trait Wire: Sized {
    fn put(&self, out: &mut WireWriter);
    fn get(from: &mut WireReader) -> Option<Self>;
}

/// Encodes a struct as these fields, in this order. Format 1 lacks those after a semicolon.
#[macro_export]
macro_rules! wire_struct {
    ($name:ty: $($field:tt),+ $(; $($added:tt),+)?) => {
        impl $crate::codec::Wire for $name {
            fn put(&self, out: &mut $crate::codec::WireWriter) {
                $(out.put(&self.$field);)+
                $($(out.put(&self.$added);)+)?
            }

            fn get(from: &mut $crate::codec::WireReader) -> Option<Self> {
                Some(Self { $($field: from.get()?),+ $(, $($added: from.added()?),+)? })
            }
        }
    };
}

/// Encodes an enum as the number of its variant, and then that variant's fields. What follows
/// `else` turns any other variant into one of these.
#[macro_export]
macro_rules! wire_enum {
    ($name:ty: $($tag:literal => $variant:ident { $($field:tt: $value:ident),* }),+ $(,)? $(else $other:expr)?) => {
        impl $crate::codec::Wire for $name {
            fn put(&self, out: &mut $crate::codec::WireWriter) {
                match self {
                    $(Self::$variant { $($field: $value),* } => out.number($tag)$(.put($value))*,)+
                    $(_ => out.put(&$other(self)),)?
                };
            }

            fn get(from: &mut $crate::codec::WireReader) -> Option<Self> {
                match from.number()? {
                    $($tag => {
                        $(let $value = from.get()?;)*
                        Some(Self::$variant { $($field: $value),* })
                    })+
                    _ => None,
                }
            }
        }
    };
}

/// Encodes a type as another one.
#[macro_export]
macro_rules! wire_as {
    ($name:ty, $other:ty, $into:expr, $from:expr) => {
        impl $crate::codec::Wire for $name {
            fn put(&self, out: &mut $crate::codec::WireWriter) {
                let into: fn(&Self) -> $other = $into;
                out.put(&into(self));
            }

            fn get(from: &mut $crate::codec::WireReader) -> Option<Self> {
                from.get::<$other>().and_then($from)
            }
        }
    };
}

wire_as!(bool, u64, |it| (*it).into(), |n| (n < 2).then_some(n == 1));
wire_as!(u32, u64, |n| (*n).into(), |n| n.try_into().ok());
wire_as! { usize, u64, |n| *n as u64, |n| Some(n.try_into().unwrap_or(usize::MAX)) }
wire_as!(i64, u64, |n| *n as u64, |n| Some(n as i64));
wire_as! { u128, (u64, u64), |n| ((n >> 64) as u64, *n as u64), |(a, b)| Some(u128::from(a) << 64 | u128::from(b)) }
wire_as! { Duration, u64, |it| it.as_millis().try_into().unwrap_or(u64::MAX), |ms| Some(Duration::from_millis(ms)) }
wire_as! { Records, Bytes, |it| it.bytes().clone(), Records::parse }
wire_as! { String, Arc<str>, |it| it.as_str().into(), |it| Some(it.to_string()) }
wire_as!(&'static str, Arc<str>, |it| (*it).into(), phrase);
wire_as!(Epoch, u64, |epoch| epoch.0, |term| Some(Epoch(term)));
wire_as!(
    trefoil_proto::settings::Partitioner,
    u32,
    |it| *it as u32,
    |number| Self::numbered(number as i32)
);
wire_enum!(Acks: 0 => Arrival {}, 1 => Leader {}, 2 => Quorum {}, 3 => All {} else |_| Acks::All);
wire_struct!(Append: publisher, records, acks, producer, patience, if_unchanged_since);
wire_struct!(Producer: id, sequence, epoch, counts_messages);
wire_struct!(KeyQuery: keys, reads);
wire_struct!(Lookup: found, records, latest);
wire_struct!(Found: offset, is_null);
wire_struct!(Limits: records, bytes);
wire_struct!(Bounds: earliest, latest, bytes);
wire_struct!(Page: from, batches, next, bounds);
wire_enum!(Start: 0 => Earliest {}, 1 => Latest {}, 2 => Offset { 0: offset }, 3 => Time { 0: time });

/// A fixed phrase of the sender's, which is kept for good the first time that it comes.
fn phrase(text: Arc<str>) -> Option<&'static str> {
    static PHRASES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut phrases = PHRASES.lock();
    if !phrases.contains(&*text) && phrases.len() < MAX_PHRASES && text.len() <= MAX_PHRASE_BYTES {
        phrases.insert(text.to_string().leak());
    }
    phrases.get(&*text).copied()
}

impl Wire for StoredBatch {
    fn put(&self, out: &mut WireWriter) {
        (out.put(&self.offset).put(&self.timestamp))
            .put(&self.publisher)
            .put(&self.records);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        let batch = Self {
            offset: from.get()?,
            timestamp: from.get()?,
            publisher: from.get()?,
            records: from.get()?,
        };
        (batch.offset.checked_add(batch.records.count() as u64)).map(|_| batch)
    }
}

/// Bytes that are encoded already. Nothing can follow them.
#[derive(Debug, Default)]
pub struct EncodedPieces(pub Vec<Bytes>);

impl EncodedPieces {
    pub fn join(self) -> Bytes {
        <[Bytes; 1]>::try_from(self.0).map_or_else(|all| all.concat().into(), |[only]| only)
    }
}

impl Wire for EncodedPieces {
    fn put(&self, out: &mut WireWriter) {
        out.close_piece();
        out.pieces.extend_from_slice(&self.0);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        let first = std::mem::take(&mut from.current);
        Some(Self(
            [&[first][..], std::mem::take(&mut from.later)].concat(),
        ))
    }
}

impl Wire for () {
    fn put(&self, _: &mut WireWriter) {}

    fn get(_: &mut WireReader) -> Option<Self> {
        Some(())
    }
}

impl Wire for u64 {
    fn put(&self, out: &mut WireWriter) {
        out.number(*self);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        from.number()
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut WireWriter) {
        out.number(self.len() as u64).share(self);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        let length = from.get()?;
        let piece = from.piece();
        (length <= piece.len()).then(|| piece.split_to(length))
    }
}

impl Wire for Arc<str> {
    fn put(&self, out: &mut WireWriter) {
        out.blob(self.as_bytes());
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        str::from_utf8(&from.get::<Bytes>()?).ok().map(Arc::from)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut WireWriter) {
        out.put(&self.0).put(&self.1);
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        Some((from.get()?, from.get()?))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut WireWriter) {
        match self {
            None => out.number(0),
            Some(value) => out.number(1).put(value),
        };
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        match from.number()? {
            0 => Some(None),
            1 => from.get().map(Some),
            _ => None,
        }
    }
}

/// No error's encoding starts with 0.
impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, out: &mut WireWriter) {
        match self {
            Ok(value) => out.number(0).put(value),
            Err(error) => out.put(error),
        };
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        if from.piece().first() != Some(&0) {
            return from.get().map(Err);
        }
        from.number()?;
        from.get().map(Ok)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut WireWriter) {
        out.put(&self.len());
        self.iter().for_each(|item| item.put(out));
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        (0..from.number()?).map(|_| from.get()).collect()
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn put(&self, out: &mut WireWriter) {
        out.put(&self.len());
        for (key, value) in self {
            out.put(key).put(value);
        }
    }

    fn get(from: &mut WireReader) -> Option<Self> {
        (0..from.number()?).map(|_| from.get()).collect()
    }
}
