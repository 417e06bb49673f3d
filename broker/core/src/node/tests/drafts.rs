//! Long runs that are encoded before the lock is taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{BufMut, Bytes};

use super::Rig;
use crate::model::*;
use crate::node::NewClient;
use crate::rig::*;
use crate::router::{Arena, Draft, Encoding, Route};

const RUN: usize = 40;

/// Writes only update numbers, and counts its runs.
#[derive(Clone, Default)]
struct Numbered(Arc<AtomicUsize>);

impl Encoding for Numbered {
    fn another(&self) -> Box<dyn Encoding> {
        Box::new(Self::default())
    }

    fn begin(&mut self, _: &Origin) {}

    fn encode(&mut self, _: &Route, first: u64, messages: &[Message], out: &mut Arena) {
        self.0.fetch_add(1, Relaxed);
        for number in first..first + messages.len() as u64 {
            out.buffer().put_u32(8);
            out.buffer().put_u64(number);
        }
    }
}

/// Publishes one run with a draft. `meanwhile` happens between the draft and the lock.
fn publish(
    rig: &mut Rig,
    from: Client,
    draft: &mut Option<Box<Draft>>,
    meanwhile: impl FnOnce(&mut Rig),
) {
    let source = Bytes::from_static(b"hello");
    let mut batch = Batch::new(&source);
    let message = Message {
        data: &source,
        ..Message::default()
    };
    (0..RUN).for_each(|_| batch.push(b"t", UNDECLARED, message));
    assert!(Draft::suits(&batch));
    draft.get_or_insert_default().write(&batch, rig.now.unix_ns);
    meanwhile(rig);
    let node = &mut rig.nodes[from.0];
    *node.router().draft() = draft.take();
    assert_eq!(Runner::publish(node, from.1, &batch, rig.now).count, RUN);
    *draft = node.router().draft().take();
    draft.iter_mut().for_each(|it| it.finish());
    node.conclude(rig.now.uptime);
    rig.flow();
}

#[test]
fn a_draft_spares_the_router_its_encoding_unless_it_was_overtaken() {
    let (mut rig, encoding) = (Rig::new(), Numbered::default());
    let new = NewClient {
        principal: Principal::trusted("tester"),
        instance: Vec::new(),
        encoding: (rig.nodes[0].router()).add_encoding(Box::new(encoding.clone())),
        lossy: false,
    };
    let writer = rig.client(0, &declare("t"));
    let reader = Client(0, rig.nodes[0].connect(new).unwrap());
    rig.ask(reader, &subscribe("t"));
    let (other, draft) = (rig.connect(0), &mut None);

    (0..3).for_each(|_| publish(&mut rig, writer, draft, |_| {}));
    assert_eq!(encoding.0.load(Relaxed), 1);
    publish(&mut rig, writer, draft, |rig| {
        publish(rig, other, &mut None, |_| {})
    });
    assert_eq!(encoding.0.load(Relaxed), 3);

    let numbers = rig.read(reader).into_iter().map(|heard| match heard {
        Heard::Data(number) => number,
        other => panic!("{other:?}"),
    });
    let numbers = Vec::from_iter(numbers);
    assert_eq!(numbers.len(), 5 * RUN);
    assert!(numbers.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_draft_reaches_exactly_those_who_are_subscribed_when_it_is_published() {
    let mut rig = Rig::new();
    let (writer, draft) = (rig.client(0, &declare("t")), &mut None);
    for reader in [rig.connect(0), rig.connect(1)] {
        publish(&mut rig, writer, draft, |_| {});
        publish(&mut rig, writer, draft, |rig| {
            drop(rig.ask(reader, &subscribe("t")))
        });
        publish(&mut rig, writer, draft, |_| {});
        assert_eq!(rig.read(reader), vec![data("hello"); 2 * RUN]);
        publish(&mut rig, writer, draft, |rig| {
            rig.nodes[reader.0].disconnect(reader.1)
        });
    }
    let late = rig.client(1, &subscribe("t"));
    publish(&mut rig, writer, draft, |_| {});
    assert_eq!(rig.read(late), vec![data("hello"); RUN]);
}
