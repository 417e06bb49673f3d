//! A connection's input: read into shared blocks, and handed on as runs of whole frames.
//!
//! Each protocol has its own `measure`. Given the input from a frame's start, it answers with the
//! frame's whole length, with `None` while that is not known, or with why the frame is refused.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{io, mem};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncRead;
use trefoil_core::blocks::{self, BLOCK_BYTES};
use trefoil_streams::inbound::InboundShare;
use trefoil_streams::spool::{HeapClaim, LARGE_BYTES, Spool};

/// A read has room for at least this much.
const MIN_READ_BYTES: usize = 128 * 1024;
/// A connection that waits with less than this unfinished keeps a copy, not a block.
const KEEP_BLOCK_BYTES: usize = 32 * 1024;
/// A read of less than this has most likely emptied the socket.
const SHORT_READ_BYTES: usize = 4096;

/// What becomes of a parked frame that is offered out of turn.
pub enum Sifted {
    /// It keeps its place.
    Kept,
    /// It has been served.
    Taken,
    /// It is offered again, and until then no later one is.
    Later,
}

/// A connection's input, as whole frames.
#[derive(Default)]
pub struct Reader {
    /// Whole frames that have not been served.
    whole: Bytes,
    /// What came after them.
    input: BytesMut,
    is_block: bool,
    /// Whether `whole` has a buffer of its own.
    is_parked: bool,
    was_short: bool,
    /// How many bytes at the front [`Self::sift`] has offered and kept.
    sifted: u32,
    /// For the block in which a large frame is unfinished.
    claim: HeapClaim,
    /// The start of a frame for which there was no claim. `input` goes on from there.
    spool: Option<Box<Spool>>,
}

impl Reader {
    /// What counts against the inbound budget.
    pub fn held_bytes(&self) -> usize {
        let spooled = self.spool.as_ref().map_or(0, |spool| spool.len());
        self.whole.len() + spooled + self.input.len()
    }

