//! A member's polls. A reading counts only once it is known to have arrived: the member's own broker
//! says so with its next poll, and any other with a receipt. Otherwise it is given again.

use std::time::Duration;

use trefoil_core::model::Refusal;
use trefoil_log::Page;

use super::group::GroupState;
use super::member::{MemberPresence, Unconfirmed, Waiter};
use super::{Effects, GroupAnswer, PollId, Work, Worker, ring_by};
use crate::cursor::Cursor;
use crate::groups::{ConsumerId, Position, Reading};

/// How long members of a lower priority wait for the next poll of one that has room.
const RETURN_TIME: Duration = Duration::from_millis(250);

/// What the broker that a member is connected to knows of it.
pub struct Resume {
    /// The last poll whose reading it took.
    pub received: PollId,
    pub next: Vec<Position>,
}

impl GroupState {
    pub fn poll(
        &mut self,
        id: &ConsumerId,
        waiter: Waiter,
        resume: Option<Resume>,
        now: Duration,
        out: &mut Effects,
    ) {
        self.answer(id, Reading::default(), false, now, out);
        let Some(member) = self.members.get_mut(id) else {
            return out.answers.push((waiter.ticket, Err(Refusal::Fenced)));
        };
        let last = member.unconfirmed.as_ref().map(|reading| reading.poll);
        let is_repeat = last == Some(waiter.poll);
        member.waiter = Some(waiter);
        if let Some(resume) = resume {
            if std::mem::take(&mut member.is_restored) && self.queue.is_none() {
                for (partition, offset) in &resume.next {
                    if let Some(cursor) = member.cursors.get_mut(partition) {
                        *cursor = *offset;
                    }
                }
                member.has_news = member.positions() != resume.next;
            }
            self.conclude(id, last == Some(resume.received));
        } else if is_repeat {
            self.conclude(id, false);
        }
        self.serve(id, now, out);
    }

    pub fn receipt(
        &mut self,
        id: &ConsumerId,
        poll: PollId,
        is_taken: bool,
        now: Duration,
        out: &mut Effects,
    ) {
        let Some(member) = self.members.get(id) else {
            return;
        };
        if member.waiter.as_ref().map(|waiter| waiter.poll) == Some(poll) {
            self.answer(id, Reading::default(), false, now, out);
        } else if member.unconfirmed.as_ref().map(|reading| reading.poll) == Some(poll) {
            self.conclude(id, is_taken);
            self.serve(id, now, out);
        }
    }

    /// Makes a member's last reading count, or undoes it.
    pub fn conclude(&mut self, id: &ConsumerId, has_arrived: bool) {
        let Some(member) = self.members.get_mut(id) else {
            return;
        };
        let Some(reading) = member.unconfirmed.take() else {
            return;
        };
        if let Some(queue) = &mut self.queue {
            // Its broker would tell a new home the same, and an edit now would delay the next reading's.
            member.is_row_behind =
                has_arrived && matches!(member.liveness, MemberPresence::Broker(_));
            if !member.is_row_behind {
                self.changed_members.insert(id.clone());
            }
            if !has_arrived {
                queue.take_back(reading.poll);
                self.gaps.extend(reading.gaps);
            }
        } else if has_arrived {
            // A gap that has been told is not told again to the partition's next holder.
            for gap in reading.gaps {
                if let Some(commit) = self.commits.get_mut(gap.partition as usize)
                    && *commit == gap.asked
                {
                    *commit = gap.earliest;
                    self.is_changed = true;
                }
            }
            member.cursors.extend(reading.next);
        } else {
            member.has_news |= reading.had_news;
        }
    }

