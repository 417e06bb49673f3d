//! The messages that a consumer has seen lately, as fingerprints of 128 bits.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use super::Repeats;
use crate::Record;

pub(super) struct Seen {
    repeats: Repeats,
    limit: usize,
    /// Keyed at random, so that no writer can make two ids collide.
    hashers: [RandomState; 2],
    all: HashSet<[u64; 2]>,
    oldest_first: VecDeque<[u64; 2]>,
}

impl Seen {
    pub fn new(repeats: Repeats, limit: usize) -> Self {
        Self {
            repeats,
            limit,
            hashers: Default::default(),
            all: HashSet::new(),
            oldest_first: VecDeque::new(),
        }
    }

    pub fn has(&self, record: &Record) -> bool {
        self.all.contains(&self.of_record(record))
    }

    /// Answers whether it is new.
    pub fn add(&mut self, record: &Record) -> bool {
        self.insert(self.of_record(record))
    }

    pub fn add_identity(&mut self, identity: &[u8]) {
        self.insert(self.fingerprint(identity));
    }

    fn insert(&mut self, fingerprint: [u64; 2]) -> bool {
        if !self.all.insert(fingerprint) {
            return false;
        }
        if self.oldest_first.len() == self.limit
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.all.remove(&oldest);
        }
        self.oldest_first.push_back(fingerprint);
        true
    }

    fn of_record(&self, record: &Record) -> [u64; 2] {
        match self.repeats {
            Repeats::ByKey if !record.key().is_empty() => self.fingerprint(record.key()),
            _ => self.fingerprint(&record.id()),
        }
    }

    fn fingerprint(&self, identity: &[u8]) -> [u64; 2] {
        self.hashers
            .each_ref()
            .map(|hasher| hasher.hash_one(identity))
    }
}
