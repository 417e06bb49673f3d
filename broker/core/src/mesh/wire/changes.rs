//! The changes of a broker's table to and from their protobuf forms.

use std::sync::Arc;
use std::time::Duration;

use trefoil_proto::mesh::{self as wire, change};

use super::{scope_to_wire, selector_from_wire};
use crate::catalogue::{Change, Claim, Mention};
use crate::model::{BrokerId, Ending, Interest, MemoryLimits, Stamp, Statement, TopicId};

const ENDINGS: [(Ending, wire::Ending); 5] = [
    (Ending::Deleted, wire::Ending::Deleted),
    (Ending::PublisherGone, wire::Ending::PublisherGone),
    (Ending::PublisherReplaced, wire::Ending::PublisherReplaced),
    (Ending::BrokerLost, wire::Ending::BrokerLost),
    (Ending::IdConflict, wire::Ending::IdConflict),
];

pub fn change_to_wire(change: Change) -> wire::Change {
    let (id, change) = match change {
        Change::Topic(id, Mention::Publishers(count)) => (id, change::Change::Publishers(count)),
        Change::Topic(id, Mention::Producers(count)) => (id, change::Change::Producers(count)),
        Change::Topic(id, Mention::Claim(claim, publishers)) => {
            let memory = claim.memory.map(|limits| wire::Memory {
                retention_ms: limits.retention.as_millis() as u64,
                max_bytes: limits.max_bytes as u64,
                publishers,
            });
            let claim = wire::Claim {
                time: claim.stamp.time,
                name: claim.name.to_string(),
                publisher: claim.publisher.to_string(),
                owner: claim.owner,
                memory,
            };
            (id, change::Change::Claim(claim))
        }
        Change::Definition(it) => (TopicId::default(), change::Change::Definition(it.to_wire())),
        Change::TopicEnded(id, ending) => {
            let found = ENDINGS.iter().find(|(known, _)| *known == ending);
            (id, change::Change::Ended(found.map_or(0, |it| it.1.into())))
        }
        Change::Interest(it, count) => {
            let interest = wire::Interest {
                incarnation: scope_to_wire(it.selector.scope),
                filter: it.filter,
                group: it.group.map(|name| name.to_string()),
                count,
                user: it.user.map(|name| name.to_string()),
            };
            (it.selector.text, change::Change::Interest(interest))
        }
    };
    wire::Change {
        id: id.as_str().to_owned(),
        change: Some(change),
    }
}

pub fn change_from_wire(
    wire::Change { id, change }: wire::Change,
    broker: BrokerId,
) -> Option<Change> {
    let plain = || TopicId::plain(id.as_bytes()).ok();
    Some(match change? {
        change::Change::Publishers(count) => Change::Topic(plain()?, Mention::Publishers(count)),
        change::Change::Producers(count) => Change::Topic(plain()?, Mention::Producers(count)),
        change::Change::Claim(it) => {
            let (id, time) = (plain()?, it.time);
            let claim = Claim {
                stamp: Stamp { time, broker },
                name: id.share_name(&it.name),
                publisher: it.publisher.into(),
                owner: it.owner,
                memory: it.memory.map(|memory| MemoryLimits {
                    retention: Duration::from_millis(memory.retention_ms),
                    max_bytes: memory.max_bytes as usize,
                }),
            };
            let publishers = it.memory.map_or(1, |memory| memory.publishers);
            Change::Topic(id, Mention::Claim(Arc::new(claim), publishers))
        }
        change::Change::Definition(it) => Change::Definition(Statement::from_wire(&it)?),
        change::Change::Ended(code) => {
            let found = ENDINGS.iter().find(|&&(_, known)| i32::from(known) == code);
            Change::TopicEnded(plain()?, found.map_or(Ending::Deleted, |it| it.0))
        }
        change::Change::Interest(it) => {
            let interest = Interest {
                selector: selector_from_wire(&id, it.incarnation)?,
                // A copy, since a slice would keep the whole frame alive.
                filter: it.filter.map(|key| key.to_vec().into()),
                group: it.group.map(Into::into),
                user: it.user.map(Into::into),
            };
            Change::Interest(interest, it.count)
        }
    })
}
