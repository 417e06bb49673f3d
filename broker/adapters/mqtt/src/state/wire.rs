//! What brokers say to each other about MQTT, and the rows that they store. Tags never change.

use bytes::Bytes;
use prost::{Message, Oneof};
use trefoil_adapter::model::{BrokerId, Refusal, Stamp};

use super::super::repeats::Serial;

#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4, 5, 6, 7")]
    pub action: Option<Action>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Action {
    /// To every peer. The answer is empty unless a later connection has one of the ids.
    #[prost(message, tag = "1")]
    Claim(Claims),
    /// To every peer: this connection's will is published or cancelled.
    #[prost(message, tag = "2")]
    Settle(Claim),
    /// To the home of the retained messages.
    #[prost(message, tag = "3")]
    Retain(Letters),
    /// Likewise; answered with [`Letters`].
    #[prost(message, tag = "4")]
    Scan(Scan),
    /// To the home of the sessions; answered with the row, whose version is 0 if it is new.
    #[prost(message, tag = "5")]
    Open(Change),
    #[prost(message, tag = "6")]
    Save(Change),
    /// Removes a row that is older than this one.
    #[prost(message, tag = "7")]
    Discard(Change),
}

/// One connection: when and where it began.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Owner {
    #[prost(fixed64, tag = "1")]
    pub time: u64,
    #[prost(fixed64, tag = "2")]
    pub broker: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Claims {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Claim>,
    /// The sender, if this begins the list of all its connections.
    #[prost(fixed64, optional, tag = "2")]
    pub all_of: Option<u64>,
    /// It asks for the same in return.
    #[prost(bool, tag = "3")]
    pub wants_all: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Claim {
    #[prost(string, tag = "1")]
    pub client_id: String,
    #[prost(message, required, tag = "2")]
    pub owner: Owner,
    #[prost(bool, tag = "3")]
    pub clean_start: bool,
    #[prost(message, optional, boxed, tag = "4")]
    pub will: Option<Box<Will>>,
    /// An earlier connection at a lost broker, whose will others have dealt with.
    #[prost(message, optional, tag = "5")]
    pub settled: Option<Owner>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Will {
    #[prost(message, required, tag = "1")]
    pub letter: Letter,
    #[prost(bool, tag = "2")]
    pub retain: bool,
    /// No longer than the session lasts.
    #[prost(uint32, tag = "3")]
    pub delay_s: u32,
    #[prost(string, tag = "4")]
    pub publisher: String,
    /// Set once the connection has ended.
    #[prost(uint64, optional, tag = "5")]
    pub due_ms: Option<u64>,
}

/// Also a retained message's row, under its topic.
#[derive(Clone, PartialEq, Message)]
pub struct Letter {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub headers: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Letters {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Letter>,
    /// The last topic that a scan has looked at, unless it is complete.
    #[prost(string, optional, tag = "2")]
    pub next: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Scan {
    #[prost(string, tag = "1")]
    pub filter: String,
    #[prost(string, optional, tag = "2")]
    pub after: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(string, tag = "1")]
    pub client_id: String,
    #[prost(message, required, tag = "2")]
    pub row: Row,
    #[prost(bool, tag = "3")]
    pub clean_start: bool,
}

/// A persistent session, under its client id.
#[derive(Clone, PartialEq, Message)]
pub struct Row {
    #[prost(message, required, tag = "1")]
    pub lease: Lease,
    #[prost(message, repeated, tag = "2")]
    pub subscriptions: Vec<Subscription>,
    /// The first offset of the queue that has not been dealt with.
    #[prost(uint64, tag = "3")]
    pub next: u64,
    /// By rising offset.
    #[prost(message, repeated, tag = "4")]
    pub flights: Vec<Flight>,
    /// The ids of the client's QoS 2 messages that it has not released.
    #[prost(uint32, repeated, tag = "5")]
    pub received: Vec<u32>,
    /// The client's last QoS 2 message that was due its PUBREC.
    #[prost(message, optional, tag = "6")]
    pub answered: Option<Serial>,
    /// The offset of the last message with an identity that was dealt at QoS 2.
    #[prost(uint64, optional, tag = "7")]
    pub last_identified: Option<u64>,
}

/// As much of a [`Row`] as a sweep reads.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct RowHead {
    #[prost(message, required, tag = "1")]
    pub lease: Lease,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    /// Only this connection may change the row.
    #[prost(message, required, tag = "1")]
    pub owner: Owner,
    /// Rises with each change, so that a late repeat does no harm.
    #[prost(uint64, tag = "2")]
    pub version: u64,
    #[prost(uint32, tag = "3")]
    pub expiry_s: u32,
    #[prost(uint64, optional, tag = "4")]
    pub ended_ms: Option<u64>,
    /// Names the queue, which exists only once a subscription has needed it.
    #[prost(fixed64, tag = "5")]
    pub queue: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Subscription {
    #[prost(string, tag = "1")]
    pub filter: String,
    #[prost(uint32, tag = "2")]
    pub qos: u32,
    #[prost(bool, tag = "3")]
    pub no_local: bool,
    #[prost(bool, tag = "4")]
    pub retain_as_published: bool,
    #[prost(uint32, tag = "5")]
    pub id: u32,
}

/// A message that the client may have been sent, and has not finished with.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Flight {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint32, tag = "2")]
    pub packet_id: u32,
    #[prost(uint32, tag = "3")]
    pub qos: u32,
    /// Its PUBREC has come, so only PUBREL may be sent again.
    #[prost(bool, tag = "4")]
    pub is_received: bool,
}

impl Action {
    pub fn into_bytes(self) -> Bytes {
        encode(&Request { action: Some(self) })
    }
}

impl From<Claim> for Action {
    fn from(claim: Claim) -> Self {
        Self::Claim(Claims {
            all: vec![claim],
            ..Claims::default()
        })
    }
}

impl From<Stamp> for Owner {
    fn from(Stamp { time, broker }: Stamp) -> Self {
        let broker = broker.0;
        Self { time, broker }
    }
}

impl From<Owner> for Stamp {
    fn from(Owner { time, broker }: Owner) -> Self {
        let broker = BrokerId(broker);
        Self { time, broker }
    }
}

impl Lease {
    pub fn has_expired(&self, now_ms: u64) -> bool {
        let end = |ended: u64| ended.saturating_add(u64::from(self.expiry_s) * 1000);
        self.expiry_s != u32::MAX && self.ended_ms.is_some_and(|ended| end(ended) <= now_ms)
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Refusal> {
    M::decode(bytes).map_err(|_| unreadable())
}

pub fn unreadable() -> Refusal {
    Refusal::Invalid("MQTT state from another broker cannot be read".into())
}

#[cfg(test)]
mod tests {
    use super::super::table::Rows;
    use super::super::{registry, retained};
    use super::*;

    #[test]
    fn fuzz_mqtt_state_requests() {
        let letter = Letter {
            topic: "a/b".into(),
            headers: Bytes::new(),
            payload: "on".into(),
        };
        let mut change = Change::default();
        (change.row.lease.expiry_s, change.row.lease.version) = (1, 1);
        let samples = [
            Action::Retain(Letters {
                all: vec![letter],
                next: None,
            }),
            Action::Open(change.clone()),
            Action::Save(change.clone()),
            Action::Discard(change),
            Action::Scan(Scan {
                filter: "a/#".into(),
                after: Some("a".into()),
            }),
        ];
        let serve = |rows: &mut Rows, action| match action {
            Action::Retain(it) => drop(retained::put(rows, it)),
            Action::Scan(it) => drop(decode::<Letters>(retained::scan(rows, &it)).unwrap()),
            Action::Open(it) => drop(registry::open(rows, it)),
            Action::Save(it) => drop(registry::save(rows, it)),
            Action::Discard(it) => drop(registry::discard(rows, &it)),
            Action::Claim(_) | Action::Settle(_) => {}
        };
        let inputs = samples.clone().map(|it| it.into_bytes().to_vec());
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &inputs, |input| {
            let Ok(Request { action: Some(it) }) = decode(Bytes::copy_from_slice(input)) else {
                return false;
            };
            let mut rows = Rows::default();
            for action in samples.iter().take(2).cloned().chain([it]) {
                serve(&mut rows, action);
            }
            let costs = rows.all.iter().map(|(key, row)| Rows::cost(key, row));
            assert_eq!(rows.bytes, costs.sum::<usize>());
            true
        });
    }
}