    /// Reads once. 0 is the end of the stream.
    pub fn poll_read(
        &mut self,
        cx: &mut Context,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        if self.input.capacity() - self.input.len() < MIN_READ_BYTES {
            // Doubling follows the bytes that have come, not the length that a frame announces.
            self.move_to(blocks::take(MIN_READ_BYTES + 2 * self.input.len()), true);
        }
        let read = tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.input);
        self.was_short = matches!(read, Poll::Ready(Ok(1..SHORT_READ_BYTES)));
        if read.is_pending() && self.input.len() < KEEP_BLOCK_BYTES {
            self.move_to(BytesMut::new(), false);
        }
        read
    }

    /// Whether the next read will most likely find nothing. Making it at the end of the same turn
    /// then saves a turn.
    pub fn is_likely_drained(&self) -> bool {
        self.was_short
    }

    fn move_to(&mut self, mut buffer: BytesMut, is_block: bool) {
        buffer.extend_from_slice(&self.input);
        let old = mem::replace(&mut self.input, buffer);
        if mem::replace(&mut self.is_block, is_block) {
            blocks::give(old);
        }
    }

    /// The whole frames at the front of the input, which stay there until they are consumed.
    /// A refused frame is reported once those before it have been consumed.
    #[inline]
    pub fn frames<E>(
        &mut self,
        mut measure: impl FnMut(&[u8]) -> Result<Option<usize>, E>,
    ) -> Result<Bytes, E> {
        if self.spool.is_some() {
            self.go_on_spooling(&mut measure)?;
        } else if self.whole.is_empty() {
            let mut end = 0;
            loop {
                match first(&self.input[end..], &mut measure) {
                    Ok(Some(frame)) => end += frame.len(),
                    Err(fault) if end == 0 => return Err(fault),
                    _ => break,
                }
            }
            if end > 0 {
                self.whole = self.input.split_to(end).freeze();
                self.is_parked = false;
            }
            self.keep_unfinished();
        }
        // A crowd of connections that wait for their turn must not hold a block each.
        if self.input.is_empty() {
            self.move_to(BytesMut::new(), false);
        }
        Ok(self.whole.clone())
    }

    /// Leaves a large unfinished frame in its block only while the heap has room for that.
    #[inline]
    fn keep_unfinished(&mut self) {
        let is_large = self.whole.is_empty() && self.input.len() >= LARGE_BYTES;
        let block = self.input.capacity().max(BLOCK_BYTES);
        if !self.claim.set(if is_large { block } else { 0 }) {
            self.spool.get_or_insert_default().extend(&self.input);
            self.input.clear();
        }
    }

    /// Moves the input to the spool, which ends once its frame is whole.
    #[cold]
    fn go_on_spooling<E>(
        &mut self,
        measure: &mut impl FnMut(&[u8]) -> Result<Option<usize>, E>,
    ) -> Result<(), E> {
        let Some(spool) = &mut self.spool else {
            return Ok(());
        };
        spool.extend(&self.input);
        self.input.clear();
        if let Some(length) = first(spool, measure)?.map(<[u8]>::len) {
            self.input.extend_from_slice(&spool[length..]);
            (self.whole, self.is_parked) = (spool.take().slice(..length), true);
            self.spool = None;
        }
        Ok(())
    }

    /// Reads and consumes one frame, as a handshake does. `None` is the end of the stream, or of
    /// the room that `share` has.
    pub async fn frame<E>(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        mut share: Option<InboundShare>,
        mut measure: impl FnMut(&[u8]) -> Result<Option<usize>, E>,
    ) -> Result<Option<Bytes>, E> {
        loop {
            self.go_on_spooling(&mut measure)?;
            // What follows this frame may have to be measured by other rules.
            let held = if self.whole.is_empty() {
                &self.input[..]
            } else {
                &self.whole[..]
            };
            if let Some(frame) = first(held, &mut measure)? {
                // A copy, because parts of a handshake are kept for as long as the connection.
                let frame = Bytes::copy_from_slice(frame);
                if self.whole.is_empty() {
                    self.input.advance(frame.len());
                } else {
                    self.consume(frame.len());
                }
                // A client may send much behind its handshake, whose answer can take a while.
                self.keep_unfinished();
                self.park();
                return Ok(Some(frame));
            }
            if !self.whole.is_empty() {
                let rejoined = [&mem::take(&mut self.whole)[..], &self.input].concat();
                self.input.clear();
                self.input.extend_from_slice(&rejoined);
                continue;
            }
            self.keep_unfinished();
            let read = poll_fn(|cx| {
                if let Some(share) = &mut share {
                    (share.hold_unfinished(cx, self.held_bytes())).map_err(io::Error::other)?;
                }
                self.poll_read(cx, stream)
            });
            if let Ok(0) | Err(_) = read.await {
                return Ok(None);
            }
        }
    }

    /// The frames have to wait. A few of them must not keep a whole block for that long.
    pub fn park(&mut self) {
        if self.whole.len() < KEEP_BLOCK_BYTES && !mem::replace(&mut self.is_parked, true) {
            self.whole = Bytes::copy_from_slice(&self.whole);
        }
        if self.is_block && self.input.len() < KEEP_BLOCK_BYTES {
            self.move_to(BytesMut::new(), false);
        }
    }

    /// Offers each whole frame that has not been offered yet, and removes those that are taken.
    pub fn sift<E>(
        &mut self,
        mut measure: impl FnMut(&[u8]) -> Result<Option<usize>, E>,
        mut offer: impl FnMut(&[u8]) -> Sifted,
    ) {
        if self.spool.is_some() {
            return;
        }
        let mut at = self.sifted as usize;
        if at < self.whole.len() {
            if let Some(rest) = sift(&self.whole, &mut at, &mut measure, &mut offer) {
                (self.whole, self.is_parked) = (rest.freeze(), true);
            }
            self.sifted = at as u32;
        }
        if let Some(mut at) = at.checked_sub(self.whole.len()) {
            if let Some(rest) = sift(&self.input, &mut at, &mut measure, &mut offer) {
                self.input.clear();
                self.input.extend_from_slice(&rest);
            }
            self.sifted = (self.whole.len() + at) as u32;
        }
    }

    /// So many bytes at the front have been served.
    pub fn consume(&mut self, bytes: usize) {
        self.sifted = self.sifted.saturating_sub(bytes as u32);
        self.whole.advance(bytes);
        if self.whole.is_empty() {
            self.whole = Bytes::new();
        }
    }
}

/// The frame at the front of `input`, if all of it has come.
#[inline(always)]
pub(super) fn first<'a, E>(
    input: &'a [u8],
    measure: &mut impl FnMut(&[u8]) -> Result<Option<usize>, E>,
) -> Result<Option<&'a [u8]>, E> {
    if input.is_empty() {
        return Ok(None);
    }
    Ok(measure(input)?.and_then(|length| input.get(..length.max(1))))
}

