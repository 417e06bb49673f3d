//! How a relay tells which networks a message has been in.
//!
//! Names of networks repeat, and brokers come and go. So each direction of a relay holds two marks
//! as topics in the network that it reads, and puts them on all that it carries. A message has been
//! in a network if one of its marks is, or was, held there.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::mem;

use trefoil::{Client, ErrorCode, Topic};
use trefoil_streams::retained::{MQTT_HEADER, RETAIN};

/// The header of a relay's marks, divided by blanks. A message has one for each relay that it has crossed.
pub const VIA: &str = ":via";
/// Matches the topics of all relays' own marks.
pub const ALL_TOPICS: &str = "$relay/mark/+";
/// Likewise for networks' marks.
pub const NETWORK_TOPICS: &str = "$relay/network/+";
const RELAY_PREFIX: &str = "$relay/mark/";
const NETWORK_PREFIX: &str = "$relay/network/";
/// At least so many marks of each kind are remembered.
const REMEMBERED: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{_0:016x}")]
pub enum RelayMark {
    /// One direction's own. It ends with the connection, so it tells where the relay reads now.
    Relay(u64),
    /// Shared by a network's relays. The brokers keep it, so it is there for late messages.
    Network(u64),
    /// The id of its storage, which outlasts its brokers, as a message in a log does.
    Storage(u64),
}

impl RelayMark {
    /// The mark of the network that has these topics, or a new one.
    pub fn of_network(topics: &[Topic]) -> Self {
        let numbers = topics.iter().filter_map(|topic| {
            let number = parse(topic.id.strip_prefix(NETWORK_PREFIX)?)?;
            // Any other kind of topic would not be kept, and may not be declared.
            let is_plain = topic.publisher.is_empty() && topic.id == Self::Network(number).topic();
            is_plain.then_some(number)
        });
        Self::Network(numbers.min().unwrap_or_else(random))
    }

    /// How many relays a message has crossed.
    pub fn hops_of<'a>(headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> usize {
        headers.filter(|(name, _)| *name == VIA).count()
    }

    /// A message's marks. Any client can write the header, so what is unreadable is passed over.
    pub fn all_of<'a>(
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> impl Iterator<Item = Self> {
        let headers = headers.filter(|(name, _)| *name == VIA);
        let texts = headers.filter_map(|(_, value)| str::from_utf8(value).ok());
        texts.flat_map(|text| {
            let kinds = [Self::Relay, Self::Network, Self::Storage as fn(_) -> _];
            text.split(' ')
                .zip(kinds)
                .filter_map(|(text, kind)| parse(text).map(kind))
        })
    }

    /// The relay's mark that this topic holds.
    pub fn of_topic(id: &str) -> Option<Self> {
        parse(id.strip_prefix(RELAY_PREFIX)?).map(Self::Relay)
    }

    pub fn topic(self) -> String {
        match self {
            Self::Relay(_) => format!("{RELAY_PREFIX}{self}"),
            Self::Network(_) | Self::Storage(_) => format!("{NETWORK_PREFIX}{self}"),
        }
    }
}

pub fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

fn parse(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// The marks that one direction puts on what it carries.
pub struct RelayMarks {
    pub own: RelayMark,
    pub network: RelayMark,
    /// The value of the header.
    pub via: String,
}

impl RelayMarks {
    pub fn new(network: RelayMark, storage: u64) -> Self {
        let own = RelayMark::Relay(random());
        Self {
            own,
            network,
            via: via(own, network, storage),
        }
    }

    /// The header's value for a network whose storage has this id.
    pub fn via_with(&self, storage: u64) -> String {
        via(self.own, self.network, storage)
    }
}

fn via(own: RelayMark, network: RelayMark, storage: u64) -> String {
    match storage {
        0 => format!("{own} {network}"),
        _ => format!("{own} {network} {}", RelayMark::Storage(storage)),
    }
}

/// Whether this mark is a topic of the client's network.
pub async fn is_held_at(client: &Client, mark: RelayMark) -> trefoil::Result<bool> {
    match client.get_topics(&mark.topic()).await {
        Err(error) if error.code() == Some(ErrorCode::TopicDoesNotExist) => Ok(false),
        answer => answer.map(|topics| !topics.is_empty()),
    }
}

/// The header that has the destination retain a message, if MQTT's retain flag is all that asks for it.
pub fn retain_header<'a>(
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> Option<(&'static str, &'static [u8])> {
    let mut has_flag = false;
    for (name, value) in headers {
        match name {
            RETAIN => return None,
            MQTT_HEADER => {
                has_flag = value
                    .iter()
                    .take_while(|it| **it != b',')
                    .any(|it| *it == b'r')
            }
            _ => {}
        }
    }
    has_flag.then_some((RETAIN, b"1"))
}

/// What is known of marks, for one network.
#[derive(Default)]
pub struct KnownMarks {
    /// In two generations. These outlast their relays, whose messages may still be under way.
    held: [HashSet<RelayMark>; 2],
    foreign: HashSet<RelayMark>,
}

impl KnownMarks {
    pub fn is_held(&self, mark: RelayMark) -> Option<bool> {
        if self.held.iter().any(|marks| marks.contains(&mark)) {
            return Some(true);
        }
        self.foreign.contains(&mark).then_some(false)
    }

    pub fn learn(&mut self, mark: RelayMark, is_held: bool) {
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
