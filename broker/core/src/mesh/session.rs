//! A reliable, ordered channel to one peer, which outlives the links that carry it.

use std::collections::VecDeque;
use std::time::Duration;

use super::frames::{Heartbeat, SessionFrame};
use super::parting::{ECHO_PROGRESS, Parting};
use crate::catalogue::Change;

/// With this much not yet received by a peer, the publishers that feed it wait.
const WINDOW_BYTES: usize = 8 << 20;
/// A receiver reports after this much, and with every heartbeat.
const REPORT_BYTES: usize = 1 << 20;
/// A frame of changes is applied in one go, so its size bounds the pause that it causes.
const MAX_CHANGES: usize = 512;
const FRAME_BYTES: usize = 128;

/// The size of the messages that a session has carried.
#[derive(Debug, Clone, Copy, Default)]
pub struct Carried {
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

#[derive(Debug, Default)]
pub struct PeerSession {
    pub id: u64,
    /// The frames that the peer has not reported, with their sizes. The first is `reported + 1`.
    queue: VecDeque<(SessionFrame, usize)>,
    queue_bytes: usize,
    reported: u64,
    /// The last frame written to the current link, and to any link.
    written: u64,
    sealed: u64,
    /// When the peer last reported a frame or owed none.
    pub progress_at: Duration,

    pub received: u64,
    unreported_bytes: usize,
    pub carried: Carried,

    /// Whether our whole table is in the queue, so that changes may follow.
    pub table_sent: bool,
    /// The version of our table that the peer has applied.
    pub applied: u64,
    /// The version of its table that we have applied; 0 until we have it whole.
    pub version: u64,
    /// The peer is stopping.
    pub leaving: bool,
    /// When the peer sent the heartbeat that we echo, by its clock, and we the one that it echoes.
    pub echo: Duration,
    echoed_at: Duration,
}

impl PeerSession {
    pub fn new(id: u64, now: Duration) -> Self {
        Self {
            id,
            progress_at: now,
            ..Self::default()
        }
    }

    /// Whether each side has the other's table.
    pub fn is_synced(&self) -> bool {
        self.version > 0 && self.applied > 0
    }

    pub fn backlog_bytes(&self) -> usize {
        self.queue_bytes
    }

    pub fn is_full(&self) -> bool {
        self.queue_bytes >= WINDOW_BYTES
    }

    /// Whether publishers must wait. Before the peer's table is whole, their messages would
    /// overtake the word of those that it has missed.
    pub fn holds(&self) -> bool {
        self.is_full() || self.version == 0
    }

    /// The number of the last frame made.
    pub fn queued(&self) -> u64 {
        self.reported + self.queue.len() as u64
    }

    /// The number of the last frame that the peer is known to have received.
    pub fn reported(&self) -> u64 {
        self.reported
    }

    pub fn push(&mut self, frame: SessionFrame) {
        let size = size(&frame);
        self.carried.sent_bytes += message_bytes(&frame, size);
        self.queue_bytes += size;
        self.queue.push_back((frame, size));
    }

    /// Adds a change to the last frame where that is still possible, so that they share an answer.
    pub fn push_change(&mut self, change: Change, new_version: u64) {
        if self.queued() > self.sealed
            && let Some((SessionFrame::Changes { version, changes }, size)) = self.queue.back_mut()
            && changes.len() < MAX_CHANGES
        {
            *size += change.size();
            self.queue_bytes += change.size();
            *version = new_version;
            return changes.push(change);
        }
        self.push(SessionFrame::Changes {
            version: new_version,
            changes: vec![change],
        });
    }

    pub fn push_table(&mut self, table: impl Iterator<Item = Change>, version: u64) {
        table.for_each(|change| self.push_change(change, 0));
        self.push_version(version);
        self.table_sent = true;
    }

    pub fn push_version(&mut self, version: u64) {
        let changes = Vec::new();
        self.push(SessionFrame::Changes { version, changes });
    }

    /// The next frame for the current link.
    pub fn next(&mut self) -> Option<(u64, SessionFrame)> {
        let (frame, _) = self.queue.get((self.written - self.reported) as usize)?;
        self.written += 1;
        self.sealed = self.sealed.max(self.written);
        Some((self.written, frame.clone()))
    }

    /// The peer has received every frame up to `number`.
    pub fn report(&mut self, number: u64, now: Duration) {
        while self.reported < number.min(self.sealed)
            && let Some((_, size)) = self.queue.pop_front()
        {
            self.reported += 1;
            self.queue_bytes -= size;
            self.progress_at = now;
        }
        self.written = self.written.max(self.reported);
    }

    /// Goes on from the peer's last frame, on a new link.
    pub fn rewind(&mut self, received: u64, now: Duration) {
        self.report(received, now);
        self.written = self.reported;
    }

    pub fn hear_beat(&mut self, beat: &Heartbeat, now: Duration) {
        self.echoed_at = self.echoed_at.max(beat.echo);
        if now <= self.progress_at + ECHO_PROGRESS {
            self.echo = beat.sent_at;
        }
    }

    pub fn end(self) -> Parting {
        let frames = self.queue.into_iter().map(|(frame, _)| frame);
        Parting {
            has_stopped: self.leaving,
            echoed_at: self.echoed_at,
            unreported: (self.reported + 1..).zip(frames).collect(),
        }
    }

    pub fn tick(&mut self, now: Duration) {
        if self.queue.is_empty() {
            self.progress_at = now;
            self.queue.shrink_to(64);
        }
    }

    /// Counts the next frame as received, and answers whether it is time to say so.
    pub fn receive(&mut self, frame: &SessionFrame) -> bool {
        self.received += 1;
        let size = size(frame);
        self.carried.received_bytes += message_bytes(frame, size);
        self.unreported_bytes += size;
        let is_due = self.unreported_bytes >= REPORT_BYTES || matches!(frame, SessionFrame::Report);
        if is_due {
            self.unreported_bytes = 0;
        }
        is_due
    }
}

fn message_bytes(frame: &SessionFrame, size: usize) -> u64 {
    match frame {
        SessionFrame::Batch(..) | SessionFrame::Stored(_) => (size - FRAME_BYTES) as u64,
        _ => 0,
    }
}

fn size(frame: &SessionFrame) -> usize {
    FRAME_BYTES
        + match frame {
            SessionFrame::Batch(_, pieces) => pieces.iter().map(|piece| piece.len()).sum(),
            SessionFrame::Stored(body) => body.len(),
            SessionFrame::Changes { changes, .. } => changes.iter().map(Change::size).sum(),
            _ => 0,
        }
}
