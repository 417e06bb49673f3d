//! The requests that clients make, and what they believe once those are answered.

use super::{Model, Publication, State, Subscription};
use crate::model::{Command, Refusal, Reply, SubscribeOptions};
use crate::rig::{by_id, create, declare};

/// Topics are known by their positions here.
pub const TOPICS: [&str; 6] = ["a/1", "a/2", "b/1", "b/2", "c", "race"];
pub const PATTERNS: [&str; 4] = ["#", "a/+", "b/#", "+/1"];
pub const KEYS: [&str; 3] = ["", "x", "y"];

#[derive(Debug, Clone, Copy)]
pub enum Request {
    Create(usize),
    Delete(usize),
    Declare(usize),
    Undeclare(usize),
    Subscribe(Wanted),
    Unsubscribe(&'static str),
    List,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Wanted {
    pub text: &'static str,
    /// It ends with the topic that has the id now.
    pub is_direct: bool,
    pub filter: Option<&'static str>,
    pub in_group: bool,
    pub lossy: bool,
}

impl Wanted {
    pub fn pattern(text: &'static str) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}

/// One bit for each topic that an id or a pattern matches.
pub fn matched_by(text: &str) -> u32 {
    let matches = |id: &str| {
        let mut levels = id.split('/');
        for wanted in text.split('/') {
            if wanted == "#" {
                return true;
            }
            if !levels
                .next()
                .is_some_and(|level| wanted == "+" || wanted == level)
            {
                return false;
            }
        }
        levels.next().is_none()
    };
    TOPICS
        .iter()
        .enumerate()
        .map(|(topic, id)| u32::from(matches(id)) << topic)
        .sum()
}

impl Request {
    pub fn command(self) -> Command {
        match self {
            Self::Create(topic) => create(TOPICS[topic]),
            Self::Delete(topic) => Command::Delete(by_id(TOPICS[topic])),
            Self::Declare(topic) => declare(TOPICS[topic]),
            Self::Undeclare(topic) => Command::Undeclare(by_id(TOPICS[topic])),
            Self::Subscribe(wanted) => Command::Subscribe(
                by_id(wanted.text),
                SubscribeOptions {
                    wait: !wanted.is_direct,
                    lossy: wanted.lossy,
                    filter: wanted.filter.map(Into::into),
                    group: wanted.in_group.then(|| "workers".into()),
                    ..SubscribeOptions::default()
                },
            ),
            Self::Unsubscribe(text) => {
                Command::Unsubscribe(by_id(text), SubscribeOptions::default())
            }
            Self::List => Command::ListTopics,
        }
    }
}

impl Model {
    pub fn asked(&mut self, client: usize, request: Request) {
        let view = &mut self.views[client];
        view.asking = Some((request, self.now));
        match request {
            Request::Subscribe(wanted) => view.subscriptions.push(Subscription {
                wanted,
                topics: matched_by(wanted.text),
                owner: None,
                asked_at: self.now,
                state: State::Asked,
            }),
            Request::Unsubscribe(text) => {
                for subscription in &mut view.subscriptions {
                    if subscription.is_held() && subscription.wanted.text == text {
                        subscription.state = State::Leaving;
                    }
                }
            }
            _ => {}
        }
    }

    pub fn answered(&mut self, client: usize, reply: &Reply) {
        let (now, view) = (self.now, &mut self.views[client]);
        let (request, asked_at) = view.asking.take().expect("a reply needs a request");
        let owner = match reply {
            Reply::Topics(topics) => topics.first().map(|topic| topic.owner),
            _ => None,
        };
        match request {
            Request::Create(topic) | Request::Declare(topic) => {
                view.publications
                    .extend(owner.map(|owner| (topic, Publication { owner, asked_at })));
            }
            Request::Delete(topic) | Request::Undeclare(topic) => {
                view.publications.remove(&topic);
                self.deleted.extend(
                    owner
                        .filter(|&owner| owner != 0)
                        .map(|owner| (owner, (asked_at, now))),
                );
            }
            Request::Subscribe(wanted) => {
                let subscription = view.subscriptions.last_mut().unwrap();
                subscription.owner = owner.filter(|_| wanted.is_direct);
                subscription.state = match reply {
                    Reply::Refused(Refusal::Unconfirmed) => State::Unconfirmed(now),
                    Reply::Refused(_) => State::Ended(now),
                    _ => State::Active,
                };
            }
            Request::Unsubscribe(_) => {
                for subscription in &mut view.subscriptions {
                    if subscription.state == State::Leaving {
                        subscription.state =
                            owner.map_or(State::Ended(now), |_| State::Unsubscribed(asked_at, now));
                    }
                }
                self.release_from_parted(client, owner.is_some());
            }
            Request::List => {}
        }
    }
}
