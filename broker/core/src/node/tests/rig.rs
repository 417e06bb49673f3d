//! A few nodes in one thread, and clients that read what their outboxes hold.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use trefoil_proto::address::Address;

use crate::NodeLimits;
use crate::mesh::frames::Hello;
use crate::mesh::{DialTarget, LinkId, MeshOutput};
use crate::model::*;
use crate::node::{NewClient, Node, PublishContext, TICK};
use crate::router::{
    Arena, Encoding, EncodingId, Links, Promise, Published, Route, SinkOutput, StorageTerms,
};

pub const UNDECLARED: Wishes = Wishes {
    via: crate::model::Via::Any,
    undeclared: true,
    require_subscriber: false,
    promises_storage: false,
};

/// A node, bare or under the layer that stores.
pub trait Runner: Sized {
    fn around(node: Node) -> Self;
    fn node(&mut self) -> &mut Node;
    fn command(&mut self, client: ClientId, request: u64, command: &Command, now: Duration)
    -> bool;
    fn publish(&mut self, client: ClientId, batch: &Batch, now: Now) -> Published;
    fn pass_tick(&mut self, now: Now);
    /// Draws the consequences of whatever was fed in last.
    fn conclude(&mut self, now: Duration);

    /// Does what a broker's tasks would, and answers whether there was anything.
    fn work(_: &mut Network<Self>) -> bool {
        false
    }
}

impl Runner for Node {
    fn around(node: Node) -> Self {
        node
    }

    fn node(&mut self) -> &mut Node {
        self
    }

    fn command(
        &mut self,
        client: ClientId,
        request: u64,
        command: &Command,
        now: Duration,
    ) -> bool {
        let may_start = self.may_start(client, command);
        if may_start && let Some(ticket) = self.start(client, request, command, now) {
            self.await_peers(ticket, now);
        }
        may_start
    }

    fn publish(&mut self, client: ClientId, batch: &Batch, now: Now) -> Published {
        let mut published = Published::default();
        if let Some(origin) = &self.origin(client, true, now) {
            let terms = || PublishContext {
                client,
                origin,
                patient: true,
                storage: StorageTerms {
                    promise: Promise::Give,
                    is_full: None,
                },
            };
            while self.route(terms(), batch, &mut published, now.uptime) {}
        }
        published
    }

    fn pass_tick(&mut self, now: Now) {
        self.tick(now);
    }

    fn conclude(&mut self, now: Duration) {
        self.settle(now);
        while self.next_event().is_some() {}
        self.advance_stage();
    }
}

/// The kinds of state that should go with the network's last topic and subscription.
pub fn leftovers(node: &Node) -> Vec<&'static str> {
    let brokers = node.mesh().serving_peers().map(|(peer, ..)| peer);
    let mut tables = (brokers.chain([node.id()])).filter_map(|it| node.catalogue().table(it));
    let kinds = [
        ("ids", node.catalogue().id_count() > 0),
        ("tables", tables.any(|table| *table != Default::default())),
        ("subscriptions", node.subscriptions().count() > 0),
        (
            "commands",
            node.clients()
                .ids()
                .into_iter()
                .any(|it| !node.clients().is_idle(it)),
        ),
        ("pauses", node.mesh().any_holds()),
    ];
    (kinds
        .into_iter()
        .filter_map(|(kind, is_left)| is_left.then_some(kind)))
    .collect()
}

/// Writes each message as its length and its data.
pub struct Plain;

impl Encoding for Plain {
    fn another(&self) -> Box<dyn Encoding> {
        Box::new(Self)
    }

    fn begin(&mut self, _: &Origin) {}

