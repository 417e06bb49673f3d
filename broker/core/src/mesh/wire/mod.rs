//! The mesh's frames to and from their protobuf forms.

mod changes;
mod losses;

use std::net::IpAddr;
use std::time::Duration;

use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::mesh::{self as wire, control_frame, ordered_frame};

use self::changes::{change_from_wire, change_to_wire};
use self::losses::{gap_from_wire, gap_to_wire, losses_from_wire, losses_to_wire};
use crate::mesh::frames::{
    Brokers, Control, Heartbeat, Hello, MessageCounts, Neighbour, Open, Ordered, SessionFrame,
};
use crate::model::{BrokerId, Incarnation, Origin, Scope, Selector, TopicId};
use crate::router::FlowRequest;

/// Rises with each release that changes what brokers say to each other.
const PROTOCOL: u32 = 3;

/// The broker at the other end of a link, whose loopback addresses are at `ip`.
#[derive(Debug, Clone, Copy)]
pub struct LinkPeer {
    pub id: BrokerId,
    pub ip: IpAddr,
}

pub fn hello_to_wire(hello: Hello) -> wire::OrderedFrame {
    let hello = wire::Hello {
        id: hello.id.0,
        network: hello.network,
        address: hello.address.to_string(),
        serial: hello.serial,
        protocol: PROTOCOL,
    };
    wire::OrderedFrame {
        body: Some(ordered_frame::Body::Hello(hello)),
        number: 0,
    }
}

pub fn is_of_other_protocol(frame: &wire::OrderedFrame) -> bool {
    matches!(&frame.body, Some(ordered_frame::Body::Hello(it)) if it.protocol != PROTOCOL)
}

pub fn hello_from_wire(frame: wire::OrderedFrame, ip: IpAddr) -> Option<Hello> {
    let ordered_frame::Body::Hello(hello) = frame.body? else {
        return None;
    };
    let address = hello.address.parse::<Address>().ok()?.through(ip);
    Some(Hello {
        id: BrokerId(hello.id),
        network: hello.network,
        address,
        serial: hello.serial,
    })
}

pub fn ordered_to_wire(ordered: Ordered) -> wire::OrderedFrame {
    use ordered_frame::Body;
    let (number, frame) = match ordered {
        Ordered::Numbered(number, frame) => (number, frame),
        Ordered::Open(open) => {
            let body = Some(Body::Open(wire::Open {
                session: open.session,
                received: open.received,
                replaces: open.replaces,
                time: open.time,
                brokers: brokers_to_wire(open.brokers),
                neighbours: neighbours_to_wire(open.neighbours),
            }));
            return wire::OrderedFrame { body, number: 0 };
        }
    };
    let body = match frame {
        SessionFrame::Batch(origin, pieces) => {
            let runs = <[_; 1]>::try_from(pieces)
                .map_or_else(|pieces| pieces.concat().into(), |[whole]| whole);
            Some(Body::Batch(wire::Batch {
                timestamp: origin.unix_ns,
                publisher: origin.publisher.to_string(),
                runs,
            }))
        }
        SessionFrame::Changes { version, changes } => Some(Body::Changes(wire::Changes {
            version,
            all: changes.into_iter().map(change_to_wire).collect(),
        })),
        SessionFrame::Applied(version) => Some(Body::Applied(version)),
        SessionFrame::Refused(id, incarnation) => Some(Body::Refused(wire::Refused {
            id: id.as_str().to_owned(),
            incarnation: incarnation.0,
        })),
        SessionFrame::Gap(gap) => Some(Body::Gap(gap_to_wire(gap))),
        SessionFrame::Losses(all) => Some(Body::Losses(losses_to_wire(all))),
        SessionFrame::Leaving(version) => Some(Body::Leaving(version)),
        SessionFrame::Stored(body) => Some(Body::Stored(body)),
        SessionFrame::Report => Some(Body::Report(true)),
        SessionFrame::Unknown => None,
    };
    wire::OrderedFrame { body, number }
}

pub fn ordered_from_wire(frame: wire::OrderedFrame, sender: LinkPeer) -> Ordered {
    use ordered_frame::Body;
    let known = match frame.body {
        Some(Body::Open(open)) => {
            return Ordered::Open(Open {
                session: open.session,
                received: open.received,
                replaces: open.replaces,
                time: open.time,
                brokers: brokers_from_wire(open.brokers, sender.ip),
                neighbours: neighbours_from_wire(&open.neighbours, sender.ip),
            });
        }
        Some(Body::Batch(batch)) => {
            let (publisher, unix_ns) = (batch.publisher.into(), batch.timestamp);
            Some(SessionFrame::Batch(
                Origin { publisher, unix_ns },
                vec![batch.runs],
            ))
        }
        Some(Body::Changes(wire::Changes { version, all })) => Some(SessionFrame::Changes {
            version,
            changes: all
                .into_iter()
                .filter_map(|change| change_from_wire(change, sender.id))
                .collect(),
        }),
        Some(Body::Applied(version)) => Some(SessionFrame::Applied(version)),
        Some(Body::Refused(refused)) => TopicId::plain(refused.id.as_bytes())
            .ok()
            .map(|id| SessionFrame::Refused(id, Incarnation(refused.incarnation))),
        Some(Body::Gap(gap)) => Some(SessionFrame::Gap(gap_from_wire(gap))),
        Some(Body::Losses(all)) => Some(SessionFrame::Losses(losses_from_wire(all))),
        Some(Body::Leaving(version)) => Some(SessionFrame::Leaving(version)),
        Some(Body::Stored(body)) => Some(SessionFrame::Stored(body)),
        Some(Body::Report(_)) => Some(SessionFrame::Report),
        Some(Body::Hello(_)) | None => None,
    };
    Ordered::Numbered(frame.number, known.unwrap_or(SessionFrame::Unknown))
}

