//! Ends a queue's messages whose time to live is over: as they are dealt, and at the queue's head
//! while nobody waits for them.

use std::time::Duration;

use trefoil_log::{Limits, Message, Page, StoredBatch};

use super::group::GroupState;
use super::scanning::delay_of;
use super::{Cause, Effects, Work, Worker};
use crate::groups::{TTL_HEADER, parse_ttl};

/// The head is read only once it has stood this long, so a queue that flows pays no extra read.
const STANDSTILL: Duration = Duration::from_millis(50);
const ERROR_PAUSE: Duration = Duration::from_secs(1);
const WATCH_TIME: Duration = Duration::from_secs(3600);
/// Up to so much of a read's time is not held against a message. Else one with no time to live
/// would never reach a consumer that waits for it.
const READ_GRACE: Duration = Duration::from_millis(250);

impl GroupState {
    /// Only a group that removes what it has finished may give messages up.
    fn expires(&self) -> bool {
        self.settings.trims
            && (self.queue.as_ref())
                .is_some_and(|it| it.backlogs.len() == 1 && !it.settings.ignores_ttl)
    }

    /// When a message's time is over, since the Unix epoch.
    #[inline]
    fn deadline(&self, batch: &StoredBatch, message: &Message) -> Option<Duration> {
        let own = trefoil_proto::data::header(message.headers, TTL_HEADER).and_then(parse_ttl);
        let common = self.queue.as_ref()?.settings.message_ttl;
        let ttl = own.into_iter().chain(common).min()?;
        let stored_at = Duration::from_nanos(batch.timestamp.try_into().ok()?);
        Some(stored_at.saturating_add(ttl + delay_of(message).unwrap_or_default()))
    }

    /// Notes what is expired in a read that took the time `waited`, and starts the indexes if it
    /// has a delayed message.
    pub fn note_times(&mut self, pages: &[Page], unix_time: Duration, waited: Duration) {
        self.expiry.offsets.clear();
        let (expires, time, mut has_delay) = (
            self.expires(),
            unix_time.saturating_sub(waited.min(READ_GRACE)),
            false,
        );
        for batch in pages.iter().flat_map(|page| &page.batches) {
            // Messages in a row mostly have the same headers.
            let (mut last, mut is_expired) = (None::<&[u8]>, false);
            for (offset, message) in batch.messages() {
                let headers = message.headers;
                if !last
                    .replace(headers)
                    .is_some_and(|it| it.len() == headers.len() && (it.is_empty() || it == headers))
                {
                    is_expired =
                        expires && self.deadline(batch, &message).is_some_and(|it| it < time);
                    has_delay |= delay_of(&message).is_some();
                }
                if is_expired {
                    self.expiry.offsets.insert(offset..offset + 1);
                }
            }
        }
        if let Some(queue) = self
            .queue
            .as_mut()
            .filter(|it| has_delay && !it.is_indexed())
        {
            queue.start_index();
            self.is_changed = true;
        }
    }

    /// Has the head read when that is due. For a queue where nobody waits.
    pub fn watch_head(&mut self, now: Duration, out: &mut Effects) {
        if self.expires() {
            self.line_up(self.expiry.widen(Limits::ONE).records);
        }
        let (true, Some(queue)) = (self.expires(), &self.queue) else {
            return;
        };
        let (head, expiry) = (queue.next_positions(), &mut self.expiry);
        let worker = Worker::Dealer(self.name.clone());
        if head != expiry.head {
            expiry.due = (!head.is_empty()).then_some(now + STANDSTILL);
            expiry.head = head;
            if std::mem::take(&mut expiry.is_watching) {
                out.work.push((worker, None));
            }
        } else if expiry.due.take_if(|due| *due <= now).is_some() {
            expiry.is_watching = true;
            let fetch = Work::Fetch {
                from: head,
                limits: expiry.widen(Limits::ONE),
                wait: WATCH_TIME,
            };
            out.work.push((worker, Some(fetch)));
        }
    }

    /// Ends what is expired at the head, and decides when to look again. None: the read has failed.
    pub fn take_head(&mut self, pages: Option<Vec<Page>>, now: Duration, unix_time: Duration) {
        self.expiry.is_watching = false;
        let pages = pages.unwrap_or_default();
        self.note_times(&pages, unix_time, Duration::ZERO);

        let mut batches = pages.iter().flat_map(|page| &page.batches).peekable();
        let mut pause = Some(batches.peek().map_or(ERROR_PAUSE, |_| Duration::ZERO));
        while let (Some(&batch), Some(queue)) = (batches.peek(), &mut self.queue) {
            let Some((range, state)) = queue.offer(0, batch.offset..batch.end(), queue.room())
            else {
                batches.next();
                continue;
            };
            let (run, is_expired) = self.expiry.first_run(range);
            if !is_expired {
                let first = (batch.records.iter()).nth((run.start - batch.offset) as usize);
                let deadline = first.and_then(|message| self.deadline(batch, &message));
                pause = deadline.map(|it| it.saturating_sub(unix_time).min(WATCH_TIME));
                break;
            }
            queue.give_up(0, run, state, Cause::Expired);
            self.is_changed = true;
        }
        let head = (self.queue.as_ref()).map_or_else(Vec::new, |it| it.next_positions());
        if pause == Some(Duration::ZERO) && head == self.expiry.head {
            pause = Some(STANDSTILL);
        }
        self.expiry.due = pause.filter(|_| !head.is_empty()).map(|it| now + it);
        self.expiry.head = head;
    }
}
