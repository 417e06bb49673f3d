//! The messages of a persistent session that its client may have been sent, and has not finished with.

use std::collections::{HashSet, VecDeque};

use foldhash::fast::RandomState;

use super::QUEUED_IDS;
use super::wire::{Flight, Row};

#[derive(Default)]
pub struct Flights {
    /// One for each message, in the order in which they were sent.
    all: VecDeque<Flight>,
    ids: HashSet<u32, RandomState>,
    /// The packet ids of an earlier connection that this one has yet to repeat.
    owed: VecDeque<u32>,
    last_id: u16,
}

impl Flights {
    pub fn restore(row: &Row) -> Self {
        let mut this = Self::default();
        for run in &row.flights {
            for step in 0..=run.more() {
                let (offset, packet_id) = (run.offset + u64::from(step), run.packet_id + step);
                this.owed.extend((!run.is_received).then_some(packet_id));
                this.last_id = packet_id as u16;
                this.add(Flight {
                    offset,
                    packet_id,
                    more: None,
                    ..*run
                });
            }
        }
        this.last_id = row.reserved.map_or(this.last_id, |it| it.last_id as u16);
        this
    }

    pub fn last_id(&self) -> u16 {
        self.last_id
    }

    /// As they are stored.
    pub fn runs(&self) -> Vec<Flight> {
        let mut runs = Vec::<Flight>::new();
        for flight in &self.all {
            let next_of = |run: &Flight| {
                let step = run.more() + 1;
                Flight {
                    offset: run.offset + u64::from(step),
                    packet_id: run.packet_id + step,
                    more: None,
                    ..*run
                }
            };
            match runs.last_mut() {
                Some(run) if next_of(run) == *flight => run.more = Some(run.more() + 1),
                _ => runs.push(*flight),
            }
        }
        runs
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// How many this connection has dealt.
    pub fn sent(&self) -> usize {
        self.all.len() - self.owed.len()
    }

    pub fn has(&self, packet_id: u16) -> bool {
        self.ids.contains(&packet_id.into())
    }

    pub fn received(&self) -> Vec<u16> {
        self.all
            .iter()
            .filter(|it| it.is_received)
            .map(|it| it.packet_id as u16)
            .collect()
    }

    pub fn free_id(&mut self) -> u16 {
        loop {
            self.last_id = self.last_id % QUEUED_IDS.end() + 1;
            if !self.has(self.last_id) {
                return self.last_id;
            }
        }
    }

    pub fn add(&mut self, flight: Flight) {
        self.ids.insert(flight.packet_id);
        self.all.push_back(flight);
    }

    /// The first that is yet to be repeated.
    pub fn first_owed(&self) -> Option<Flight> {
        let packet_id = self.owed.front()?;
        self.all
            .iter()
            .find(|it| it.packet_id == *packet_id)
            .copied()
    }

    pub fn note_repeated(&mut self) {
        self.owed.pop_front();
    }

    fn position(&mut self, packet_id: u16) -> Option<usize> {
        self.owed.retain(|owed| *owed != u32::from(packet_id));
        self.all
            .iter()
            .position(|it| it.packet_id == u32::from(packet_id))
    }

    pub fn receive(&mut self, packet_id: u16) {
        if let Some(position) = self.position(packet_id) {
            self.all[position].is_received = true;
        }
    }

    /// Says whether there was one.
    pub fn finish(&mut self, packet_id: u16) -> bool {
        let found = self
            .ids
            .remove(&packet_id.into())
            .then(|| self.position(packet_id));
        found
            .flatten()
            .and_then(|position| self.all.remove(position))
            .is_some()
    }
}
