//! Where a feed's messages go: to a connection as deliveries, or to another node as posts.

use std::fmt::Display;
use std::hash::Hasher;

use bytes::BytesMut;
use siphasher::sip::SipHasher13;
use trefoil_adapter::model::{Message, Principal, Refusal, TOPIC_HEADER};
use trefoil_adapter::queues::VirtualHost;
use trefoil_adapter::{Publisher, headers};

use super::nodes::{self, NamedNode};
use super::outlet::Outlet;
use super::sexp::Value;
use super::token::Token;
use super::{Hop, bodies, forms, invalid};

/// A feed waits for the connection after this much.
const PIECE_BYTES: usize = 64 * 1024;
/// A mark for each topic that feeds have taken the message from.
const TRAIL_HEADER: &str = ":hop-via";
const MARK_BYTES: usize = 16;
const MAX_MARKS: usize = 16;

pub struct HopSink {
    pub node: NamedNode,
    pub node_name: Vec<u8>,
    /// The subscription's name, encoded.
    pub name: Vec<u8>,
    pub token: Token,
}

fn mark(topic: &[u8]) -> String {
    let mut hasher = SipHasher13::new();
    hasher.write(topic);
    format!("{:016x}", hasher.finish())
}

impl HopSink {
    pub fn outlet(&self) -> Option<&Outlet> {
        match &self.node {
            NamedNode::Relay(relay) => Some(&relay.outlet),
            _ => None,
        }
    }

    /// Tells the connection, or else the log.
    pub fn warn(&self, why: &dyn Display) {
        match self.outlet() {
            Some(outlet) => drop(outlet.push(&forms::error(why, None))),
            None => {
                let sink = Refusal::excerpt(&self.node_name);
                tracing::warn!("Hop's subscription for the node {sink:?}: {why}");
            }
        }
    }

    /// Whether a queue or an exchange has not been deleted. Nothing else ends unannounced.
    pub fn exists(&self, hop: &Hop) -> bool {
        let name = String::from_utf8_lossy(&self.node_name);
        match self.node {
            NamedNode::Queue(_) => hop.backend.queues.has_queue(&VirtualHost::ROOT, &name),
            NamedNode::Exchange(_) => hop
                .backend
                .queues
                .exchange(&VirtualHost::ROOT, &name)
                .is_ok(),
            _ => true,
        }
    }

    /// Gives how many of the messages were written before the client went.
    pub async fn write(&self, outlet: &Outlet, messages: &[(&[u8], Message<'_>)]) -> usize {
        let (mut piece, mut written) = (Vec::new(), 0);
        for (index, (_, message)) in messages.iter().enumerate() {
            let body = |out: &mut _| bodies::put(message, out);
            forms::put_post(&self.name, body, &self.token.0, &mut piece);
            if piece.len() >= PIECE_BYTES || index + 1 == messages.len() {
                if outlet.written(outlet.push(&piece)).await {
                    written = index + 1;
                }
                piece.clear();
            }
        }
        written
    }

    /// Posts messages, each given with its topic. Gives the positions of those that cannot ever go.
    pub async fn post(
        &self,
        hop: &Hop,
        principal: &Principal,
        publisher: &mut Publisher,
        messages: &[(&[u8], Message<'_>)],
    ) -> Result<Vec<usize>, Refusal> {
        if !self.exists(hop) {
            return Err(nodes::unknown(&self.node_name));
        }
        let (mut rejected, mut encoded) = (Vec::new(), BytesMut::new());
        let Some((target, key)) =
            hop.route(principal, &self.node, Value::trusted(&self.name).text())?
        else {
            return Ok(rejected);
        };
        let (mut from, to) = ((&[][..], String::new()), mark(target.as_bytes()));
        for (index, &(topic, message)) in messages.iter().enumerate() {
            if from.0 != topic {
                from = (topic, mark(topic));
            }
            let added = extend_trail(message.headers, &from.1, &to, &mut encoded).and_then(|()| {
                let (data, headers) = (message.data, &encoded[..]);
                publisher.add(target.clone(), &Message { data, key, headers })
            });
            if let Err(why) = added {
                tracing::debug!("a message is not posted to {target:?}: {why}");
                rejected.push(index);
            }
        }
        publisher.flush().await.pop().map_or(Ok(rejected), Err)
    }
}

/// Writes a message's headers with `from` added to its trail, unless it would go round a loop.
fn extend_trail(old: &[u8], from: &str, to: &str, new: &mut BytesMut) -> Result<(), Refusal> {
    let trail = headers::find(old, TRAIL_HEADER).unwrap_or_default();
    let has_left = |mark: &str| trail.chunks(MARK_BYTES).any(|it| it == mark.as_bytes());
    if from == to || has_left(from) || has_left(to) || trail.len() >= MAX_MARKS * MARK_BYTES {
        return Err(invalid("it has been there, or through too many nodes"));
    }
    new.clear();
    for (name, value) in headers::iter(old) {
        if name != TRAIL_HEADER && name != TOPIC_HEADER {
            headers::put(name, value, new);
        }
    }
    headers::put(TRAIL_HEADER, &[trail, from.as_bytes()].concat(), new);
    Ok(())
}
