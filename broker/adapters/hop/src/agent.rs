//! Hands forms to nodes, in order. Posts gather until something else has to follow them.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use trefoil_adapter::model::{BrokerId, Map, Message, Principal, Refusal};
use trefoil_adapter::retained::RETAIN;
use trefoil_adapter::{Publisher, Service, headers};

use super::forms::{self, Form, HopPost, ReplyTo};
use super::nodes::{self, NamedNode};
use super::sexp::Value;
use super::{Hop, bodies, factory, invalid};

pub const SERVICE: Service<(Arc<str>, Bytes), Bytes> = Service::new("hop", "that broker");

pub struct Agent {
    pub hop: Arc<Hop>,
    pub principal: Principal,
    pub publisher: Publisher,
    /// Its forms have been passed on once, and are not passed on again.
    pub is_for_peer: bool,
    /// `error` forms for whoever sent the forms.
    pub errors: Vec<u8>,
    /// Posts that have gathered for one other broker.
    outgoing: Option<(BrokerId, Vec<u8>)>,
    /// The nodes that the gathered posts went to.
    known: Map<Vec<u8>, NamedNode>,
}

impl Agent {
    pub async fn new(hop: Arc<Hop>, principal: Principal) -> Result<Self, Refusal> {
        Ok(Self {
            publisher: hop.backend.publisher(principal.clone()).await?,
            hop,
            principal,
            is_for_peer: false,
            errors: Vec::new(),
            outgoing: None,
            known: Map::default(),
        })
    }

    fn find(&mut self, name: &[u8]) -> Result<NamedNode, Refusal> {
        if let Some(node) = self.known.get(name) {
            return Ok(node.clone());
        }
        let node = self
            .hop
            .node(&self.principal, name)
            .ok_or_else(|| nodes::unknown(name))?;
        self.known.insert(name.to_vec(), node.clone());
        Ok(node)
    }

    /// Hands `form` to the node `name`.
    pub async fn hand(&mut self, name: Value<'_>, form: Value<'_>) -> Result<(), Refusal> {
        let node = self.find(name.text())?;
        match node {
            NamedNode::RemoteRelay(_) if self.is_for_peer => {
                return Err(nodes::unknown(name.text()));
            }
            NamedNode::Relay(_) | NamedNode::RemoteRelay(_) => {
                return self.post(&node, name, form).await;
            }
            _ => {}
        }
        match Form::parse(form)? {
            Form::Post(post) => self.publish(&node, post).await,
            other => Box::pin(self.request(&node, name, other, form)).await,
        }
    }

    async fn request(
        &mut self,
        node: &NamedNode,
        name: Value<'_>,
        request: Form<'_>,
        form: Value<'_>,
    ) -> Result<(), Refusal> {
        self.flush().await;
        match (node, request) {
            (
                NamedNode::Factory,
                Form::Create {
                    class,
                    arguments,
                    reply,
                },
            ) => {
                let answer = factory::create(&self.hop, &self.principal, class, arguments).await;
                self.reply(reply, &answer).await
            }
            (NamedNode::Factory, _) => Err(forms::not_understood()),
            (_, Form::Subscribe(terms)) => self.subscribe(node, name, terms, form).await,
            (_, Form::Unsubscribe(token)) => self.unsubscribe(node, name, token, form).await,
            _ => Err(forms::not_understood()),
        }
    }

    /// Hands over a form that no node answers.
    async fn post(
        &mut self,
        node: &NamedNode,
        name: Value<'_>,
        form: Value<'_>,
    ) -> Result<(), Refusal> {
        match node {
            NamedNode::Relay(relay) => {
                self.send().await;
                relay.outlet.post(form.bytes()).await;
            }
            NamedNode::RemoteRelay(broker) => self.pass_on(*broker, name, form).await,
            _ => match Form::parse(form)? {
                Form::Post(post) => self.publish(node, post).await?,
                _ => return Err(forms::not_understood()),
            },
        }
        Ok(())
    }

    async fn publish(
        &mut self,
        node: &NamedNode,
        HopPost {
            name: key,
            body,
            retains,
        }: HopPost<'_>,
    ) -> Result<(), Refusal> {
        if self.outgoing.is_some() {
            self.send().await;
        }
        let Some((topic, key)) = self.hop.route(&self.principal, node, key.text())? else {
            return Ok(());
        };
        let mut headers = BytesMut::new();
        if retains {
            headers::put(RETAIN, b"", &mut headers);
            self.publisher.retains = true;
        }
        let message = Message {
            data: bodies::to_data(body, &mut headers),
            key,
            headers: &headers,
        };
        self.publisher.add(topic, &message)
    }

    /// Has another broker hand `form` to the node `name`, by the next flush.
    pub async fn pass_on(&mut self, broker: BrokerId, name: Value<'_>, form: Value<'_>) {
        if (self.outgoing.as_ref()).is_none_or(|(other, _)| *other != broker) {
            self.send().await;
        }
        let (_, posts) = self.outgoing.get_or_insert((broker, Vec::new()));
        forms::put_post(name.bytes(), |out| out.extend(form.bytes()), b"", posts);
    }

    /// The reply has reached its node when this returns.
    pub async fn reply(&mut self, to: ReplyTo<'_>, reply: &[u8]) -> Result<(), Refusal> {
        if !to.sink.text().is_empty() {
            let (node, form) = (
                self.find(to.sink.text())?,
                forms::post(to.name.bytes(), reply),
            );
            self.post(&node, to.sink, Value::trusted(&form)).await?;
            self.flush().await;
        }
        Ok(())
    }

    /// Answers a form with an error, behind those of earlier forms.
    pub async fn complain(&mut self, why: &Refusal, form: Value<'_>) {
        self.send().await;
        self.errors.extend(forms::error(why, Some(form)));
    }

    /// Lets every form so far take effect, and looks names up anew.
    pub async fn flush(&mut self) {
        self.send().await;
        self.known = Map::default();
    }

    async fn send(&mut self) {
        let mut refusals = self.publisher.flush().await;
        if let Some((broker, posts)) = self.outgoing.take() {
            let request = (self.principal.name.clone(), posts.into());
            match self.hop.backend.hub.ask(broker, &SERVICE, request).await {
                Ok(errors) => self.errors.extend_from_slice(&errors),
                Err(why) => {
                    refusals.push(invalid(format!("the node's broker did not answer: {why}")))
                }
            }
        }
        (self.errors).extend(refusals.iter().flat_map(|why| forms::error(why, None)));
    }
}