fn selector_to_wire(Selector { text, scope }: Selector) -> wire::Selector {
    wire::Selector {
        text: text.as_str().to_owned(),
        incarnation: scope_to_wire(scope),
    }
}

pub fn control_to_wire(control: Control) -> wire::ControlFrame {
    use control_frame::Body;
    let body = match control {
        Control::Heartbeat(beat) => Body::Heartbeat(wire::Heartbeat {
            received: beat.received,
            queued: beat.queued,
            version: beat.version,
            time: beat.time,
            sent_at_ms: beat.sent_at.as_millis() as u64,
            echo_ms: beat.echo.as_millis() as u64,
            clients: beat.clients,
            messages_in: beat.messages.received,
            messages_out: beat.messages.sent,
            brokers: brokers_to_wire(beat.brokers),
        }),
        Control::Neighbours(all) => Body::Neighbours(wire::Neighbours {
            all: neighbours_to_wire(all),
        }),
        Control::Received(number) => Body::Received(number),
        Control::Flow(FlowRequest::Pause(paused)) => Body::Pause(selector_to_wire(paused)),
        Control::Flow(FlowRequest::Resume(resumed)) => Body::Resume(selector_to_wire(resumed)),
    };
    wire::ControlFrame { body: Some(body) }
}

pub fn control_from_wire(frame: wire::ControlFrame, ip: IpAddr) -> Option<Control> {
    use control_frame::Body;
    let selector = |it: wire::Selector| selector_from_wire(&it.text, it.incarnation);
    Some(match frame.body? {
        Body::Heartbeat(beat) => Control::Heartbeat(Heartbeat {
            received: beat.received,
            queued: beat.queued,
            version: beat.version,
            time: beat.time,
            sent_at: Duration::from_millis(beat.sent_at_ms),
            echo: Duration::from_millis(beat.echo_ms),
            clients: beat.clients,
            messages: MessageCounts {
                received: beat.messages_in,
                sent: beat.messages_out,
            },
            brokers: brokers_from_wire(beat.brokers, ip),
        }),
        Body::Neighbours(it) => Control::Neighbours(neighbours_from_wire(&it.all, ip)),
        Body::Received(number) => Control::Received(number),
        Body::Pause(it) => Control::Flow(FlowRequest::Pause(selector(it)?)),
        Body::Resume(it) => Control::Flow(FlowRequest::Resume(selector(it)?)),
        Body::Attach(_) | Body::Dial(_) => return None,
    })
}

pub fn scope_to_wire(scope: Scope) -> Option<u64> {
    match scope {
        Scope::Pattern => None,
        Scope::Topic(incarnation) => Some(incarnation.0),
    }
}

pub fn selector_from_wire(text: &str, incarnation: Option<u64>) -> Option<Selector> {
    Some(match incarnation {
        None => Selector::pattern(TopicId::or_pattern(text.as_bytes()).ok()?),
        Some(it) => Selector::topic(TopicId::plain(text.as_bytes()).ok()?, Incarnation(it)),
    })
}

fn brokers_to_wire(brokers: Brokers) -> Vec<wire::Broker> {
    let to_wire = |(BrokerId(id), address): (_, Address)| wire::Broker {
        id,
        address: address.to_string(),
    };
    brokers.into_iter().map(to_wire).collect()
}

fn brokers_from_wire(brokers: Vec<wire::Broker>, ip: IpAddr) -> Brokers {
    brokers
        .iter()
        .filter_map(|broker| located(broker.id, &broker.address, ip))
        .collect()
}

fn neighbours_to_wire(neighbours: Vec<Neighbour>) -> Vec<wire::Neighbour> {
    let to_wire = |Neighbour { id, address, via }| wire::Neighbour {
        id: id.0,
        address: address.to_string(),
        via: via.map(|via| via.0),
    };
    neighbours.into_iter().map(to_wire).collect()
}

fn neighbours_from_wire(neighbours: &[wire::Neighbour], ip: IpAddr) -> Vec<Neighbour> {
    let from_wire = |neighbour: &wire::Neighbour| {
        let (id, address) = located(neighbour.id, &neighbour.address, ip)?;
        let via = neighbour.via.map(BrokerId);
        Some(Neighbour { id, address, via })
    };
    neighbours.iter().filter_map(from_wire).collect()
}

/// A broker as the machine at `ip` names it.
pub fn located(id: u64, address: &str, ip: IpAddr) -> Option<(BrokerId, Address)> {
    Some((BrokerId(id), address.parse::<Address>().ok()?.through(ip)))
}
