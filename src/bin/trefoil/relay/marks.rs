//! How a relay tells which networks a message has been in.
//!
//! Networks have no identity: names repeat, and brokers come and go. So each direction of a relay
//! makes up a mark, holds it as a topic in the network that it reads, and puts it on all that it
//! carries. A message has been in a network if one of its marks is, or was, held there.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::{fmt, mem};

use trefoil::Message;

/// The header of a mark. A message has one for each relay that it has crossed.
pub const VIA: &str = ":via";
/// Matches the topics of all marks.
pub const ALL_TOPICS: &str = "$relay/mark/+";
const TOPIC_PREFIX: &str = "$relay/mark/";
/// At least so many marks of each kind are remembered.
const REMEMBERED: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mark(u64);

impl Mark {
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(std::process::id()))
    }

    /// A message's marks. Any client can write the header, so some may be unreadable.
    pub fn all_of(message: &Message) -> impl Iterator<Item = Option<Self>> {
        let headers = message.headers().filter(|(name, _)| *name == VIA);
        headers.map(|(_, value)| Self::parse(str::from_utf8(value).ok()?))
    }

    pub fn of_topic(id: &str) -> Option<Self> {
        Self::parse(id.strip_prefix(TOPIC_PREFIX)?)
    }

    pub fn topic(self) -> String {
        format!("{TOPIC_PREFIX}{self}")
    }

    fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What is known of marks, for one network.
#[derive(Default)]
pub struct Known {
    /// In two generations. These outlast their relays, whose messages may still be under way.
    held: [HashSet<Mark>; 2],
    foreign: HashSet<Mark>,
}

impl Known {
    pub fn is_held(&self, mark: Mark) -> Option<bool> {
        if self.held.iter().any(|marks| marks.contains(&mark)) {
            return Some(true);
        }
        self.foreign.contains(&mark).then_some(false)
    }

    pub fn learn(&mut self, mark: Mark, is_held: bool) {
        let [new, old] = &mut self.held;
        if new.len() >= REMEMBERED {
            *old = mem::take(new);
        }
        if self.foreign.len() >= REMEMBERED {
            self.foreign.clear();
        }
        if is_held { new } else { &mut self.foreign }.insert(mark);
    }

    /// News may have been missed, so what was foreign has to be asked about again.
    pub fn doubt(&mut self) {
        self.foreign.clear();
    }
}
