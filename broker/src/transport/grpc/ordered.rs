//! The frames of a link's bulk calls as bytes. Payloads are shared, not copied.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use trefoil_core::mesh::frames::{Ordered, SessionFrame};
use trefoil_core::mesh::wire as convert;
use trefoil_proto::grpc::{Rope, bulk};
use trefoil_proto::mesh::{Batch, CallFrame, OrderedFrame};
use trefoil_streams::calls;

/// The tags of `OrderedFrame.batch`, `Batch.runs` and `CallFrame.body`, which all are field 3.
const BATCH_TAG: u8 = 3 << 3 | 2;
const RUNS_TAG: u8 = 3 << 3 | 2;
const BODY_TAG: u8 = 3 << 3 | 2;
/// A smaller piece is cheaper to copy than to write on its own.
const SHARE_BYTES: usize = 1024;

/// Frames that go out in one write.
#[derive(Default)]
pub struct Load {
    rope: Rope,
    tail: BytesMut,
}

impl Load {
    pub fn of(frame: &impl Message) -> Rope {
        let mut load = Self::default();
        load.put(frame);
        load.finish()
    }

    pub fn push(&mut self, ordered: Ordered) {
        let Ordered::Numbered(number, SessionFrame::Batch(origin, pieces)) = ordered else {
            return self.put(&convert::ordered_to_wire(ordered));
        };
        // Fields may come in any order, so the runs go last, behind what prost makes of the rest.
        let frame = OrderedFrame { number, body: None };
        let batch = Batch {
            timestamp: origin.unix_ns,
            publisher: origin.publisher.to_string(),
            runs: Bytes::new(),
        };
        let runs_len = pieces.iter().map(Bytes::len).sum();
        let batch_len = batch.encoded_len() + field_len(runs_len);
        self.tail
            .reserve(64 + origin.publisher.len() + runs_len.min(SHARE_BYTES));
        self.tail
            .put_slice(&bulk::prefix(frame.encoded_len() + field_len(batch_len)));
        frame.encode_raw(&mut self.tail);
        self.open(BATCH_TAG, batch_len);
        batch.encode_raw(&mut self.tail);
        self.open(RUNS_TAG, runs_len);
        self.put_pieces(pieces);
    }

    pub fn push_call(&mut self, call: calls::ChannelFrame) {
        let body = call.body;
        let frame = CallFrame {
            kind: call.kind.into(),
            number: call.number,
            sequence: call.sequence,
            received: call.received,
            ..CallFrame::default()
        };
        let body_len: usize = body.iter().map(Bytes::len).sum();
        self.tail.reserve(64 + body_len.min(SHARE_BYTES));
        self.tail
            .put_slice(&bulk::prefix(frame.encoded_len() + field_len(body_len)));
        frame.encode_raw(&mut self.tail);
        self.open(BODY_TAG, body_len);
        self.put_pieces(body);
    }

    fn put_pieces(&mut self, pieces: Vec<Bytes>) {
        for piece in pieces {
            if piece.len() < SHARE_BYTES {
                self.tail.extend_from_slice(&piece);
            } else {
                self.rope.push(self.tail.split().freeze());
                self.rope.push(piece);
            }
        }
    }

    pub fn size(&self) -> usize {
        self.rope.remaining() + self.tail.len()
    }

    pub fn finish(mut self) -> Rope {
        self.rope.push(self.tail.freeze());
        self.rope
    }

    fn put(&mut self, frame: &impl Message) {
        self.tail.put_slice(&bulk::prefix(frame.encoded_len()));
        frame.encode_raw(&mut self.tail);
    }

    fn open(&mut self, tag: u8, length: usize) {
        self.tail.put_u8(tag);
        prost::encoding::encode_varint(length as u64, &mut self.tail);
    }
}

fn field_len(content: usize) -> usize {
    1 + prost::length_delimiter_len(content) + content
}

/// The next frame, unless the call has ended or is not making sense.
pub async fn read<T: Message + Default>(messages: &mut bulk::IncomingMessages) -> Option<T> {
    T::decode(messages.next().await?).ok()
}

#[cfg(test)]
mod tests {
    use trefoil_core::model::Origin;

    use super::*;

    #[test]
    fn a_batch_in_pieces_reads_as_prost_would_write_it() {
        for sizes in [&[][..], &[3], &[5, 50_000, 4, 2000], &[200; 20]] {
            let pieces = sizes
                .iter()
                .map(|&size| vec![size as u8; size].into())
                .collect();
            let ordered = Ordered::Numbered(
                300,
                SessionFrame::Batch(
                    Origin {
                        publisher: "alice".into(),
                        unix_ns: 7,
                    },
                    pieces,
                ),
            );
            let mut load = Load::default();
            load.push(ordered.clone());
            let mut rope = load.finish();
            assert_eq!(
                rope.copy_to_bytes(bulk::PREFIX_BYTES),
                bulk::prefix(rope.remaining())[..]
            );
            let frame = OrderedFrame::decode(rope).unwrap();

            assert_eq!(frame, convert::ordered_to_wire(ordered));
        }
    }
}
