//! The sending half of a channel: it packs frames into segments, and repeats them until they arrive.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::{ROOM_BYTES, WINDOW};
use crate::bus::Segment;

/// Gives whole frames with MISSED in place of their messages, in no more bytes, and how many
/// messages those were.
pub type Lighten = fn(&[u8]) -> (Bytes, u32);

/// Loss narrows the flow to no fewer segments, since a radio link loses some at any pace.
const MIN_FLOW: usize = 8;
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(50);
const MAX_ROUND_TRIP: Duration = Duration::from_secs(2);
const MIN_PATIENCE: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(400);
/// How far behind a later segment one may be without counting as lost.
const REORDERING: Duration = Duration::from_millis(3);

#[derive(Debug, Default)]
struct QueuedFrames {
    frames: BytesMut,
    /// Whether this is part of a frame that needs several segments.
    is_part: bool,
    is_last: bool,
}

#[derive(Debug)]
struct Flight {
    segment: Segment,
    is_part: bool,
    sent_at: Duration,
    /// Its latest place in the order of sending.
    turn: u64,
    repeats: u32,
}

#[derive(Debug, Default)]
pub struct Sender {
    lighten: Option<Lighten>,
    queued: VecDeque<QueuedFrames>,
    flights: VecDeque<Flight>,
    is_finished: bool,
    next_number: u64,
    /// The receiver has room for the numbers below this.
    limit: u64,
    /// How many segments the path is trusted with at once.
    flow: usize,
    turn: u64,
    latest_arrived_turn: u64,
    /// Losses up to this turn have narrowed the flow already.
    narrowed_turn: u64,
    sent_at: Duration,
    round_trip: Option<Duration>,
    /// Messages that gave way to MISSED. A late original may still win, so the receiver counts.
    replaced: u64,
    missed: u64,
    missed_taken: u64,
}

impl Sender {
    pub fn new(lighten: Option<Lighten>) -> Self {
        Self {
            lighten,
            next_number: 1,
            limit: 1 + WINDOW,
            flow: 2 * MIN_FLOW,
            ..Self::default()
        }
    }

    pub fn push(&mut self, frame: &[u8]) {
        match self.queued.back_mut() {
            _ if self.is_finished => {}
            Some(open) if !open.is_part && open.frames.len() + frame.len() <= ROOM_BYTES => {
                open.frames.extend_from_slice(frame);
            }
            _ => self
                .queued
                .extend(frame.chunks(ROOM_BYTES).map(|part| QueuedFrames {
                    frames: part.into(),
                    is_part: frame.len() > ROOM_BYTES,
                    is_last: false,
                })),
        }
    }

    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.queued.push_back(QueuedFrames {
                is_last: true,
                ..QueuedFrames::default()
            });
        }
    }

    pub fn is_delivered(&self) -> bool {
        self.is_finished && self.queued.is_empty() && self.flights.is_empty()
    }

    pub fn take_missed(&mut self) -> u64 {
        self.missed - std::mem::replace(&mut self.missed_taken, self.missed)
    }

    pub fn take_receipt(&mut self, receipt: &Segment, now: Duration) {
        if receipt.expected > self.next_number {
            return;
        }
        let room = WINDOW.min(receipt.room.into());
        self.limit = self.limit.max(receipt.expected + room);
        self.missed = receipt.missed.clamp(self.missed, self.replaced);
        if receipt.echo != 0 {
            let sample = Duration::from_micros(stamp(now).wrapping_sub(receipt.echo).into());
            let sample = sample.min(MAX_ROUND_TRIP);
            self.round_trip = Some((self.round_trip).map_or(sample, |old| (old * 7 + sample) / 8));
        }
        self.flights.retain(|flight| {
            let has_arrived = (flight.segment.number.checked_sub(receipt.expected))
                .is_none_or(|bit| bit < WINDOW && receipt.held >> bit & 1 == 1);
            if has_arrived {
                self.latest_arrived_turn = self.latest_arrived_turn.max(flight.turn);
                self.flow = (self.flow + 1).min(WINDOW as usize);
            }
            !has_arrived
        });
    }

    /// The next segment to send, without its receipt.
    pub fn poll(&mut self, now: Duration) -> Option<Segment> {
        let segment = (self.repeat(now).or_else(|| self.launch(now)))
            .or_else(|| (self.probe_due()? <= now).then(Segment::default))?;
        self.sent_at = now;
        Some(Segment {
            stamp: stamp(now),
            ..segment
        })
    }

    pub fn due(&self) -> Option<Duration> {
        let repeats = self.flights.iter().map(|flight| self.lost_at(flight));
        repeats.chain(self.probe_due()).min()
    }

    fn repeat(&mut self, now: Duration) -> Option<Segment> {
        let lost = (self.flights.iter()).position(|flight| self.lost_at(flight) <= now)?;
        let flight = self.flights.get_mut(lost)?;
        if flight.turn > self.narrowed_turn {
            (self.flow, self.narrowed_turn) = (MIN_FLOW.max(self.flow / 2), self.turn);
        }
        if let Some(lighten) = self
            .lighten
            .filter(|_| flight.repeats == 0 && !flight.is_part)
        {
            (flight.segment.frames, flight.segment.replaced) = lighten(&flight.segment.frames);
            self.replaced += u64::from(flight.segment.replaced);
        }
        self.turn += 1;
        (flight.turn, flight.sent_at) = (self.turn, now);
        flight.repeats = flight.repeats.saturating_add(1);
        Some(flight.segment.clone())
    }

    fn launch(&mut self, now: Duration) -> Option<Segment> {
        if self.next_number >= self.limit || self.flights.len() >= self.flow {
            return None;
        }
        let queued = self.queued.pop_front()?;
        let segment = Segment {
            number: self.next_number,
            frames: queued.frames.freeze(),
            last: queued.is_last,
            ..Segment::default()
        };
        (self.next_number, self.turn) = (self.next_number + 1, self.turn + 1);
        self.flights.push_back(Flight {
            segment: segment.clone(),
            is_part: queued.is_part,
            sent_at: now,
            turn: self.turn,
            repeats: 0,
        });
        Some(segment)
    }

    fn lost_at(&self, flight: &Flight) -> Duration {
        let round_trip = self.round_trip.unwrap_or(FIRST_ROUND_TRIP);
        if flight.turn < self.latest_arrived_turn {
            return flight.sent_at + round_trip + REORDERING.max(round_trip / 4);
        }
        let patience = round_trip * 2 + MIN_PATIENCE;
        let backoff = patience * (1 << flight.repeats.min(5));
        flight.sent_at + backoff.min(MAX_BACKOFF).max(patience)
    }

    /// A receiver without room is asked again, because its word of new room may be lost.
    fn probe_due(&self) -> Option<Duration> {
        (self.flights.is_empty() && !self.queued.is_empty()).then(|| self.sent_at + MAX_BACKOFF / 2)
    }
}

/// Microseconds, wrapping, and never 0.
fn stamp(now: Duration) -> u32 {
    now.as_micros() as u32 | 1
}