    /// Starts the work for a member's poll, if it has one and the reading before it is concluded.
    pub fn serve(&mut self, id: &ConsumerId, now: Duration, out: &mut Effects) {
        let Some(member) = self.members.get(id) else {
            return;
        };
        let Some(waiter) = &member.waiter else {
            return;
        };
        if member.unconfirmed.is_some() {
            return ring_by(&mut self.alarm, member.doubt_ends_at());
        }
        if self.settings.is_live && self.members.get_index_of(id) != Some(0) {
            return;
        }
        let reads = waiter.limits.records > 0;
        if reads && self.queue.is_some() {
            return self.line.push_back(id.clone());
        }
        let until = if member.has_news { now } else { waiter.until };
        let fetch = Work::Fetch {
            from: if reads { member.positions() } else { vec![] },
            limits: waiter.limits,
            wait: until.saturating_sub(now),
        };
        out.work.push((Worker::Member(id.clone()), Some(fetch)));
    }

    /// Answers a member's poll with the pages that were read at its cursors.
    pub fn fetched(&mut self, id: &ConsumerId, pages: Vec<Page>, now: Duration, out: &mut Effects) {
        let Some(member) = self.members.get(id) else {
            return;
        };
        let positions = member.positions();
        let mut reading = Reading::of(positions.iter().copied().map(Cursor::at), pages);
        // A poll that only waits has read no page.
        reading.next.extend(&positions[reading.next.len()..]);
        let is_telling =
            member.has_news || !(reading.deliveries.is_empty() && reading.gaps.is_empty());
        self.answer(id, reading, is_telling, now, out);
    }

    /// Answers a member's poll, if it has one. A reading that `is_telling` has to be confirmed.
    pub fn answer(
        &mut self,
        id: &ConsumerId,
        mut reading: Reading,
        is_telling: bool,
        now: Duration,
        out: &mut Effects,
    ) {
        let waiter = self.end_wait(id, now, out);
        let (Some(waiter), Some(member)) = (waiter, self.members.get_mut(id)) else {
            return;
        };
        // Even an empty reading of a work queue, after which its broker no longer vouches for the
        // one before.
        let needs_table = member.has_news || self.queue.is_some();
        if std::mem::take(&mut member.is_row_behind) {
            self.changed_members.insert(id.clone());
        }
        let count: usize = reading
            .deliveries
            .iter()
            .map(|it| it.batch.records.count())
            .sum();
        let has_room = is_telling && count < waiter.limits.records;
        member.expected_until = if has_room { now + RETURN_TIME } else { now };
        if is_telling {
            member.unconfirmed = Some(Unconfirmed {
                next: reading.next.iter().copied().collect(),
                gaps: reading.gaps.clone(),
                had_news: std::mem::take(&mut member.has_news),
                ..Unconfirmed::new(waiter.poll, now)
            });
            if self.queue.is_some() {
                self.changed_members.insert(id.clone());
                self.is_changed = true;
            }
        } else {
            reading.next = member.positions();
        }
        let answers = if needs_table {
            &mut out.answers
        } else {
            &mut out.prompt_answers
        };
        answers.push((waiter.ticket, Ok(GroupAnswer::Reading(reading))));
    }

    pub fn fail(&mut self, id: &ConsumerId, why: Refusal, now: Duration, out: &mut Effects) {
        if let Some(waiter) = self.end_wait(id, now, out) {
            out.prompt_answers.push((waiter.ticket, Err(why)));
        }
    }

    /// Fails the polls of all who wait for a work queue's messages.
    pub fn fail_all(&mut self, why: &Refusal, now: Duration, out: &mut Effects) {
        for id in self.line.clone() {
            self.fail(&id, why.clone(), now, out);
        }
    }

    pub fn end_wait(
        &mut self,
        id: &ConsumerId,
        now: Duration,
        out: &mut Effects,
    ) -> Option<Waiter> {
        let member = self.members.get_mut(id)?;
        let waiter = member.waiter.take()?;
        member.seen_at = now;
        ring_by(&mut self.alarm, member.next_due());
        match self.line.iter().position(|waiting| waiting == id) {
            Some(place) => drop(self.line.remove(place)),
            None => out.work.push((Worker::Member(id.clone()), None)),
        }
        Some(waiter)
    }
}
