//! The encoding that a shard's commands, calls and checkpoints share.
//!
//! ```text
//! number = varint        blob = length bytes        list = count item*
//! option = 0 | 1 item    result = 0 item | error-kind [detail]
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use trefoil_log::{Batch, Bounds, Limits, Page, Producer, Records, Start};
use trefoil_proto::data::wire::{Fields, put_small};

use crate::{Edit, Epoch, Error, Partition, Pieces, StoreId, TopicKey};

/// Shorter blobs cost less to copy than to keep as pieces.
const SHARED_BYTES: usize = 2048;

/// Encodes into pieces, among which large blobs are shared and not copied.
#[derive(Default)]
pub(super) struct Writer {
    pieces: Pieces,
    open: BytesMut,
}

impl Writer {
    pub fn put(&mut self, value: &impl Wire) -> &mut Self {
        value.put(self);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        put_small::<10>(&mut self.open, |small| small.varint(number));
        self
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64);
        self.open.extend_from_slice(bytes);
        self
    }

    pub fn finish(&mut self) -> Pieces {
        self.close_piece();
        std::mem::take(&mut self.pieces)
    }

    /// All in one buffer.
    pub fn join(&mut self) -> Bytes {
        match <[Bytes; 1]>::try_from(self.finish()) {
            Ok([only]) => only,
            Err(pieces) => pieces.concat().into(),
        }
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push(self.open.split().freeze());
        }
    }
}

