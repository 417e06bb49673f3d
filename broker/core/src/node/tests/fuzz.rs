//! A node with clients at work, and a peer that says anything.

use std::net::{IpAddr, Ipv4Addr};

use bytes::Bytes;
use prost::Message as _;
use trefoil_fuzz::{Shape, samples};
use trefoil_proto::frame;
use trefoil_proto::mesh::{self as wire, change, control_frame, ordered_frame::Body};

use crate::NodeLimits;
use crate::mesh::LinkId;
use crate::mesh::frames::{Ordered, SessionFrame};
use crate::mesh::wire::{self as convert, LinkPeer};
use crate::model::*;
use crate::node::{NewClient, Node, TICK};
use crate::rig::{Runner, by_id, create, declare, id, subscribe};
use crate::router::{Arena, Encoding, Route, records};

const PEER: LinkPeer = LinkPeer {
    id: BrokerId(2 << 32),
    ip: IpAddr::V4(Ipv4Addr::LOCALHOST),
};
/// When the peer claims its topics.
const CLAIMED: Stamp = Stamp {
    time: 5,
    broker: PEER.id,
};

/// One frame of the input.
#[derive(prost::Message)]
struct Step {
    /// Without a number, it gets the right one.
    #[prost(message, tag = "1")]
    ordered: Option<wire::OrderedFrame>,
    #[prost(message, tag = "2")]
    control: Option<wire::ControlFrame>,
    /// Which of the [`commands`] a client gives.
    #[prost(uint32, optional, tag = "3")]
    command: Option<u32>,
}

fn commands() -> [Command; 8] {
    let memory = Some(MemoryLimits {
        retention: TICK * 5,
        max_bytes: 4096,
    });
    [
        create("ours"),
        Command::Declare {
            ids: vec![id("kept")],
            watch: true,
            memory,
        },
        Command::Subscribe(
            by_id("#"),
            SubscribeOptions {
                group: Some("g".into()),
                ..Default::default()
            },
        ),
        subscribe("theirs"),
        subscribe("stored"),
        declare("stored"),
        Command::Delete(by_id("stored")),
        Command::ListTopics,
    ]
}

struct Bare;

impl Encoding for Bare {
    fn another(&self) -> Box<dyn Encoding> {
        Box::new(Self)
    }

    fn begin(&mut self, _: &Origin) {}

    fn encode(&mut self, _: &Route, _: u64, messages: &[Message], out: &mut Arena) {
        for message in messages {
            out.buffer().extend_from_slice(b">");
            out.payload(message.data);
        }
    }
}

struct Scene {
    node: Node,
    link: LinkId,
    clients: [ClientId; 2],
    now: Now,
    last_number: u64,
    /// Of the memory topic "kept", once the node has told the peer.
    kept: u64,
}

impl Scene {
    fn new() -> Self {
        let (config, now) = (NodeLimits::default(), Now::default());
        let mut node = Node::new(BrokerId(1 << 32), config.clone(), now);
        let encoding = node.router().add_encoding(Box::new(Bare));
        let clients = [(); 2].map(|()| {
            let principal = Principal::trusted("alice");
            node.connect(NewClient {
                principal,
                instance: Vec::new(),
                encoding,
                lossy: false,
            })
            .unwrap()
        });
        let hello = wire::Hello {
            id: PEER.id.0,
            network: config.network,
            address: "peer:1".into(),
            ..Default::default()
        };
        let hello = wire::OrderedFrame {
            body: Some(Body::Hello(hello)),
            number: 0,
        };
        let link = node
            .mesh_mut()
            .greeted(convert::hello_from_wire(hello, PEER.ip).unwrap())
            .unwrap();
        Self {
            node,
            link,
            clients,
            now,
            last_number: 0,
            kept: 0,
        }
    }

    fn play(&mut self, mut input: &[u8]) {
        while let Ok(Some(body)) = frame::peek(input, usize::MAX) {
            input = &input[frame::PREFIX_BYTES + body.len()..];
            let step = Step::decode(body).unwrap_or_default();
            step.ordered.into_iter().for_each(|frame| self.hear(frame));
            if let Some(control) = step
                .control
                .and_then(|frame| convert::control_from_wire(frame, PEER.ip))
            {
                self.node
                    .mesh_mut()
                    .receive_control(self.link, control, self.now.uptime);
                self.node.conclude(self.now.uptime);
            }
            if let Some(number) = step.command.map(|number| number as usize % 8) {
                let client = self.clients[usize::from((2..5).contains(&number))];
                let _ = self
                    .node
                    .command(client, 1, &commands()[number], self.now.uptime);
            }
            self.go_on();
        }
    }

