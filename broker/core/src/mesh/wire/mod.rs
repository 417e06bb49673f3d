//! The mesh's frames to and from their protobuf forms.

mod changes;
mod losses;

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::mesh::{self as wire, control_frame, cursor, ordered_frame};

use self::changes::{change_from_wire, change_to_wire};
use self::losses::{gap_from_wire, gap_to_wire, losses_from_wire, losses_to_wire};
use crate::mesh::frames::{
    Brokers, Control, Cursor, DurableIds, Frame, Heartbeat, Hello, Messages, Neighbour, Open,
    Ordered,
};
use crate::model::{BrokerId, Incarnation, Origin, Scope, Selector, TopicId};
use crate::router::Flow;

/// Rises with each release that changes what brokers say to each other.
const PROTOCOL: u32 = 2;

/// The broker at the other end of a link, whose loopback addresses are at `ip`.
#[derive(Debug, Clone, Copy)]
pub struct Sender {
    pub id: BrokerId,
    pub ip: IpAddr,
}

pub fn hello_to_wire(hello: Hello) -> wire::OrderedFrame {
    let Hello {
        id,
        network,
        address,
        serial,
    } = hello;
    let hello = wire::Hello {
        id: id.0,
        network,
        address: address.to_string(),
        serial,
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
        Ordered::Open(Open {
            session,
            received,
            replaces,
            time,
            brokers,
            neighbours,
        }) => {
            let open = wire::Open {
                session,
                received,
                replaces,
                time,
                brokers: brokers_to_wire(brokers),
                neighbours: neighbours_to_wire(neighbours),
            };
            return wire::OrderedFrame {
                body: Some(Body::Open(open)),
                number: 0,
            };
        }
    };
    let body = match frame {
        Frame::Batch(origin, pieces) => {
            let runs = <[_; 1]>::try_from(pieces)
                .map_or_else(|pieces| pieces.concat().into(), |[whole]| whole);
            Some(Body::Batch(batch_to_wire(&origin, runs)))
        }
        Frame::Changes { version, changes } => Some(Body::Changes(wire::Changes {
            version,
            all: changes.into_iter().map(change_to_wire).collect(),
        })),
        Frame::Applied(version) => Some(Body::Applied(version)),
        Frame::Refused(id, incarnation) => Some(Body::Refused(wire::Refused {
            id: id.as_str().to_owned(),
            incarnation: incarnation.0,
        })),
        Frame::Gap(gap) => Some(Body::Gap(gap_to_wire(gap))),
        Frame::Losses(all) => Some(Body::Losses(losses_to_wire(all))),
        Frame::Outsider => Some(Body::Outsider(true)),
        Frame::DurableIds(DurableIds { ids, exist }) => {
            let ids = ids.iter().map(|id| id.as_str().to_owned()).collect();
            Some(Body::DurableIds(wire::DurableIds { ids, exist }))
        }
        Frame::Leaving(version) => Some(Body::Leaving(version)),
        Frame::Cursor {
            topic,
            cursor,
            request,
        } => {
            let request = Some(match request {
                Cursor::Start {
                    incarnation,
                    from_oldest,
                } => cursor::Request::Start(cursor::Start {
                    incarnation: incarnation.0,
                    from_oldest,
                }),
                Cursor::Credit(bytes) => cursor::Request::Credit(bytes),
                Cursor::End => cursor::Request::End(true),
            });
            Some(Body::Cursor(wire::Cursor {
                id: topic.as_str().to_owned(),
                number: cursor,
                request,
            }))
        }
        Frame::Feed {
            cursor,
            origin,
            run,
        } => Some(Body::Feed(wire::Feed {
            cursor,
            batch: Some(batch_to_wire(&origin, run)),
        })),
        Frame::Delete { ticket, topics } => {
            let topics = topics.into_iter().map(|(text, incarnation)| {
                selector_to_wire(Selector {
                    text,
                    scope: Scope::Topic(incarnation),
                })
            });
            Some(Body::Delete(wire::Delete {
                ticket,
                topics: topics.collect(),
            }))
        }
        Frame::Deleted(ticket) => Some(Body::Deleted(ticket)),
        Frame::Report => Some(Body::Report(true)),
        Frame::Unknown => None,
    };
    wire::OrderedFrame { body, number }
}