/// Decodes a [`Writer`]'s pieces, whether or not they have been joined since.
pub(super) struct Reader<'a> {
    current: Bytes,
    later: &'a [Bytes],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: Bytes) -> Self {
        Self {
            current: bytes,
            later: &[],
        }
    }

    pub fn of_pieces(pieces: &'a [Bytes]) -> Self {
        Self {
            current: Bytes::new(),
            later: pieces,
        }
    }

    pub fn get<T: Wire>(&mut self) -> Option<T> {
        T::get(self)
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
pub(super) trait Wire: Sized {
    fn put(&self, out: &mut Writer);
    fn get(from: &mut Reader) -> Option<Self>;
}

/// Encodes a struct as these fields, in this order.
macro_rules! wire_struct {
    ($name:ty: $($field:tt),+) => {
        impl $crate::shard::codec::Wire for $name {
            fn put(&self, out: &mut $crate::shard::codec::Writer) {
                $(out.put(&self.$field);)+
            }

            fn get(from: &mut $crate::shard::codec::Reader) -> Option<Self> {
                Some(Self { $($field: from.get()?),+ })
            }
        }
    };
}
pub(super) use wire_struct;

/// Encodes an enum as the number of its variant, and then that variant's fields.
macro_rules! wire_enum {
    ($name:ty: $($tag:literal => $variant:ident { $($field:tt: $value:ident),* }),+ $(,)?) => {
        impl $crate::shard::codec::Wire for $name {
            fn put(&self, out: &mut $crate::shard::codec::Writer) {
                match self {
                    $(Self::$variant { $($field: $value),* } => out.number($tag)$(.put($value))*,)+
                };
            }

            fn get(from: &mut $crate::shard::codec::Reader) -> Option<Self> {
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
pub(super) use wire_enum;

/// Encodes a type as another one.
macro_rules! wire_as {
    ($name:ty, $other:ty, $into:expr, $from:expr) => {
        impl Wire for $name {
            fn put(&self, out: &mut Writer) {
                let into: fn(&Self) -> $other = $into;
                out.put(&into(self));
            }

            fn get(from: &mut Reader) -> Option<Self> {
                from.get::<$other>().and_then($from)
            }
        }
    };
}

wire_as!(u32, u64, |n| (*n).into(), |n| n.try_into().ok());
wire_as!(usize, u64, |n| *n as u64, |n| Some(
    n.try_into().unwrap_or(usize::MAX)
));
wire_as!(i64, u64, |n| *n as u64, |n| Some(n as i64));
wire_as!(u128, (u64, u64), |n| ((n >> 64) as u64, *n as u64), |(
    high,
    low,
)| {
    Some(u128::from(high) << 64 | u128::from(low))
});
wire_as!(Duration, u64, |time| time.as_millis() as u64, |ms| Some(
    Duration::from_millis(ms)
));
wire_as!(
    Records,
    Bytes,
    |records| records.bytes().clone(),
    Records::parse
);
wire_as!(String, Arc<str>, |text| text.as_str().into(), |text| Some(
    text.to_string()
));
wire_as!(StoreId, u64, |id| id.0, |id| Some(StoreId(id)));
wire_as!(TopicKey, u64, |key| key.0, |key| Some(TopicKey(key)));
wire_as!(Epoch, u64, |epoch| epoch.0, |term| Some(Epoch(term)));
wire_struct!(Partition: topic, number);
wire_struct!(Producer: id, sequence);
wire_struct!(Edit: key, value);
wire_struct!(Limits: records, bytes);
wire_struct!(Bounds: earliest, latest, bytes);
wire_struct!(Batch: offset, timestamp, publisher, records);
wire_struct!(Page: batches, next, bounds);
wire_enum!(Start: 0 => Earliest {}, 1 => Latest {}, 2 => Offset { 0: offset }, 3 => Time { 0: time });
wire_enum!(Error:
    1 => NoSuchTopic {},
    2 => Exists {},
    3 => Unavailable { 0: text },
    4 => Disk { 0: text },
    5 => OutOfSequence { expected: expected },
    6 => Deposed {},
    7 => Invalid { 0: text },
);

impl Wire for () {
    fn put(&self, _: &mut Writer) {}

    fn get(_: &mut Reader) -> Option<Self> {
        Some(())
    }
}

impl Wire for u64 {
    fn put(&self, out: &mut Writer) {
        out.number(*self);
    }

    fn get(from: &mut Reader) -> Option<Self> {
        from.number()
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut Writer) {
        if self.len() < SHARED_BYTES {
            out.blob(self);
        } else {
            out.number(self.len() as u64).close_piece();
            out.pieces.push(self.clone());
        }
    }

    fn get(from: &mut Reader) -> Option<Self> {
        let length = from.get()?;
        let piece = from.piece();
        (length <= piece.len()).then(|| piece.split_to(length))
    }
}

impl Wire for Arc<str> {
    fn put(&self, out: &mut Writer) {
        out.blob(self.as_bytes());
    }

    fn get(from: &mut Reader) -> Option<Self> {
        str::from_utf8(&from.get::<Bytes>()?).ok().map(Arc::from)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Writer) {
        out.put(&self.0).put(&self.1);
    }

    fn get(from: &mut Reader) -> Option<Self> {
        Some((from.get()?, from.get()?))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Writer) {
        match self {
            None => out.number(0),
            Some(value) => out.number(1).put(value),
        };
    }

    fn get(from: &mut Reader) -> Option<Self> {
        match from.number()? {
            0 => Some(None),
            1 => from.get().map(Some),
            _ => None,
        }
    }
}

impl<T: Wire> Wire for Result<T, Error> {
    fn put(&self, out: &mut Writer) {
        match self {
            Ok(value) => out.number(0).put(value),
            Err(error) => out.put(error),
        };
    }

    fn get(from: &mut Reader) -> Option<Self> {
        if from.piece().first() != Some(&0) {
            return from.get().map(Err);
        }
        from.number()?;
        from.get().map(Ok)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Writer) {
        out.put(&self.len());
        self.iter().for_each(|item| item.put(out));
    }

    fn get(from: &mut Reader) -> Option<Self> {
        (0..from.number()?).map(|_| from.get()).collect()
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn put(&self, out: &mut Writer) {
        out.put(&self.len());
        for (key, value) in self {
            out.put(key).put(value);
        }
    }

    fn get(from: &mut Reader) -> Option<Self> {
        (0..from.number()?).map(|_| from.get()).collect()
    }
}
