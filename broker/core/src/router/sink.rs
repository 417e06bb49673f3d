//! One connection as the router sees it: its outbox, and whether it keeps up.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::open_batches::BatchPart;
use super::outbox::Outbox;
use super::subscriptions::SubscriptionId;
use crate::model::{BrokerId, Map, Notice, NoticeKind, Refusal, Selector, Set, TopicId, TopicInfo};

/// Which of the router's encodings a sink takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EncodingId(pub(super) usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    KeepingUp,
    /// Over its budget, so its publishers wait. It had written so much when last judged.
    Full { since: Duration, written: u64 },
    /// Lossy for having held publishers up. It was last found behind at this time.
    Stalled { behind_at: Duration },
    /// Lossy by nature.
    Lossy,
}

/// What only a sink that is behind needs.
#[derive(Debug, Default)]
pub struct Arrears {
    /// Skipped messages that the sink has not been told of.
    pub missed: Map<TopicId, (TopicInfo, u64)>,
    /// What peers have been asked to pause for this sink.
    pub paused: Set<(BrokerId, Selector)>,
}

#[derive(Debug, Default)]
pub struct Sink {
    pub encoding: EncodingId,
    pub outbox: Outbox,
    pub pace: Pace,
    pub marks: VecDeque<BatchPart>,
    /// Since when the adapter has had a message that it has taken and cannot send yet.
    pub waiting_since: Option<Duration>,
    pub arrears: Option<Box<Arrears>>,
    /// Why the connection ends once the outbox is empty.
    pub closing: Option<Box<Refusal>>,
    /// Whether the adapter has been woken since it last took a load.
    pub woken: bool,
    /// Whether to report when its backlog is small.
    pub is_watched: bool,
    /// Where its share of the current batch is kept, if it has one.
    pub share: Option<usize>,
    /// The number of the last message offered to it, which keeps it from getting one twice.
    pub offered: u64,
    /// Where in the outbox its latest large message lies.
    pub large: Range<u64>,
    /// The size of the replies and notices in the load that the adapter is writing.
    pub loaded_talk_bytes: usize,
    /// Starting subscriptions that have had a message. Each has closed the outbox's gate once.
    pub early: BTreeSet<SubscriptionId>,
}

impl Sink {
    /// The size of the replies and notices that have not been written.
    pub fn talk_bytes(&self) -> usize {
        self.outbox.talk_bytes() + self.loaded_talk_bytes
    }

    /// A backlog without its latest large message, which alone does not show that a reader is behind.
    #[cold]
    pub fn beside_large(&self, backlog: usize) -> usize {
        let start = self.large.start.max(self.outbox.written());
        backlog.saturating_sub(self.large.end.saturating_sub(start) as usize)
    }

    /// Keeps what is queued from now on behind the reply that a subscription still waits for.
    #[cold]
    pub fn start_early(&mut self, subscription: SubscriptionId) {
        if self.early.insert(subscription) {
            self.outbox.close_gate();
        }
    }

    #[inline]
    pub fn is_lossy(&self) -> bool {
        matches!(self.pace, Pace::Stalled { .. } | Pace::Lossy)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        matches!(self.pace, Pace::Full { .. })
    }

    /// Queues a notice for what was skipped so far. Whatever is queued next must come after it.
    #[inline]
    pub fn report_missed(&mut self) {
        if let Some(arrears) = &mut self.arrears {
            for (_, (topic, count)) in arrears.missed.drain(..) {
                self.outbox.notice(Notice {
                    kind: NoticeKind::Missed(count),
                    topic,
                    ends_subscription: false,
                });
            }
        }
    }
}
