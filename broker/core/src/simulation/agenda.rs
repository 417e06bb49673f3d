//! Virtual time, which jumps from one event to the next.

use std::collections::BTreeMap;

use super::links::PipeId;

pub type Millis = u64;

#[derive(Debug, Clone, Copy)]
pub enum Event {
    Tick(usize),
    /// A new broker starts on this machine.
    Start(usize),
    /// The process of a broker that has left ends.
    Exit(usize),
    /// This side of a link gets to write its ordered frames.
    Write(usize, usize),
    Arrive(PipeId),
    DialTimeout(usize),
    Reset(usize),
    /// A client that is not prompt gets to read.
    Read(usize),
    /// A client's request must have been answered.
    Deadline(usize, u64),
}

#[derive(Default)]
pub struct Agenda {
    now: Millis,
    /// By time, and then in the order in which they were planned.
    events: BTreeMap<(Millis, u64), Event>,
    planned: u64,
}

impl Agenda {
    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn after(&mut self, delay: Millis, event: Event) {
        self.planned += 1;
        self.events.insert((self.now + delay, self.planned), event);
    }

    /// Moves on to the next event, or to `end` if that comes first.
    pub fn next_until(&mut self, end: Millis) -> Option<Event> {
        let next = self.events.first_entry().filter(|next| next.key().0 <= end);
        self.now = next.as_ref().map_or(end, |next| next.key().0);
        next.map(|next| next.remove())
    }
}