    fn encode(&mut self, _: &Route, _: u64, messages: &[Message], out: &mut Arena) {
        for message in messages {
            out.buffer().put_u32(message.data.len() as u32);
            out.payload(message.data);
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Heard {
    Data(Bytes),
    Reply(Reply),
    Notice(NoticeKind, bool),
}

pub fn data(text: &'static str) -> Heard {
    Heard::Data(text.into())
}

#[derive(Debug, Clone, Copy)]
pub struct Client(pub usize, pub ClientId);

pub struct Network<R> {
    pub nodes: Vec<R>,
    encoding: EncodingId,
    /// Both ends of each link.
    pub links: Vec<[(usize, LinkId); 2]>,
    /// Pairs between which nothing passes.
    pub cut: Vec<[usize; 2]>,
    pub now: Now,
}

pub fn address(node: usize) -> Address {
    Address::new("node", node as u16 + 1).unwrap()
}

pub fn hello(node: usize, serial: u64) -> Hello {
    Hello {
        id: BrokerId((node as u64 + 1) << 32),
        network: NodeLimits::default().network,
        address: address(node),
        serial,
    }
}

pub fn id(text: &str) -> TopicId {
    TopicId::or_pattern(text.as_bytes()).unwrap()
}

pub fn by_id(text: &str) -> Vec<Selection> {
    vec![Selection::Id {
        id: id(text),
        owner: None,
    }]
}

pub fn create(text: &str) -> Command {
    Command::Create {
        topics: vec![NewTopic {
            id: id(text),
            name: text.to_owned(),
        }],
        watch: false,
    }
}

pub fn declare(text: &str) -> Command {
    Command::Declare {
        ids: vec![id(text)],
        watch: false,
        memory: None,
    }
}

pub fn subscribe(text: &str) -> Command {
    Command::Subscribe(by_id(text), SubscribeOptions::default())
}

impl<R: Runner> Network<R> {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self::with(&NodeLimits::default())
    }

    /// Three linked nodes.
    pub fn with(config: &NodeLimits) -> Self {
        let mut rig = Self {
            nodes: Vec::new(),
            encoding: EncodingId::default(),
            links: Vec::new(),
            cut: Vec::new(),
            now: Now::default(),
        };
        for index in 0..3 {
            let mut node = Node::new(hello(index, 0).id, config.clone(), rig.now);
            rig.encoding = node.router().add_encoding(Box::new(Plain));
            node.mesh_mut().name((0..3).map(address));
            rig.nodes.push(R::around(node));
        }
        rig.flow();
        rig
    }

    pub fn connect(&mut self, node: usize) -> Client {
        let new = NewClient {
            principal: Principal::trusted("tester"),
            instance: Vec::new(),
            encoding: self.encoding,
            lossy: false,
        };
        Client(node, self.nodes[node].node().connect(new).unwrap())
    }

    /// A new client whose command has succeeded.
    pub fn client(&mut self, node: usize, command: &Command) -> Client {
        let client = self.connect(node);
        assert!(
            matches!(self.ask(client, command), Reply::Topics(_)),
            "{command:?}"
        );
        client
    }

    /// Starts a command, and lets nothing cross the links.
    pub fn start(&mut self, Client(node, client): Client, command: &Command) {
        assert!(self.nodes[node].command(client, 1, command, self.now.uptime));
        self.nodes[node].conclude(self.now.uptime);
    }

    pub fn ask(&mut self, client: Client, command: &Command) -> Reply {
        self.start(client, command);
        self.flow();
        match &self.read(client)[..] {
            [Heard::Reply(reply)] => reply.clone(),
            other => panic!("{command:?} got {other:?}"),
        }
    }

    /// Publishes one message, and lets nothing cross the links.
    pub fn offer(
        &mut self,
        Client(node, client): Client,
        topic: &str,
        key: &str,
        data: impl Into<Bytes>,
    ) -> Published {
        let source = data.into();
        let mut batch = Batch::new(&source);
        batch.push(
            topic.as_bytes(),
            Wishes::default(),
            Message {
                data: &source,
                key: key.as_bytes(),
                headers: &[],
            },
        );
        let published = self.nodes[node].publish(client, &batch, self.now);
        self.nodes[node].conclude(self.now.uptime);
        published
    }

    /// Answers whether the message was taken without waiting.
    pub fn publish(
        &mut self,
        client: Client,
        topic: &str,
        key: &str,
        data: impl Into<Bytes>,
    ) -> bool {
        let published = self.offer(client, topic, key, data);
        assert_eq!(published.refused, []);
        self.flow();
        published.count == 1
    }

    /// Publishes topics and keys, whose data is the key. Each asks with its position, from 1.
    pub fn send(
        &mut self,
        from: Client,
        wishes: Wishes,
        awaits_peers: bool,
        all: &[(&str, &str)],
    ) -> Published {
        let source = Bytes::new();
        let mut batch = Batch::new(&source);
        batch.awaits_peers = awaits_peers;
        for (position, (topic, key)) in all.iter().enumerate() {
            let (key, headers) = (key.as_bytes(), &[][..]);
            batch.asking.push((position, position as u64 + 1));
            batch.push(
                topic.as_bytes(),
                wishes,
                Message {
                    data: key,
                    key,
                    headers,
                },
            );
        }
        let published = self.nodes[from.0].publish(from.1, &batch, self.now);
        self.nodes[from.0].conclude(self.now.uptime);
        published
    }

    pub fn kill(&mut self, dead: usize) {
        self.cut.extend((0..3).map(|other| [dead, other]));
        self.pass(Duration::from_secs(6));
    }

    pub fn read(&mut self, Client(node, client): Client) -> Vec<Heard> {
        let (mut heard, mut load, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        while self.nodes[node]
            .node()
            .sinks_mut()
            .take_load(client, self.now.uptime, &mut load)
            .is_ok()
            && !load.is_empty()
        {
            for output in load.drain(..) {
                match output {
                    SinkOutput::Reply(_, reply) => heard.push(Heard::Reply(*reply)),
                    SinkOutput::Notice(notice) => {
                        heard.push(Heard::Notice(notice.kind, notice.ends_subscription))
                    }
                    SinkOutput::Deliveries(piece) => bytes.extend_from_slice(&piece),
                }
                while let Some(length) = (&bytes[..])
                    .try_get_u32()
                    .ok()
                    .map(|length| length as usize)
                    .filter(|length| bytes.len() >= 4 + length)
                {
                    heard.push(Heard::Data(Bytes::copy_from_slice(&bytes[4..4 + length])));
                    bytes.drain(..4 + length);
                }
            }
        }
        heard
    }

    pub fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.now.uptime += TICK;
            self.nodes
                .iter_mut()
                .for_each(|node| node.pass_tick(self.now));
            self.flow();
        }
    }

    fn is_cut(&self, a: usize, b: usize) -> bool {
        self.cut.contains(&[a, b]) || self.cut.contains(&[b, a])
    }

    /// Carries dials and frames until none is left.
    pub fn flow(&mut self) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for from in 0..self.nodes.len() {
                self.nodes[from].node().sinks_mut().end_gathering();
                self.nodes[from].node().do_chores();
                self.nodes[from].conclude(self.now.uptime);
                for output in std::mem::take(&mut self.nodes[from].node().mesh_mut().outputs) {
                    has_moved = true;
                    if let MeshOutput::Dial(DialTarget::Address(target), serial) = output {
                        self.dial(from, &target, serial);
                    }
                }
            }
            has_moved |= R::work(self);
            for [a, b] in self.links.clone() {
                if !self.is_cut(a.0, b.0) {
                    has_moved |= self.carry(a, b) | self.carry(b, a);
                }
            }
        }
    }

    fn dial(&mut self, from: usize, target: &Address, serial: u64) {
        let to = usize::from(target.port()) - 1;
        if self.is_cut(from, to) {
            return;
        }
        let far = self.nodes[to]
            .node()
            .mesh_mut()
            .greeted(hello(from, serial));
        let near = self.nodes[from].node().mesh_mut().answered(
            target,
            serial,
            hello(to, 0),
            self.now.uptime,
        );
        match (near, far) {
            (Some(near), Some(far)) => self.links.push([(from, near), (to, far)]),
            (None, Some(far)) => self.nodes[to].node().mesh_mut().closed(far),
            _ => {}
        }
    }

    fn carry(&mut self, (from, near): (usize, LinkId), (to, far): (usize, LinkId)) -> bool {
        let (Ok(ordered), Ok(control)) = (
            self.nodes[from].node().mesh_mut().next_ordered(near),
            self.nodes[from].node().mesh_mut().next_control(near),
        ) else {
            self.nodes[to].node().mesh_mut().closed(far);
            return false;
        };
        let has_moved = ordered.is_some() || control.is_some();
        let node = &mut self.nodes[to];
        ordered
            .into_iter()
            .for_each(|frame| node.node().receive_ordered(far, frame, self.now.uptime));
        node.conclude(self.now.uptime);
        control.into_iter().for_each(|frame| {
            node.node()
                .mesh_mut()
                .receive_control(far, frame, self.now.uptime)
        });
        node.conclude(self.now.uptime);
        has_moved
    }
}
