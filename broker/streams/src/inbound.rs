//! The budget for the input that all connections hold, and who gives way when it is used up.
//!
//! Whole requests are served sooner or later, but half a message stays for as long as its sender
//! likes. So room is made by ending the connections whose messages have stood still longest.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use trefoil_core::locking::lock;
use trefoil_core::model::Refusal;

/// Input up to this size is held whatever the other connections hold.
const FREE_BYTES: usize = 4096;
/// A message has made progress once it has grown by this much, so a trickle stands still.
const PROGRESS_BYTES: usize = 16 * 1024;

pub struct InboundBudget {
    limit: usize,
    /// Changed only under the lock.
    bytes: AtomicUsize,
    senders: Mutex<Senders>,
}

/// The connections that are in the middle of a message.
#[derive(Default)]
struct Senders {
    /// In the order of their latest progress.
    by_turn: BTreeMap<u64, (usize, Waker)>,
    bytes: usize,
    turns: u64,
}

impl InboundBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            bytes: AtomicUsize::new(0),
            senders: Mutex::default(),
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn share(self: &Arc<Self>) -> InboundShare {
        InboundShare {
            budget: self.clone(),
            bytes: 0,
            place: None,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn refusal(&self) -> Refusal {
        Refusal::TooMany {
            what: "bytes of unfinished and unanswered requests",
            limit: self.limit,
            flag: "--max-inbound-total",
        }
    }
}

/// One connection's part, which it gives back when it is dropped.
pub struct InboundShare {
    budget: Arc<InboundBudget>,
    bytes: usize,
    /// Set while it is in the middle of a message.
    place: Option<Holding>,
}

#[derive(Clone, Copy)]
struct Holding {
    turn: u64,
    /// What it held when it took that turn.
    bytes: usize,
}

impl InboundShare {
    /// Records input that only the client can complete. The task is woken if it has to give way,
    /// and this then refuses.
    pub fn hold_unfinished(&mut self, cx: &Context, bytes: usize) -> Result<(), Refusal> {
        self.hold(bytes, Some(cx.waker()))
    }

    /// Records whole requests. After a refusal they still count, until less is recorded.
    pub fn hold_whole(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.hold(bytes, None)
    }

    /// For a connection that stops reading while it has unserved requests and is over the budget.
    pub fn account(&mut self, cx: &Context, bytes: usize, is_parked: bool) -> Result<(), Refusal> {
        match is_parked {
            true => self.hold_whole(bytes).or(Ok(())),
            false => self.hold_unfinished(cx, bytes),
        }
    }

    pub fn release(&mut self) {
        // Holding nothing is never refused.
        drop(self.hold_whole(0));
    }

    pub fn is_over_budget(&self) -> bool {
        self.bytes > 0 && self.budget.held_bytes() > self.budget.limit
    }

    fn hold(&mut self, bytes: usize, waker: Option<&Waker>) -> Result<(), Refusal> {
        let bytes = bytes.saturating_sub(FREE_BYTES);
        let waker = waker.filter(|_| bytes > 0);
        if bytes == self.bytes && waker.is_none() && self.place.is_none() {
            return Ok(());
        }
        let budget = &*self.budget;
        let mut senders = lock(&budget.senders);
        let (before, place) = (std::mem::take(&mut self.bytes), self.place.take());
        let has_given_way = place.is_some_and(|place| senders.remove(place.turn).is_none());
        let others = budget.held_bytes() - if has_given_way { 0 } else { before };
        // Holding less means that a message was finished.
        let place = place.filter(|_| bytes >= before);
        if has_given_way && place.is_some() && waker.is_some() {
            return Err(budget.refusal());
        }
        let mut total = others + bytes;
        // Nobody is ended for room that would not be enough.
        let can_fit = total - senders.bytes <= budget.limit;
        self.bytes = bytes;
        if let Some(waker) = waker {
            let place = place.filter(|place| bytes < place.bytes + PROGRESS_BYTES);
            let place = place.unwrap_or_else(|| senders.next_place(bytes));
            senders.by_turn.insert(place.turn, (bytes, waker.clone()));
            senders.bytes += bytes;
            self.place = Some(place);
        }
        let has_grown = bytes > before || (has_given_way && bytes > 0);
        while has_grown
            && can_fit
            && total > budget.limit
            && let Some(&turn) = senders.by_turn.keys().next()
            && self.place.is_none_or(|own| own.turn != turn)
            && let Some((freed, stalled)) = senders.remove(turn)
        {
            total -= freed;
            stalled.wake();
        }
        budget.bytes.store(total, Relaxed);
        match has_grown && total > budget.limit {
            true => Err(budget.refusal()),
            false => Ok(()),
        }
    }
}

impl Senders {
    fn next_place(&mut self, bytes: usize) -> Holding {
        self.turns += 1;
        let turn = self.turns;
        Holding { turn, bytes }
    }

    fn remove(&mut self, turn: u64) -> Option<(usize, Waker)> {
        let removed = self.by_turn.remove(&turn);
        removed.inspect(|(bytes, _)| self.bytes -= bytes)
    }
}

impl Drop for InboundShare {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(share: &mut InboundShare, kibibytes: usize) -> bool {
        let cx = Context::from_waker(Waker::noop());
        (share.hold_unfinished(&cx, FREE_BYTES + (kibibytes << 10))).is_ok()
    }

    #[test]
    fn whoever_has_stood_still_longest_gives_way_even_if_it_trickles() {
        let budget = InboundBudget::new(300 << 10);
        let [mut slow, mut trickling, mut silent, mut new] = [(); 4].map(|()| budget.share());
        assert!(send(&mut slow, 50) && send(&mut trickling, 100) && send(&mut silent, 100));
        assert!(send(&mut slow, 80) && send(&mut trickling, 101));
        assert!(send(&mut new, 100));
        assert!(!send(&mut trickling, 102));
        assert!(send(&mut silent, 100) && send(&mut slow, 80));
        assert_eq!(budget.held_bytes(), 280 << 10);
        drop((slow, trickling, silent, new));
        assert_eq!(budget.held_bytes(), 0);
    }

    #[test]
    fn nobody_gives_way_in_vain_and_whole_requests_never_do() {
        let budget = InboundBudget::new(300 << 10);
        let [mut parked, mut stalled, mut new] = [(); 3].map(|()| budget.share());
        parked.hold_whole(FREE_BYTES + (200 << 10)).unwrap();
        assert!(send(&mut stalled, 50));
        assert!(!send(&mut new, 150));
        drop(new);
        assert!(send(&mut stalled, 50));
        parked.hold_whole(FREE_BYTES + (290 << 10)).unwrap();
        assert!(!send(&mut stalled, 50));
        assert_eq!(budget.held_bytes(), 290 << 10);
    }
}
