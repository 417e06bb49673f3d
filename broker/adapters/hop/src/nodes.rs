//! What a node's name stands for. To a principal, the nodes that it has no right on are not there.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trefoil_adapter::model::{BrokerId, Principal, PrivateArea, Refusal, TopicId};
use trefoil_adapter::queues::{self, Exchange, ExchangeKind, VirtualHost};
use trefoil_adapter::{Holder, lock};

use super::outlet::Outlet;
use super::{Hop, invalid};

/// An owned topic below this keeps a relay's name unique in the network, and says where it is.
const RELAY_PREFIX: &str = "$hop/";

/// A name of one of this broker's connections.
#[derive(Clone)]
pub struct Relay {
    pub outlet: Arc<Outlet>,
    /// Ends the feeds that lead to it.
    pub unbound: CancellationToken,
    pub feeds: TaskTracker,
}

#[derive(Clone)]
pub enum NamedNode {
    Factory,
    Meta,
    Relay(Relay),
    RemoteRelay(BrokerId),
    Queue(TopicId),
    Exchange(Arc<Exchange>),
    /// Any other topic, or a pattern.
    Topic(TopicId),
}

/// The live messages that a subscription asks for.
pub struct Tap {
    pub id: TopicId,
    pub key: Option<Bytes>,
}

/// The topic with which a principal holds a name. Whoever has a public name gets what others post to
/// it, so without both rights on that, the name counts only among the user's own connections.
/// So does one with levels, which is always a topic's too, unless the user may read that topic.
pub fn relay_topic(principal: &Principal, name: &[u8]) -> Result<TopicId, Refusal> {
    let public = escaped(RELAY_PREFIX.to_owned(), name)?;
    let is_granted = principal.may_read(&public).is_ok() && principal.may_write(&public).is_ok();
    match is_granted && (!name.contains(&b'/') || may_read_namesake(principal, name)) {
        true => Ok(public),
        false => escaped(PrivateArea::Relays.prefix(&principal.name), name),
    }
}

/// Whether a principal may read the topic of this name, if there can be one.
fn may_read_namesake(principal: &Principal, name: &[u8]) -> bool {
    (TopicId::or_pattern(name).ok()).is_none_or(|id| principal.may_read(&id).is_ok())
}

/// A name may have any bytes, so those that an id would refuse or misread are escaped.
fn escaped(mut id: String, name: &[u8]) -> Result<TopicId, Refusal> {
    for &byte in name.iter().take(256) {
        if byte.is_ascii_graphic() && !b"%+#".contains(&byte) {
            id.push(byte.into());
        } else {
            // A string takes every write.
            let _ = write!(id, "%{byte:02X}");
        }
    }
    TopicId::plain(id.as_bytes())
}

pub fn unknown(name: &[u8]) -> Refusal {
    invalid(format!("no node is named {:?}", Refusal::excerpt(name)))
}

impl Hop {
    pub(super) fn node(&self, principal: &Principal, name: &[u8]) -> Option<NamedNode> {
        match name {
            b"" => None,
            b"factory" => Some(NamedNode::Factory),
            b"meta" => Some(NamedNode::Meta),
            _ => (self.relay(principal, name))
                .or_else(|| self.queue_or_exchange(principal, str::from_utf8(name).ok()?))
                .or_else(|| self.topic(principal, name)),
        }
    }

    fn relay(&self, principal: &Principal, name: &[u8]) -> Option<NamedNode> {
        let find = |id: TopicId| {
            let relay = self.relay_at(&id)?;
            Some(self.ahead_of_relay(principal, name, &id).unwrap_or(relay))
        };
        let own = principal
            .is_confined()
            .then(|| relay_topic(principal, name).ok());
        let own = own.flatten().and_then(find);
        own.or_else(|| {
            let public = escaped(RELAY_PREFIX.to_owned(), name).ok()?;
            principal.may_write(&public).ok()?;
            find(public)
        })
    }