pub fn ordered_from_wire(frame: wire::OrderedFrame, sender: Sender) -> Ordered {
    use ordered_frame::Body;
    let known = match frame.body {
        Some(Body::Open(wire::Open {
            session,
            received,
            replaces,
            time,
            brokers,
            neighbours,
        })) => {
            return Ordered::Open(Open {
                session,
                received,
                replaces,
                time,
                brokers: brokers_from_wire(brokers, sender.ip),
                neighbours: neighbours_from_wire(&neighbours, sender.ip),
            });
        }
        Some(Body::Batch(batch)) => Some(Frame::Batch(origin_of(&batch), vec![batch.runs])),
        Some(Body::Changes(wire::Changes { version, all })) => Some(Frame::Changes {
            version,
            changes: all
                .into_iter()
                .filter_map(|change| change_from_wire(change, sender.id))
                .collect(),
        }),
        Some(Body::Applied(version)) => Some(Frame::Applied(version)),
        Some(Body::Refused(refused)) => TopicId::plain(refused.id.as_bytes())
            .ok()
            .map(|id| Frame::Refused(id, Incarnation(refused.incarnation))),
        Some(Body::Gap(gap)) => Some(Frame::Gap(gap_from_wire(gap))),
        Some(Body::Losses(all)) => Some(Frame::Losses(losses_from_wire(all))),
        Some(Body::Outsider(_)) => Some(Frame::Outsider),
        Some(Body::DurableIds(wire::DurableIds { ids, exist })) => {
            let ids = ids
                .iter()
                .filter_map(|id| TopicId::plain(id.as_bytes()).ok())
                .collect();
            Some(Frame::DurableIds(DurableIds { ids, exist }))
        }
        Some(Body::Leaving(version)) => Some(Frame::Leaving(version)),
        Some(Body::Cursor(cursor)) => cursor_from_wire(cursor),
        Some(Body::Feed(wire::Feed { cursor, batch })) => batch.map(|batch| Frame::Feed {
            cursor,
            origin: origin_of(&batch),
            run: batch.runs,
        }),
        Some(Body::Delete(wire::Delete { ticket, topics })) => {
            let topic = |topic: &wire::Selector| {
                Some((
                    TopicId::plain(topic.text.as_bytes()).ok()?,
                    Incarnation(topic.incarnation?),
                ))
            };
            Some(Frame::Delete {
                ticket,
                topics: topics.iter().filter_map(topic).collect(),
            })
        }
        Some(Body::Deleted(ticket)) => Some(Frame::Deleted(ticket)),
        Some(Body::Report(_)) => Some(Frame::Report),
        Some(Body::Hello(_)) | None => None,
    };
    Ordered::Numbered(frame.number, known.unwrap_or(Frame::Unknown))
}

fn batch_to_wire(origin: &Origin, runs: Bytes) -> wire::Batch {
    wire::Batch {
        timestamp: origin.unix_ns,
        publisher: origin.publisher.to_string(),
        runs,
    }
}

fn origin_of(batch: &wire::Batch) -> Origin {
    Origin {
        publisher: batch.publisher.as_str().into(),
        unix_ns: batch.timestamp,
    }
}

fn cursor_from_wire(
    wire::Cursor {
        id,
        number,
        request,
    }: wire::Cursor,
) -> Option<Frame> {
    let request = match request? {
        cursor::Request::Start(start) => Cursor::Start {
            incarnation: Incarnation(start.incarnation),
            from_oldest: start.from_oldest,
        },
        cursor::Request::Credit(bytes) => Cursor::Credit(bytes),
        cursor::Request::End(_) => Cursor::End,
    };
    Some(Frame::Cursor {
        topic: TopicId::plain(id.as_bytes()).ok()?,
        cursor: number,
        request,
    })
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
        Control::Heartbeat(Heartbeat {
            received,
            queued,
            version,
            time,
            sent_at,
            echo,
            clients,
            messages,
            brokers,
        }) => Body::Heartbeat(wire::Heartbeat {
            received,
            queued,
            version,
            time,
            sent_at_ms: sent_at.as_millis() as u64,
            echo_ms: echo.as_millis() as u64,
            clients,
            messages_in: messages.received,
            messages_out: messages.sent,
            brokers: brokers_to_wire(brokers),
        }),
        Control::Neighbours(all) => Body::Neighbours(wire::Neighbours {
            all: neighbours_to_wire(all),
        }),
        Control::Received(number) => Body::Received(number),
        Control::Flow(Flow::Pause(paused)) => Body::Pause(selector_to_wire(paused)),
        Control::Flow(Flow::Resume(resumed)) => Body::Resume(selector_to_wire(resumed)),
    };
    wire::ControlFrame { body: Some(body) }
}

pub fn control_from_wire(frame: wire::ControlFrame, ip: IpAddr) -> Option<Control> {
    use control_frame::Body;
    Some(match frame.body? {
        Body::Heartbeat(wire::Heartbeat {
            received,
            queued,
            version,
            time,
            sent_at_ms,
            echo_ms,
            clients,
            messages_in,
            messages_out,
            brokers,
        }) => Control::Heartbeat(Heartbeat {
            received,
            queued,
            version,
            time,
            sent_at: Duration::from_millis(sent_at_ms),
            echo: Duration::from_millis(echo_ms),
            clients,
            messages: Messages {
                received: messages_in,
                sent: messages_out,
            },
            brokers: brokers_from_wire(brokers, ip),
        }),
        Body::Neighbours(it) => Control::Neighbours(neighbours_from_wire(&it.all, ip)),
        Body::Received(number) => Control::Received(number),
        Body::Pause(paused) => Control::Flow(Flow::Pause(selector_from_wire(
            &paused.text,
            paused.incarnation,
        )?)),
        Body::Resume(resumed) => Control::Flow(Flow::Resume(selector_from_wire(
            &resumed.text,
            resumed.incarnation,
        )?)),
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
        None => Selector {
            text: TopicId::or_pattern(text.as_bytes()).ok()?,
            scope: Scope::Pattern,
        },
        Some(number) => Selector {
            text: TopicId::plain(text.as_bytes()).ok()?,
            scope: Scope::Topic(Incarnation(number)),
        },
    })
}

fn brokers_to_wire(brokers: Brokers) -> Vec<wire::Broker> {
    brokers
        .into_iter()
        .map(|(id, address)| wire::Broker {
            id: id.0,
            address: address.to_string(),
        })
        .collect()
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
