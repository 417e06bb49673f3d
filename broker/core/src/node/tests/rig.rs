//! A few nodes in one thread, and clients that read what their outboxes hold.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use trefoil_proto::address::Address;

use crate::Limits;
use crate::mesh::frames::Hello;
use crate::mesh::{Errand, LinkId, Target};
use crate::model::*;
use crate::node::{NewClient, Node, TICK};
use crate::router::{Arena, Encoding, EncodingId, Output, Published, Route};

/// Writes each message as its length and its data.
pub struct Plain;

impl Encoding for Plain {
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

pub struct Rig {
    pub nodes: Vec<Node>,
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
        network: Limits::default().network,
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

impl Rig {
    pub fn new() -> Self {
        Self::with(&Limits::default())
    }

    /// Three linked nodes.
    pub fn with(config: &Limits) -> Self {
        let mut rig = Self {
            nodes: Vec::new(),
            encoding: EncodingId::default(),
            links: Vec::new(),
            cut: Vec::new(),
            now: Now::default(),
        };
        for index in 0..3 {
            let mut node = Node::new(hello(index, 0).id, config.clone(), rig.now);
            rig.encoding = node.router.add_encoding(Box::new(Plain));
            node.mesh.name((0..3).map(address));
            rig.nodes.push(node);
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
        Client(node, self.nodes[node].connect(new).unwrap())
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
        self.nodes[node].settle(self.now.uptime);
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
        let published = self.nodes[node].publish(client, &batch, true, self.now);
        self.nodes[node].settle(self.now.uptime);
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

    pub fn read(&mut self, Client(node, client): Client) -> Vec<Heard> {
        let (mut heard, mut load, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
        while self.nodes[node]
            .router
            .sinks
            .take_load(client, self.now.uptime, &mut load)
            .is_ok()
            && !load.is_empty()
        {
            for output in load.drain(..) {
                match output {
                    Output::Reply(_, reply) => heard.push(Heard::Reply(*reply)),
                    Output::Notice(notice) => {
                        heard.push(Heard::Notice(notice.kind, notice.ends_subscription))
                    }
                    Output::Deliveries(piece) => bytes.extend_from_slice(&piece),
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
            self.nodes.iter_mut().for_each(|node| node.tick(self.now));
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
                self.nodes[from].do_chores();
                self.nodes[from].settle(self.now.uptime);
                for errand in std::mem::take(&mut self.nodes[from].mesh.errands) {
                    has_moved = true;
                    if let Errand::Dial(Target::Address(target), serial) = errand {
                        self.dial(from, &target, serial);
                    }
                }
            }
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
        let far = self.nodes[to].mesh.greeted(hello(from, serial));
        let near = self.nodes[from]
            .mesh
            .answered(target, serial, hello(to, 0), self.now.uptime);
        match (near, far) {
            (Some(near), Some(far)) => self.links.push([(from, near), (to, far)]),
            (None, Some(far)) => self.nodes[to].mesh.closed(far),
            _ => {}
        }
    }

    fn carry(&mut self, (from, near): (usize, LinkId), (to, far): (usize, LinkId)) -> bool {
        let (Ok(ordered), Ok(control)) = (
            self.nodes[from].mesh.next_ordered(near),
            self.nodes[from].mesh.next_control(near),
        ) else {
            self.nodes[to].mesh.closed(far);
            return false;
        };
        let has_moved = ordered.is_some() || control.is_some();
        let node = &mut self.nodes[to];
        ordered
            .into_iter()
            .for_each(|frame| node.receive_ordered(far, frame, self.now.uptime));
        node.settle(self.now.uptime);
        control
            .into_iter()
            .for_each(|frame| node.mesh.receive_control(far, frame, self.now.uptime));
        node.settle(self.now.uptime);
        has_moved
    }
}
