//! Reusable blocks of memory, from which the buffers of batches are carved.
//!
//! A block is free again once every slice of it has been dropped. Reuse keeps the allocator and
//! the kernel's page faults off the hot path, and lets idle connections hold no buffer at all.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::BytesMut;

pub const BLOCK_BYTES: usize = 256 * 1024;
const MAX_KEPT: usize = 32;

thread_local! {
    /// The unused ends of blocks, latest first.
    static KEPT: RefCell<VecDeque<BytesMut>> = const { RefCell::new(VecDeque::new()) };
}

/// An empty buffer with room for at least `bytes`.
pub fn take(bytes: usize) -> BytesMut {
    KEPT.with_borrow_mut(|kept| {
        let found = kept.iter_mut().position(|block| {
            block.try_reclaim(BLOCK_BYTES.max(bytes)) || block.capacity() >= bytes
        });
        found.and_then(|position| kept.remove(position))
    })
    .unwrap_or_else(|| BytesMut::with_capacity(BLOCK_BYTES.max(bytes)))
}

/// Hands back what is left of a buffer that [`take`] gave.
pub fn give(mut block: BytesMut) {
    block.clear();
    KEPT.with_borrow_mut(|kept| {
        kept.truncate(MAX_KEPT - 1);
        kept.push_front(block);
    });
}