    /// What comes before another user's relay, whose user may have been unable to see that the
    /// name was taken.
    fn ahead_of_relay(
        &self,
        principal: &Principal,
        name: &[u8],
        relay: &TopicId,
    ) -> Option<NamedNode> {
        let hub = &self.backend.hub;
        if !hub.access.has_users() {
            return None;
        }
        let user = match hub.holder(relay)? {
            Holder::Claimed(claim) if claim.publisher != principal.name => claim.publisher.clone(),
            _ => return None,
        };
        let is_reader =
            || (hub.access.principal_of(&user)).is_ok_and(|it| may_read_namesake(&it, name));
        // A topic that only has subscribers may share its name with one of its readers.
        let is_ahead = |node: &NamedNode| {
            matches!(node, NamedNode::Topic(id)
                if self.has_topic(principal, id) || (principal.may_list(id) && !is_reader()))
        };
        self.queue_or_exchange(principal, str::from_utf8(name).ok()?)
            .or_else(|| self.topic(principal, name).filter(is_ahead))
    }

    fn relay_at(&self, id: &TopicId) -> Option<NamedNode> {
        let hub = &self.backend.hub;
        if let Some(relay) = lock(&self.relays).get(id) {
            return Some(NamedNode::Relay(relay.clone()));
        }
        let Holder::Claimed(claim) = hub.holder(id)? else {
            return None;
        };
        let broker = claim.stamp.broker;
        (broker != hub.id).then_some(NamedNode::RemoteRelay(broker))
    }

    fn queue_or_exchange(&self, principal: &Principal, name: &str) -> Option<NamedNode> {
        let queues = &self.backend.queues;
        if queues.has_queue(&VirtualHost::ROOT, name)
            && let Ok(id) = VirtualHost::ROOT.queue_topic(name)
            && principal.may_list(&id)
        {
            return Some(NamedNode::Queue(id));
        }
        queues::may_know_exchange(&VirtualHost::ROOT, principal, name).ok()?;
        Some(NamedNode::Exchange(Arc::new(
            queues.exchange(&VirtualHost::ROOT, name).ok()?,
        )))
    }

    /// An MQTT sensor's topic is in no table, so every name with levels counts as a topic. A name
    /// without them has to be known, or no node could ever be unknown. A forbidden name counts too,
    /// and so is refused alike whether or not it exists.
    fn topic(&self, principal: &Principal, name: &[u8]) -> Option<NamedNode> {
        let id = TopicId::or_pattern(name).ok()?;
        let exists = name.contains(&b'/')
            || id.is_pattern()
            || !principal.may_list(&id)
            || self.backend.hub.is_in_use(&id);
        exists.then_some(NamedNode::Topic(id))
    }

    pub(super) fn has_topic(&self, principal: &Principal, id: &TopicId) -> bool {
        principal.may_list(id) && self.backend.hub.holder(id).is_some()
    }

    /// The topic and the key for a post to a node. `None` if it has nowhere to go.
    pub(super) fn route<'k>(
        &self,
        principal: &Principal,
        node: &NamedNode,
        key: &'k [u8],
    ) -> Result<Option<(TopicId, &'k [u8])>, Refusal> {
        match node {
            NamedNode::Queue(id) => Ok(Some((id.clone(), &[]))),
            NamedNode::Topic(id) => Ok(Some((id.clone(), key))),
            NamedNode::Exchange(exchange) => {
                let id = self.backend.queues.route(principal, exchange, key, &[]);
                let id = id.map_err(invalid)?;
                Ok(id.map(|id| (id, key)))
            }
            NamedNode::Meta => Err(invalid("only the broker posts to meta")),
            _ => Err(invalid("this node takes no messages")),
        }
    }
}

impl NamedNode {
    /// What `filter` selects of this node's messages, unless it is a queue.
    pub fn select(&self, name: &[u8], filter: &[u8]) -> Result<Tap, Refusal> {
        let key = Some(Bytes::copy_from_slice(filter));
        let topic = || {
            VirtualHost::ROOT
                .exchange_topic(&String::from_utf8_lossy(name))
                .map_err(invalid)
        };
        let (id, key) = match self {
            Self::Meta => (TopicId::meta(), key),
            Self::Topic(id) => (id.clone(), key.filter(|key| !key.is_empty())),
            Self::Exchange(exchange) => match exchange.settings.kind {
                ExchangeKind::Fanout => (topic()?, None),
                ExchangeKind::Direct => (topic()?, key),
                ExchangeKind::Topic | ExchangeKind::Headers => {
                    return Err(invalid(
                        "a topic or headers exchange cannot be subscribed to; \
                         subscribe to a pattern such as a/+, or to a queue that is bound to it",
                    ));
                }
            },
            _ => return Err(invalid("this node cannot be subscribed to")),
        };
        Ok(Tap { id, key })
    }
}
