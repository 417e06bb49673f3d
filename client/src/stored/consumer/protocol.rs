//! A consumer's side of the conversation with its broker: joining, credit, reports and leaving.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, time::Duration};

use bytes::BytesMut;
use tokio::time::Instant;
use trefoil_proto::bus::{self, stored_request::Action, stored_response::Answer};

use super::inbox::{Credit, Prefetched};
use super::member::{GroupClient, Standing};
use super::options::QUEUE_REDELIVERS;
use crate::connection::{ClientMachine, LineAnswer, put_stored};
use crate::stored::{RETRY_PAUSE, saturated};
use crate::terms::BrokerTerms;
use crate::{Error, ErrorCode, GroupSettings, Position};

/// How long closing waits for the last commit. It spans an election.
const CLOSE_PATIENCE: Duration = Duration::from_secs(15);

impl GroupClient {
    fn send(&mut self, action: Action, out: &mut BytesMut) -> u64 {
        self.last_request += 1;
        put_stored(self.last_request, &self.options.topic, action, out);
        self.last_request
    }

    fn join(&self) -> bus::Join {
        let options = &self.options;
        let settings = GroupSettings {
            start: options.start.unwrap_or_default(),
            queue: options.queue.clone(),
        };
        let mut from = self.inbox.received();
        if from.is_empty() {
            from.extend(options.from.iter().copied().map(Position::to_wire));
        }
        bus::Join {
            group: options.group.clone().unwrap_or_default(),
            settings: (options.start.is_some() || options.queue.is_some())
                .then(|| settings.to_wire()),
            partition: options.partition.filter(|_| from.is_empty()),
            from,
            all_partitions: !options.is_narrowed,
            watch: options.is_watch,
            key: options.key.clone(),
        }
    }

    fn joined(&mut self, reply: LineAnswer, now: Instant) {
        match reply {
            Ok(Some(Answer::Joined(joined))) => {
                self.is_queue = joined
                    .settings
                    .is_some_and(|settings| settings.queue.is_some());
                self.standing = Standing::Inside(joined.consumer);
                self.membership = new_membership();
                self.grant = self.inbox.room(self.window());
                self.inbox.owed = Credit::default();
                if self.is_queue && self.commits_first() {
                    self.end(Error::Misuse(QUEUE_REDELIVERS));
                }
            }
            Ok(_) => self.end(Error::unexpected_answer()),
            Err(error) if self.membership == 0 => self.end(error),
            Err(error) => self.dismissed(error, now),
        }
    }

    fn pushed(&mut self, mut page: bus::Page, now: Instant) {
        if !matches!(&self.standing, Standing::Inside(consumer) if *consumer == page.consumer) {
            return;
        }
        if let Some(error) = page.ended.take() {
            // What this page holds comes again after the next join, if there is one.
            return self.dismissed(Error::refused(error), now);
        }
        if self.inbox.receive(page, self.membership, self.is_queue) {
            self.lost_progress();
        }
        if let Some(next) = self.in_hand
            && !self.is_queue
            && !self.inbox.held.contains_key(&next.partition)
        {
            self.drop_in_hand();
        }
        // A commit that arrived after the partition had come back would rewind it.
        let before = self.reports.commits.len();
        self.reports
            .commits
            .retain(|partition, _| self.inbox.held.contains_key(partition));
        if self.reports.commits.len() < before {
            self.claimed
                .retain(|entry| self.inbox.held.contains_key(&entry.next().partition));
            self.lost_progress();
        }
    }

    fn reported(&mut self, reply: LineAnswer, now: Instant) {
        let refused = match reply {
            Ok(Some(Answer::Committed(committed))) => committed.refused,
            Ok(_) => Vec::new(),
            Err(error) if error.is_transient() => return self.reports.try_again(now),
            Err(error)
                if error.code() == Some(ErrorCode::BadRequest) && self.claimed.is_empty() =>
            {
                self.unstored = Some(error);
                Vec::new()
            }
            Err(error) => return self.dismissed(error, now),
        };
        self.reports.answered();
        if !refused.is_empty() {
            self.lost_progress();
        }
        // These are this member's even if their partition has moved since: nobody else gets them.
        let claimed = self.claimed.drain(..);
        self.cleared
            .extend(claimed.filter(|entry| !refused.contains(&entry.next().partition)));
    }

    /// The broker no longer counts it as a consumer.
    fn dismissed(&mut self, error: Error, now: Instant) {
        if !error.is_transient() && error.code() != Some(ErrorCode::Fenced) {
            return self.end(error);
        }
        tracing::debug!(%error, "joining again");
        if let Standing::Inside(consumer) = &self.standing {
            self.former = Some(consumer.clone());
        }
        self.step_outside(Standing::Outside(Some(now + RETRY_PAUSE)));
    }

