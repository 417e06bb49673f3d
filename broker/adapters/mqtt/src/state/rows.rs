//! The rows of `_mqtt/sessions`. A session's key is its client id, and the other keys start with a
//! byte that no text has. Numbers are big-endian.
//!
//! ```text
//! client-id                     Row
//! FF 's' queue:8 filter         Subscription
//! FF 'b' filter 0 user          the label:8 of the binding that this user's sessions share
//! FF 'g' filter                 the number:8 of a share's queue
//! FF 'h' filter 0 holder        a session that has the share: its queue:8, or if it is clean its
//!                               connection, as broker:8 time:8
//! FF 'w' client-id              Claim, with a will
//! ```
//!
//! A label or a number is never used again, so what has lost its row can be removed at any later time.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_adapter::model::{Binding, Filter, Refusal, TopicId};
use trefoil_adapter::table::Rows;

use super::wire::{self, Owner, Routed, Subscription};

pub const OTHERS: &[u8] = b"\xff";
const SUBSCRIPTIONS: &[u8] = b"\xffs";
pub const BINDINGS: &[u8] = b"\xffb";
pub const SHARES: &[u8] = b"\xffg";
pub const HOLDERS: &[u8] = b"\xffh";
pub const WILLS: &[u8] = b"\xffw";

/// What the home notes for the sweep, which looks at the rows a part at a time.
#[derive(Default)]
pub struct SweepNotes {
    /// The keys of the bindings that sessions have been given since it began.
    pub given: HashSet<Vec<u8>>,
    pub ended_queues: usize,
}

/// Who has a subscription.
#[derive(Clone, Copy)]
pub enum SubscriptionHolder<'a> {
    Persistent { queue: u64, client_id: &'a str },
    Clean(Owner),
}

pub fn random() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

pub fn number_in(value: &[u8]) -> Option<u64> {
    value.first_chunk().copied().map(u64::from_be_bytes)
}

/// With users, a client id starts with one's name.
pub fn binding_key(filter: &str, client_id: &str) -> Vec<u8> {
    let user = client_id.split_once('\0').map_or("", |(user, _)| user);
    [BINDINGS, filter.as_bytes(), b"\0", user.as_bytes()].concat()
}

pub fn mailbox_binding(
    filter: &str,
    maker: Option<Arc<str>>,
    label: u64,
) -> Result<Binding, Refusal> {
    Ok(Binding {
        target: TopicId::mailboxes(),
        source: TopicId::or_pattern(&super::super::filter::id_of(filter.as_bytes()))?,
        filter: Filter::All,
        label: Bytes::copy_from_slice(&label.to_be_bytes()),
        maker,
    })
}

/// The number under a key, which is made up if there is none.
pub fn number_for(rows: &mut Rows, key: &[u8]) -> u64 {
    rows.all
        .get(key)
        .and_then(|it| number_in(it))
        .unwrap_or_else(|| {
            let number = random();
            rows.set(key, Some(Bytes::copy_from_slice(&number.to_be_bytes())));
            number
        })
}

pub fn subscriptions_of(rows: &Rows, queue: u64) -> Vec<Subscription> {
    let prefix = subscription_key(queue, "");
    rows.below(&prefix)
        .flat_map(|(_, row)| wire::decode(row.clone()))
        .collect()
}

fn subscription_key(queue: u64, filter: &str) -> Vec<u8> {
    [SUBSCRIPTIONS, &queue.to_be_bytes(), filter.as_bytes()].concat()
}

pub fn holders_prefix(filter: &[u8]) -> Vec<u8> {
    [HOLDERS, filter, b"\0"].concat()
}

/// Sets a row, unless it is so already.
pub fn put(rows: &mut Rows, key: &[u8], value: Option<Bytes>) {
    if rows.all.get(key) != value.as_ref() {
        rows.set(key, value);
    }
}

/// Ends a share that nobody holds, and answers with the number of its queue.
pub fn end_if_unheld(rows: &mut Rows, filter: &[u8]) -> Option<u64> {
    let (key, is_held) = (
        [SHARES, filter].concat(),
        rows.below(&holders_prefix(filter)).next().is_some(),
    );
    let number = number_in(rows.all.get(&key[..]).filter(|_| !is_held)?);
    rows.set(&key, None);
    number
}

impl SubscriptionHolder<'_> {
    fn key(self, filter: &str) -> Vec<u8> {
        let numbers = match self {
            Self::Persistent { queue, .. } => &[queue][..],
            Self::Clean(owner) => &[owner.broker, owner.time],
        };
        let mut key = holders_prefix(filter.as_bytes());
        key.extend(numbers.iter().flat_map(|it| it.to_be_bytes()));
        key
    }

    pub fn find(self, rows: &Rows, filter: &str) -> Option<Subscription> {
        let Self::Persistent { queue, .. } = self else {
            return None;
        };
        wire::decode(rows.all.get(&subscription_key(queue, filter)[..])?.clone()).ok()
    }

    /// Adds a subscription, or replaces one. Answers with the queue of a share that has ended with that.
    pub fn add(
        self,
        rows: &mut Rows,
        notes: &mut SweepNotes,
        subscription: Subscription,
    ) -> (Routed, Option<u64>) {
        let (filter, mut number, mut ended) = (subscription.filter.as_str(), None, None);
        if subscription.is_kept_share() {
            put(rows, &self.key(filter), Some(Bytes::new()));
            number = Some(number_for(rows, &[SHARES, filter.as_bytes()].concat()));
        } else {
            ended = self.release(rows, filter);
        }
        if let Self::Persistent { queue, client_id } = self {
            put(
                rows,
                &subscription_key(queue, filter),
                Some(wire::encode(&subscription)),
            );
            if subscription.since.is_some() {
                let key = binding_key(filter, client_id);
                number = Some(number_for(rows, &key));
                notes.given.insert(key);
            }
        }
        (
            Routed {
                subscription,
                number,
            },
            ended,
        )
    }

    /// Likewise removes one.
    pub fn remove(self, rows: &mut Rows, filter: &str) -> Option<u64> {
        if let Self::Persistent { queue, .. } = self {
            put(rows, &subscription_key(queue, filter), None);
        }
        self.release(rows, filter)
    }

    fn release(self, rows: &mut Rows, filter: &str) -> Option<u64> {
        let key = super::super::filter::is_shared(filter).then(|| self.key(filter))?;
        put(rows, &key, None);
        end_if_unheld(rows, filter.as_bytes())
    }
}
