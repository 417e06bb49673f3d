//! The fate of a batch, as each of its messages learns it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::Result;

/// Where a message was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// Its partition.
    pub partition: u32,
    /// Its offset there, if the level of acknowledgement gives one.
    pub offset: Option<u64>,
}

/// Await it to learn what became of one message. Dropping it does not stop the message.
#[derive(Debug)]
pub struct Receipt {
    fate: Arc<Fate>,
    partition: u32,
    index: u64,
    /// Its place among the wakers.
    slot: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Fate(Mutex<FateState>);

#[derive(Debug, Default)]
struct FateState {
    first_offset: Option<Result<Option<u64>>>,
    wakers: Vec<Waker>,
}

impl Fate {
    pub fn receipt(self: &Arc<Self>, partition: u32, index: u64) -> Receipt {
        let (fate, slot) = (self.clone(), None);
        Receipt {
            fate,
            partition,
            index,
            slot,
        }
    }

    pub fn decide(&self, first_offset: Result<Option<u64>>) {
        let mut state = self.0.lock();
        state.first_offset = Some(first_offset);
        state.wakers.drain(..).for_each(Waker::wake);
    }
}

impl Future for Receipt {
    type Output = Result<Written>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut state = this.fate.0.lock();
        if let Some(first_offset) = state.first_offset.clone() {
            return Poll::Ready(first_offset.map(|first| Written {
                partition: this.partition,
                offset: first.map(|first| first.saturating_add(this.index)),
            }));
        }
        match this.slot.and_then(|slot| state.wakers.get_mut(slot)) {
            Some(waker) => waker.clone_from(context.waker()),
            None => {
                this.slot = Some(state.wakers.len());
                state.wakers.push(context.waker().clone());
            }
        }
        Poll::Pending
    }
}
