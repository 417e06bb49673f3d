//! Starting and ending subscriptions to nodes. They belong to their nodes, not to who asked.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;
use trefoil_adapter::lock;
use trefoil_adapter::model::{
    Binding, Definition, Edit, Filter, Principal, Refusal, Subject, TopicId,
};

use super::agent::Agent;
use super::feed::{FeedSource, QueueFeed};
use super::forms::Subscribe;
use super::invalid;
use super::meta::{SUBSCRIBED, UNSUBSCRIBED};
use super::nodes::{self, NamedNode, Tap};
use super::sexp::Value;
use super::sinks::HopSink;
use super::token::Token;

/// A filter, a sink and a name together.
const MAX_TERMS_BYTES: usize = 2048;
/// How long the end of a feed is waited for, if its sink does not take what it is owed.
pub const ENDING_TIMEOUT: Duration = Duration::from_secs(6);

impl Agent {
    pub async fn subscribe(
        &mut self,
        node: &NamedNode,
        name: Value<'_>,
        asked: Subscribe<'_>,
        form: Value<'_>,
    ) -> Result<(), Refusal> {
        let terms = [asked.filter, asked.sink, asked.name]
            .map(Value::bytes)
            .concat();
        Refusal::check_length("a filter with sink and name", terms.len(), MAX_TERMS_BYTES)?;
        let (hop, source_name, sink_name) = (self.hop.clone(), name.text(), asked.sink.text());
        let source = match node {
            NamedNode::Queue(_) => FeedSource::Queue,
            _ => FeedSource::Live(node.select(source_name, asked.filter.text())?),
        };
        match (node, &source) {
            (NamedNode::Queue(id), _) | (_, FeedSource::Live(Tap { id, .. })) => {
                self.principal.may_read(id)?
            }
            _ => {}
        }
        let principal = self.principal.clone();
        let find = |name| {
            hop.node(&principal, name)
                .ok_or_else(|| nodes::unknown(name))
        };
        // Nobody would learn the token.
        if !asked.reply.sink.text().is_empty() {
            find(asked.reply.sink.text())?;
        }
        let (sink, source) = match (find(sink_name)?, source) {
            _ if sink_name == source_name => return Err(invalid("a node cannot be its own sink")),
            (NamedNode::Factory | NamedNode::Meta, _) => {
                return Err(invalid("this node cannot be a sink"));
            }
            (NamedNode::Topic(id), _) if id.is_pattern() => {
                return Err(invalid("a pattern cannot be a sink"));
            }
            (NamedNode::RemoteRelay(_), _) if self.is_for_peer => {
                return Err(nodes::unknown(sink_name));
            }
            (NamedNode::RemoteRelay(broker), _) => {
                self.pass_on(broker, name, form).await;
                self.flush().await;
                return Ok(());
            }
            (NamedNode::Queue(target), FeedSource::Live(selection))
                if !selection.id.is_reserved() =>
            {
                let token = self.bind(selection, target, &terms).await?;
                hop.announce(SUBSCRIBED, source_name, &terms).await;
                return self.reply(asked.reply, &token.reply()).await;
            }
            (sink, source) => (sink, source),
        };
        // Otherwise the refusals would come with each message, and to nobody.
        if principal.is_confined()
            && !matches!(sink, NamedNode::Relay(_))
            && let Some((target, _)) = hop.route(&principal, &sink, asked.name.text())?
        {
            principal.may_write(&target)?;
        }
        let token = Token::for_feed(hop.backend.hub.id);
        let feed = QueueFeed {
            sink: HopSink {
                node: sink,
                node_name: sink_name.to_vec(),
                name: asked.name.bytes().to_vec(),
                token: token.clone(),
            },
            hop,
            principal,
            source,
            source_name: source_name.to_vec(),
            is_from_exchange: matches!(node, NamedNode::Exchange(_)),
            terms,
        };
        let waiting = feed.start().await?;
        self.reply(asked.reply, &token.reply()).await?;
        waiting.release();
        Ok(())
    }

    async fn bind(&self, from: Tap, target: TopicId, terms: &[u8]) -> Result<Token, Refusal> {
        let (token, principal) = (Token::for_binding(), self.binder_of(&target)?);
        let binding = Binding {
            target,
            source: from.id,
            filter: from.key.map_or(Filter::All, Filter::Key),
            label: token.0.clone(),
            maker: principal.maker(),
        };
        let edits = vec![Edit::Set(Definition {
            subject: Subject::Binding(Arc::new(binding)),
            value: Bytes::copy_from_slice(terms),
            is_durable: false,
        })];
        self.hop.backend.stored.define(&principal, edits).await?;
        Ok(token)
    }

    /// As in AMQP, a queue's bindings are the business of those who may read it.
    fn binder_of(&self, queue: &TopicId) -> Result<Principal, Refusal> {
        self.principal.may_read(queue)?;
        Ok(self.principal.entrusted_with(queue))
    }

    /// A token that the node does not know is passed over, since no `unsubscribe` is answered.
    pub async fn unsubscribe(
        &mut self,
        node: &NamedNode,
        name: Value<'_>,
        token: &[u8],
        form: Value<'_>,
    ) -> Result<(), Refusal> {
        let (hop, token) = (self.hop.clone(), Token(Bytes::copy_from_slice(token)));
        match token.broker() {
            Some(broker) if broker == hop.backend.hub.id => {
                let feed = lock(&hop.feeds).get(&token).cloned();
                if let Some(feed) = feed.filter(|feed| feed.source_name == name.text()) {
                    if feed.asker != self.principal.name {
                        (self.principal).may_administer("end another user's subscription")?;
                    }
                    feed.stop.cancel();
                    let _ = timeout(ENDING_TIMEOUT, feed.ended.cancelled()).await;
                }
            }
            Some(broker) => {
                let is_known = hop.backend.hub.members().peers().any(|peer| peer == broker);
                if is_known && !self.is_for_peer {
                    self.pass_on(broker, name, form).await;
                    self.flush().await;
                }
            }
            None => {
                let Ok(selection) = node.select(name.text(), b"") else {
                    return Ok(());
                };
                let mut all = hop.backend.stored.bindings_from(&selection.id).into_iter();
                let found = all.find(|it| it.binding().is_some_and(|it| it.label == token.0));
                if let Some(found) = found.filter(|_| token.0.starts_with(b"b-")) {
                    let principal = self.binder_of(found.subject.topic())?;
                    let edits = vec![Edit::Remove(found.subject)];
                    hop.backend.stored.define(&principal, edits).await?;
                    hop.announce(UNSUBSCRIBED, name.text(), &found.value).await;
                }
            }
        }
        Ok(())
    }
}
