//! A write that waits for its commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::command::Operation;
use crate::{Error, OnLoss};

/// Where a write has been committed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Committed {
    pub offset: u64,
    pub index: u64,
}

/// `None` if the writer did not want to wait for the commit.
pub(super) type WriteReply = Result<Option<Committed>, Error>;

pub(super) struct QueuedWrite {
    pub operation: Operation,
    pub charge: QueueCharge,
    pub queued: Instant,
    pub patience: Duration,
    /// It is answered as soon as the leader has it.
    pub is_hasty: bool,
    pub answer: Option<oneshot::Sender<WriteReply>>,
    /// Hears of a failure that comes after the answer.
    pub on_loss: Option<OnLoss>,
}

/// Counts a write's bytes for as long as it is held.
pub(super) struct QueueCharge {
    pub bytes: usize,
    total: Arc<AtomicUsize>,
}

impl QueueCharge {
    pub fn new(bytes: usize, total: &Arc<AtomicUsize>) -> Self {
        total.fetch_add(bytes, Ordering::Relaxed);
        Self {
            bytes,
            total: total.clone(),
        }
    }
}

impl Drop for QueueCharge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl QueuedWrite {
    pub fn answer(&mut self, answer: WriteReply) {
        if let Some(writer) = self.answer.take() {
            // The writer need not listen.
            self.on_loss.take_if(|_| answer.is_err());
            let _ = writer.send(answer);
        } else if let Err(error) = answer
            && let Some(on_loss) = self.on_loss.take()
        {
            on_loss(error);
        }
    }

    pub fn is_given_up(&self) -> bool {
        matches!(self.operation, Operation::Skip)
    }
}