    /// A member forgets what it held. A reader on its own keeps it, and resumes behind it.
    fn step_outside(&mut self, standing: Standing) {
        self.standing = if self.close_by.is_some() || self.ended.is_some() {
            Standing::Finished
        } else {
            standing
        };
        if self.options.group.is_none() {
            return;
        }
        if self.inbox.has_handed() || !self.reports.is_empty() {
            self.lost_progress();
        }
        self.drop_in_hand();
        self.claimed.clear();
        (self.inbox, self.reports) = (Prefetched::default(), Default::default());
    }

    fn drop_in_hand(&mut self) {
        if self.in_hand.take().is_some() && !self.is_queue && !self.commits_first() {
            self.lost_progress();
        }
    }

    fn fill_inside(
        &mut self,
        consumer: String,
        out: &mut BytesMut,
        now: Instant,
    ) -> Option<Instant> {
        if self.commit_at.is_some_and(|at| at <= now) {
            self.commit_handed();
        }
        if self.close_by.is_some() && self.claimed.is_empty() {
            // Gives back what was committed ahead and never handed out.
            for entry in mem::take(&mut self.cleared).iter().rev() {
                let partition = entry.next().partition;
                if self.inbox.held.contains_key(&partition) {
                    self.reports.commits.insert(partition, entry.first_offset());
                }
            }
        }
        if let Some(report) = self.reports.next(self.last_request + 1, &consumer, now) {
            self.send(report, out);
        }
        if self.close_by.is_some() {
            if self.reports.is_empty() {
                self.standing =
                    Standing::Leaving(self.send(Action::Leave(bus::Leave { consumer }), out));
            }
        } else {
            if self.in_hand.is_none() {
                self.renew_credit();
            }
            let Credit { records, bytes } = mem::take(&mut self.grant);
            if records > 0 || bytes > 0 {
                let (records, bytes) = (saturated(records), saturated(bytes));
                let credit = bus::Credit {
                    consumer,
                    records,
                    bytes,
                };
                self.send(Action::Credit(credit), out);
            }
        }
        [self.commit_at, self.reports.retry_at()]
            .into_iter()
            .flatten()
            .min()
    }
}

impl ClientMachine for GroupClient {
    fn connected(&mut self, _: BrokerTerms) {}

    fn disconnected(&mut self, _: &Error) {
        self.former = None;
        self.step_outside(Standing::Outside(None));
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        let close_by = self.close_by.filter(|_| !self.is_done())?;
        if close_by <= now {
            self.end(Error::Closed);
        }
        Some(close_by)
    }

    fn fill(&mut self, out: &mut BytesMut, now: Instant) -> Option<Instant> {
        if let Some(consumer) = self.former.take() {
            self.send(Action::Leave(bus::Leave { consumer }), out);
        }
        match &self.standing {
            Standing::Outside(Some(at)) if now < *at => return Some(*at),
            Standing::Outside(_) => {
                self.standing = Standing::Joining(self.send(Action::Join(self.join()), out))
            }
            Standing::Inside(consumer) => return self.fill_inside(consumer.clone(), out, now),
            Standing::Joining(_) | Standing::Leaving(_) | Standing::Finished => {}
        }
        None
    }

    fn receive(&mut self, id: u64, reply: LineAnswer, now: Instant) {
        match reply {
            Ok(Some(Answer::Page(page))) if id == 0 => self.pushed(page, now),
            reply if self.standing == Standing::Joining(id) => self.joined(reply, now),
            _ if self.standing == Standing::Leaving(id) => self.standing = Standing::Finished,
            reply if self.reports.awaits(id) => self.reported(reply, now),
            _ => {}
        }
    }

    fn close(&mut self) {
        if self.close_by.is_some() {
            return;
        }
        self.close_by = Some(Instant::now() + CLOSE_PATIENCE);
        (self.unstored, self.in_hand) = (None, None);
        if self.options.commit_interval.is_some() {
            self.commit_handed();
        }
        self.inbox.take_handed().for_each(drop);
        if !matches!(self.standing, Standing::Inside(_)) {
            self.standing = Standing::Finished;
        }
    }

    fn is_done(&self) -> bool {
        self.standing == Standing::Finished
    }

    fn end(&mut self, reason: Error) {
        self.ended.get_or_insert(reason);
        self.step_outside(Standing::Finished);
    }

    /// What was not committed is delivered again, so nothing is lost.
    fn unreported(&self) -> Option<Error> {
        None
    }
}

/// Never 0, and unique in the process, so that no consumer takes another's record for its own.
fn new_membership() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