/// Offers the frames from `at` on, and moves it past those that are kept. If any was taken, it
/// answers with what is left of `frames`.
fn sift<E>(
    frames: &[u8],
    at: &mut usize,
    measure: &mut impl FnMut(&[u8]) -> Result<Option<usize>, E>,
    offer: &mut impl FnMut(&[u8]) -> Sifted,
) -> Option<BytesMut> {
    let (mut rest, mut copied, mut next) = (None::<BytesMut>, 0, *at);
    while let Ok(Some(frame)) = first(&frames[next..], measure) {
        let length = frame.len();
        match offer(frame) {
            Sifted::Kept => *at += length,
            Sifted::Taken => {
                rest.get_or_insert_default()
                    .extend_from_slice(&frames[copied..next]);
                copied = next + length;
            }
            Sifted::Later => break,
        }
        next += length;
    }
    rest.as_mut()?.extend_from_slice(&frames[copied..]);
    rest
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn measure(input: &[u8]) -> Result<Option<usize>, ()> {
        Ok(input.get(3).map(|&length| 4 + usize::from(length)))
    }

    #[tokio::test]
    async fn a_handshake_takes_one_frame_and_leaves_the_rest_unmeasured() {
        let (mut reader, mut stream) = (Reader::default(), &b"AMQP\0\0\0\x01a\0\0\0\x01b\0"[..]);
        let greeting = reader
            .frame(&mut stream, None, |_| Ok::<_, ()>(Some(4)))
            .await;
        assert_eq!(greeting.unwrap().unwrap(), b"AMQP"[..]);
        assert_eq!(reader.frames(measure).unwrap().len(), 10);
        for last in *b"ab" {
            let frame = reader.frame(&mut stream, None, measure).await;
            assert_eq!(frame.unwrap().unwrap(), [0, 0, 0, 1, last][..]);
        }
        assert_eq!(reader.frame(&mut stream, None, measure).await, Ok(None));
    }

    #[test]
    fn sifting_offers_each_frame_once_and_keeps_the_order_of_the_rest() {
        let framed =
            |all: &[u8]| -> Vec<u8> { all.iter().flat_map(|&n| [0, 0, 0, 1, n]).collect() };
        let (mut reader, mut offered) = (Reader::default(), Vec::new());
        let cx = &mut Context::from_waker(Waker::noop());
        for piece in framed(&[1, 2, 3, 4, 6, 5, 7, 8]).chunks(17) {
            assert!(reader.poll_read(cx, &mut &piece[..]).is_ready());
            reader.frames(measure).unwrap();
            reader.sift(measure, |frame| {
                offered.push(frame[4]);
                match frame[4] % 2 {
                    0 => Sifted::Taken,
                    _ => Sifted::Kept,
                }
            });
        }
        assert_eq!(offered, [1, 2, 3, 4, 6, 5, 7, 8]);
        assert_eq!(reader.frames(measure).unwrap(), framed(&[1, 3]));
        reader.consume(10);
        assert_eq!(reader.frames(measure).unwrap(), framed(&[5, 7]));
    }

    #[test]
    fn a_frame_too_large_for_the_heap_is_spooled_and_the_next_follows_it() {
        const LENGTH: usize = 20 << 20;
        let measure = |input: &[u8]| Ok::<_, ()>(Some(if input[0] == 1 { LENGTH } else { 2 }));
        let large = b"\x01abcd".repeat(LENGTH / 5);
        let (mut reader, all) = (Reader::default(), [&large[..], &[0, 7, 0]].concat());
        let (cx, mut stream) = (&mut Context::from_waker(Waker::noop()), &all[..]);
        let mut was_spooled = false;
        while reader.frames(measure).unwrap().is_empty() {
            assert_eq!(reader.held_bytes(), all.len() - stream.len());
            was_spooled |= reader.spool.is_some();
            assert!(reader.spool.is_none() || !reader.is_block);
            let mut piece = tokio::io::AsyncReadExt::take(&mut stream, 100_000);
            assert!(reader.poll_read(cx, &mut piece).is_ready());
        }
        assert!(was_spooled && reader.frames(measure).unwrap() == large);
        reader.consume(LENGTH);
        assert!(reader.poll_read(cx, &mut stream).is_ready());
        assert_eq!(reader.frames(measure).unwrap(), [0, 7][..]);
    }

    #[test]
    fn a_parked_frame_lets_go_of_its_block() {
        let (mut reader, frame) = (Reader::default(), [0, 0, 0, 1, 7]);
        assert!(
            reader
                .poll_read(&mut Context::from_waker(Waker::noop()), &mut &frame[..])
                .is_ready()
        );
        let in_block = reader.frames(measure).unwrap();
        reader.park();
        let parked = reader.frames(measure).unwrap();
        assert_eq!(parked, frame[..]);
        assert_ne!(parked.as_ptr(), in_block.as_ptr());
    }
}
