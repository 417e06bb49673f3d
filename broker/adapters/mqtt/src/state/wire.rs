//! What brokers say to each other about MQTT, and the rows that they store.

use bytes::Bytes;
use prost::Message;
use trefoil_adapter::model::{BrokerId, Refusal, Stamp};

pub use crate::schema::*;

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

impl SessionHead {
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
        let publication = Publication {
            topic: "a/b".into(),
            headers: Bytes::new(),
            payload: "on".into(),
        };
        let mut change = Change::default();
        (change.row.lease.expiry_s, change.row.lease.version) = (1, 1);
        let samples = [
            Action::Retain(Publications {
                all: vec![publication],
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
            Action::Retain(it) => drop(retained::put(rows, it, 1 << 20)),
            Action::Scan(it) => drop(decode::<Publications>(retained::scan(rows, &it)).unwrap()),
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
