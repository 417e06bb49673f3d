//! What brokers say to each other. `mesh.proto` explains each field.

use std::time::Duration;

use bytes::Bytes;
use trefoil_proto::address::Address;

use crate::catalogue::Change;
use crate::model::{BrokerId, Incarnation, Loss, Origin, TopicId};
use crate::router::FlowRequest;

/// Brokers, and where they can be dialled.
pub type Brokers = Vec<(BrokerId, Address)>;

#[derive(Debug, Clone)]
pub struct Hello {
    pub id: BrokerId,
    pub network: String,
    pub address: Address,
    pub serial: u64,
}

#[derive(Debug, Clone)]
pub struct Open {
    pub session: Option<u64>,
    pub received: u64,
    pub replaces: Option<u64>,
    pub time: u64,
    pub brokers: Brokers,
    pub neighbours: Vec<Neighbour>,
}

/// A peer that the sender has a sound link to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Neighbour {
    pub id: BrokerId,
    pub address: Address,
    /// The broker that the link passes through.
    pub via: Option<BrokerId>,
}

/// A frame of a link's ordered connection, after the hello.
#[derive(Debug, Clone)]
pub enum Ordered {
    Open(Open),
    Numbered(u64, SessionFrame),
}

/// What a session carries, once and in order.
#[derive(Debug, Clone)]
pub enum SessionFrame {
    /// Runs of messages, in pieces that belong end to end.
    Batch(Origin, Vec<Bytes>),
    /// The version is 0 in all but the last part of a whole table.
    Changes {
        version: u64,
        changes: Vec<Change>,
    },
    Applied(u64),
    Refused(TopicId, Incarnation),
    Gap(LinkGap),
    Losses(Vec<Loss>),
    Leaving(u64),
    /// From the layer that stores, to the peer's.
    Stored(Bytes),
    /// Asks the peer to say at once what it has received.
    Report,
    /// Something that only a later release knows.
    Unknown,
}

/// What was published at the sender, from which the receiver works out what it has missed.
#[derive(Debug, Clone, Default)]
pub struct LinkGap {
    pub age: Duration,
    /// Ids and patterns, each with the age of its last message.
    pub acked: Vec<(TopicId, Duration)>,
    pub unacked: Vec<(TopicId, Duration)>,
}

/// A frame of a link's control connection.
#[derive(Debug, Clone)]
pub enum Control {
    Heartbeat(Heartbeat),
    Received(u64),
    Flow(FlowRequest),
    Neighbours(Vec<Neighbour>),
}

#[derive(Debug, Clone)]
pub struct Heartbeat {
    pub received: u64,
    pub queued: u64,
    pub version: u64,
    pub time: u64,
    pub sent_at: Duration,
    pub echo: Duration,
    pub clients: u32,
    pub messages: MessageCounts,
    pub brokers: Brokers,
}

/// How many messages a broker has taken from its clients, and sent to them.
#[derive(Debug, Clone, Copy, Default)]
pub struct MessageCounts {
    pub received: u64,
    pub sent: u64,
}
