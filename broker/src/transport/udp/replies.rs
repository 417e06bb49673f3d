//! A plain client's latest requests and their replies, so that a repeated request acts once.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

const MAX_REQUESTS: usize = 4096;
const MAX_REPLY_BYTES: usize = 256 * 1024;

/// What is known of a request.
#[derive(Debug, PartialEq)]
pub enum RequestState<'a> {
    New,
    Unanswered,
    Answered(&'a [Bytes]),
    /// It was answered, and the reply has had to make room.
    Forgotten,
}

#[derive(Default)]
struct RoundTrip {
    /// Tells a repeat from another request that uses the id again.
    hash: u64,
    /// `None` once they are forgotten.
    frames: Option<Vec<Bytes>>,
    is_answered: bool,
}

#[derive(Default)]
pub struct ReplyCache {
    entries: HashMap<u64, RoundTrip>,
    /// Ids, oldest first.
    order: VecDeque<u64>,
    bytes: usize,
}

impl ReplyCache {
    pub fn look_up(&self, id: u64, hash: u64) -> RequestState<'_> {
        match self.entries.get(&id).filter(|entry| entry.hash == hash) {
            None => RequestState::New,
            Some(entry) if !entry.is_answered => RequestState::Unanswered,
            Some(entry) => {
                (entry.frames.as_deref()).map_or(RequestState::Forgotten, RequestState::Answered)
            }
        }
    }

    pub fn asked(&mut self, id: u64, hash: u64) {
        let entry = RoundTrip {
            hash,
            frames: Some(Vec::new()),
            is_answered: false,
        };
        let old = self.entries.insert(id, entry).or_else(|| {
            self.order.push_back(id);
            let is_over = self.order.len() > MAX_REQUESTS;
            self.entries.remove(&self.order.pop_front_if(|_| is_over)?)
        });
        self.bytes -= old.map_or(0, |mut old| old.forget());
    }

    pub fn answered(&mut self, id: u64, frames: &[Bytes], is_complete: bool) {
        let Some(entry) = self.entries.get_mut(&id).filter(|entry| !entry.is_answered) else {
            return;
        };
        entry.is_answered = is_complete;
        if let Some(kept) = &mut entry.frames {
            kept.extend_from_slice(frames);
            self.bytes += frames.iter().map(Bytes::len).sum::<usize>();
        }
        if self.bytes > MAX_REPLY_BYTES {
            // Down to half, so that this walk is rare.
            let mut oldest = self.order.iter();
            while self.bytes > MAX_REPLY_BYTES / 2
                && let Some(id) = oldest.next()
            {
                self.bytes -= self.entries.get_mut(id).map_or(0, RoundTrip::forget);
            }
        }
    }
}

impl RoundTrip {
    /// Answers how many bytes that frees.
    fn forget(&mut self) -> usize {
        let frames = self.frames.take_if(|frames| !frames.is_empty());
        frames.iter().flatten().map(Bytes::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_replies_go_first_and_then_their_ids() {
        let (mut replies, reply) = (ReplyCache::default(), [Bytes::from(vec![0; 1000])]);
        for id in 1..=5000 {
            replies.asked(id, 7);
            assert_eq!(replies.look_up(id, 7), RequestState::Unanswered);
            replies.answered(id, &reply, true);
            assert!(replies.bytes <= MAX_REPLY_BYTES && replies.entries.len() <= MAX_REQUESTS);
        }
        assert_eq!(replies.look_up(5000, 7), RequestState::Answered(&reply));
        assert_eq!(replies.look_up(5000, 8), RequestState::New);
        assert_eq!(replies.look_up(2000, 7), RequestState::Forgotten);
        assert_eq!(replies.look_up(1, 7), RequestState::New);
    }
}