    fn hear(&mut self, mut frame: wire::OrderedFrame) {
        if frame.number == 0 && !matches!(frame.body, Some(Body::Open(_))) {
            self.last_number += 1;
            frame.number = self.last_number;
        }
        let ordered = convert::ordered_from_wire(frame, PEER);
        let written = convert::ordered_to_wire(ordered.clone());
        assert_eq!(
            convert::ordered_to_wire(convert::ordered_from_wire(written.clone(), PEER)),
            written
        );
        self.node
            .receive_ordered(self.link, ordered, self.now.uptime);
        self.node.conclude(self.now.uptime);
    }

    /// A tick passes, in which the clients publish and read, and the peer acknowledges changes.
    fn go_on(&mut self) {
        let data = Bytes::from_static(b"hello");
        let mut batch = Batch::new(&data);
        for topic in ["ours", "kept", "stored"] {
            batch.push(
                topic.as_bytes(),
                Wishes::default(),
                Message {
                    data: &data,
                    key: b"k",
                    headers: &[],
                },
            );
        }
        self.node.publish(self.clients[0], &batch, self.now);
        self.now.uptime += TICK;
        self.node.tick(self.now);
        self.node.sinks_mut().end_gathering();
        self.node.do_chores();
        self.node.conclude(self.now.uptime);
        while let Ok(Some(ordered)) = self.node.mesh_mut().next_ordered(self.link) {
            match ordered {
                Ordered::Numbered(_, SessionFrame::Changes { version, .. }) => {
                    self.hear(ordered_frame(Body::Applied(version)))
                }
                Ordered::Numbered(_, SessionFrame::Batch(_, pieces)) => {
                    assert!(records::parse(&pieces.concat().into()).is_some())
                }
                _ => {}
            }
        }
        for client in self.clients {
            let _ = self
                .node
                .sinks_mut()
                .take_load(client, self.now.uptime, &mut Vec::new());
        }
        if let Some(holder) = self.node.catalogue().holder(&id("kept")) {
            self.kept = holder.incarnation().0;
        }
    }

    /// Whatever the peer has said, it leaves nothing behind. Answers whether it was still linked.
    fn end(mut self) -> bool {
        let was_linked = self.node.mesh_mut().next_control(self.link).is_ok();
        self.node.status();
        self.node.metrics(None);
        self.node.mesh_mut().lose(PEER.id, "the test is over");
        self.go_on();
        assert!(self.node.catalogue().table(PEER.id).is_none());
        assert!(
            self.clients
                .iter()
                .all(|&it| self.node.clients().is_idle(it)),
            "a request still waits"
        );
        assert!(
            self.clients
                .iter()
                .all(|&client| !self.node.sinks().is_held(client)),
            "a publisher still waits"
        );
        let [earlier, later] = [(); 2].map(|()| self.node.mesh_mut().stamp(self.now.uptime));
        assert!(earlier < later, "the clock has stopped");
        was_linked
    }
}

fn ordered_frame(body: Body) -> wire::OrderedFrame {
    wire::OrderedFrame {
        body: Some(body),
        number: 0,
    }
}

fn ordered(body: Body) -> Vec<u8> {
    Step {
        ordered: Some(ordered_frame(body)),
        ..Step::default()
    }
    .encode_to_vec()
}

fn control(body: control_frame::Body) -> Vec<u8> {
    Step {
        control: Some(wire::ControlFrame { body: Some(body) }),
        ..Step::default()
    }
    .encode_to_vec()
}

fn command(number: u32) -> Vec<u8> {
    Step {
        command: Some(number),
        ..Step::default()
    }
    .encode_to_vec()
}

fn changes(version: u64, all: Vec<(&str, change::Change)>) -> Vec<u8> {
    let all = all.into_iter().map(|(id, change)| wire::Change {
        id: id.into(),
        change: Some(change),
    });
    ordered(Body::Changes(wire::Changes {
        version,
        all: all.collect(),
    }))
}

