//! What the promises let clients expect, worked out only from what they did and heard and from
//! which faults there were.

mod deliveries;
mod listings;
mod reach;
mod requests;

use std::collections::BTreeMap;

pub use deliveries::Sent;
use deliveries::{Inbox, Record};
pub use reach::CONVERGENCE;
use reach::Reach;
pub use requests::{KEYS, PATTERNS, Request, TOPICS, Wanted};

use super::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    /// Success means everywhere.
    Everywhere,
    OnceInOrder,
    NoSilentLoss,
    /// The dead leave nothing behind.
    NothingLeft,
    /// No request waits longer than 6 s.
    Answers,
    /// A short fault ends nothing, and after a long one the brokers agree again.
    Heals,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

pub type Verdict<T = ()> = Result<T, Violation>;

macro_rules! ensure {
    ($holds:expr, $promise:expr, $($what:tt)+) => {
        if !$holds {
            return Err($crate::simulation::model::Violation { promise: $promise, what: format!($($what)+) });
        }
    };
}
pub(super) use ensure;

/// A hash of an owned topic's incarnation, as listings give it; 0 for an open topic.
type Owner = u64;

/// What one client has reason to believe.
#[derive(Default)]
struct View {
    broker: usize,
    came_at: Millis,
    gone_at: Option<Millis>,
    /// It reads at once, so its beliefs are not behind its broker's.
    is_prompt: bool,
    asking: Option<(Request, Millis)>,
    publications: BTreeMap<usize, Publication>,
    subscriptions: Vec<Subscription>,
    inbox: Inbox,
}

struct Publication {
    owner: Owner,
    asked_at: Millis,
}

struct Subscription {
    wanted: Wanted,
    /// One bit for each of the topics that its text matches.
    topics: u32,
    /// Whose topic a direct one reads, once that is known.
    owner: Option<Owner>,
    asked_at: Millis,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Asked,
    Active,
    Leaving,
    /// Ended by a request that was made at the first time and answered at the second.
    Unsubscribed(Millis, Millis),
    Ended(Millis),
    /// Refused for want of a peer's answer, after which its early messages may still come.
    Unconfirmed(Millis),
}

impl Subscription {
    fn covers(&self, topic: usize, owner: Owner) -> bool {
        self.topics & (1 << topic) != 0 && self.owner.is_none_or(|own| own == owner)
    }

    fn takes(&self, sent: &Sent) -> bool {
        self.covers(sent.topic, sent.owner) && self.wanted.filter.is_none_or(|key| key == sent.key)
    }

    fn is_held(&self) -> bool {
        matches!(self.state, State::Active | State::Leaving)
    }
}

#[derive(Default)]
pub struct Model {
    pub now: Millis,
    pub reach: Reach,
    views: Vec<View>,
    messages: Vec<Record>,
    /// When the owner of each deleted topic asked for that, and when it was answered.
    deleted: BTreeMap<Owner, (Millis, Millis)>,
    /// By broker, the sum of the counts of missed messages that its clients were told.
    told_missed: BTreeMap<usize, u64>,
    /// From this message on the network is healthy, and no fault excuses a loss.
    first_fresh: Option<usize>,
}

impl Model {
    pub fn client_came(&mut self, broker: usize, is_prompt: bool) {
        self.views.push(View {
            broker,
            came_at: self.now,
            is_prompt,
            ..View::default()
        });
    }

    pub fn client_gone(&mut self, client: usize) {
        self.views[client].gone_at = Some(self.now);
    }

    pub fn is_asking(&self, client: usize) -> bool {
        self.views[client].asking.is_some()
    }

    pub fn publications(&self, client: usize) -> Vec<(usize, Owner)> {
        let publications = self.views[client].publications.iter();
        publications
            .map(|(&topic, publication)| (topic, publication.owner))
            .collect()
    }

    pub fn selectors(&self, client: usize) -> Vec<&'static str> {
        self.held(client).map(|held| held.wanted.text).collect()
    }

    /// Whether asking for this would add no subscription.
    pub fn has(&self, client: usize, wanted: &Wanted) -> bool {
        self.held(client).any(|held| {
            Wanted {
                lossy: wanted.lossy,
                ..held.wanted
            } == *wanted
        })
    }

    fn held(&self, client: usize) -> impl Iterator<Item = &Subscription> {
        self.views[client]
            .subscriptions
            .iter()
            .filter(|subscription| subscription.is_held())
    }
}
