//! The record of a run: every fault, frame, request and delivery.

use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash};

use super::Millis;

pub enum Trace {
    Off,
    Hashed(DefaultHasher),
    Printed,
}

impl Trace {
    pub fn note(&mut self, now: Millis, what: Arguments) {
        match self {
            Self::Off => {}
            Self::Hashed(hasher) => (now, what.to_string()).hash(hasher),
            Self::Printed => println!("{now:>6} {what}"),
        }
    }
}