fn claim(memory: Option<wire::Memory>) -> change::Change {
    change::Change::Claim(wire::Claim {
        time: CLAIMED.time,
        name: "News".into(),
        publisher: "bob".into(),
        owner: 1,
        memory,
    })
}

fn batch(topic: &str, incarnation: Incarnation) -> wire::Batch {
    let runs = records::encode_alone(
        &id(topic),
        incarnation,
        &[Message {
            data: b"hi",
            key: b"k",
            headers: &[],
        }],
    );
    wire::Batch {
        timestamp: 1,
        publisher: "bob".into(),
        runs,
    }
}

/// Sessions that use every kind of frame between them.
fn sessions() -> [Vec<u8>; 3] {
    use control_frame::Body::{Heartbeat, Pause, Received, Resume};
    let brokers = vec![wire::Broker {
        id: 3,
        address: "other:1".into(),
    }];
    let memory = Some(wire::Memory {
        retention_ms: 500,
        max_bytes: 4096,
        publishers: 1,
    });
    let interest = |incarnation, group: Option<&str>, filter| {
        change::Change::Interest(wire::Interest {
            incarnation,
            filter,
            group: group.map(Into::into),
            count: 1,
            user: None,
        })
    };
    let start = |commands: &[u32]| {
        let open = wire::Open {
            time: 1,
            received: 1,
            brokers: brokers.clone(),
            ..Default::default()
        };
        let table = vec![
            ("theirs", claim(None)),
            ("stored", claim(memory)),
            ("#", interest(None, Some("g"), None)),
        ];
        let opening = [ordered(Body::Open(open)), changes(1, table)];
        let start = samples::framed(
            opening
                .into_iter()
                .chain(commands.iter().copied().map(command)),
        );
        let mut scene = Scene::new();
        scene.play(&start);
        (start, scene)
    };
    let everything = || wire::Selector {
        text: "#".into(),
        incarnation: None,
    };
    let beat = wire::Heartbeat {
        received: 1,
        queued: 1,
        version: 1,
        time: 1,
        clients: 1,
        brokers: brokers.clone(),
        messages_in: 1,
        messages_out: 1,
        sent_at_ms: 1,
        echo_ms: 1,
    };
    let written = |selector: &str| wire::gap::Written {
        selector: selector.into(),
        age_us: 1,
    };
    let live = [
        changes(
            2,
            vec![
                ("open", change::Change::Publishers(1)),
                ("+", interest(None, None, Some("k".into()))),
                ("open", interest(Some(0), Some("g"), None)),
            ],
        ),
        ordered(Body::Batch(batch("theirs", CLAIMED.incarnation()))),
        ordered(Body::Batch(batch("open", Incarnation::OPEN))),
        control(Heartbeat(beat)),
        control(Pause(everything())),
        control(Received(2)),
        control(Resume(everything())),
        ordered(Body::Gap(wire::Gap {
            age_us: 9,
            acked: vec![written("open"), written("")],
            unacked: vec![written("a/#")],
        })),
        ordered(Body::Losses(wire::Losses {
            all: vec![wire::losses::Loss {
                selector: "+".into(),
                kind: Some(wire::losses::loss::Kind::Share("g".into())),
            }],
        })),
        changes(
            3,
            vec![("ours", claim(None)), ("theirs", change::Change::Ended(1))],
        ),
        ordered(Body::Leaving(4)),
    ];

    let (as_home, scene) = start(&[1, 2]);
    let kept = scene.kept;
    let consuming = [
        ordered(Body::Batch(batch("kept", Incarnation(kept)))),
        ordered(Body::Refused(wire::Refused {
            id: "kept".into(),
            incarnation: kept,
        })),
    ];

    let (as_consumer, _) = start(&[4, 5]);
    let feeding = [
        ordered(Body::Stored("rest".into())),
        command(7),
        command(6),
        changes(2, vec![("stored", change::Change::Ended(0))]),
    ];
    [
        [start(&[0, 2, 3]).0, samples::framed(live)].concat(),
        [as_home, samples::framed(consuming)].concat(),
        [as_consumer, samples::framed(feeding)].concat(),
    ]
}

#[test]
fn fuzz_peer_frames() {
    trefoil_fuzz::run(Shape::Frames, &sessions(), |input| {
        let mut scene = Scene::new();
        scene.play(input);
        scene.end()
    });
}
