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
        Change::Topic(id, Mention::Claim(claim, publishers)) => {
            let Claim {
                stamp,
                name,
                publisher,
                owner,
                memory,
            } = &*claim;
            let memory = memory.map(|limits| wire::Memory {
                retention_ms: limits.retention.as_millis() as u64,
                max_bytes: limits.max_bytes as u64,
                publishers,
            });
            (
                id,
                change::Change::Claim(wire::Claim {
                    time: stamp.time,
                    name: name.to_string(),
                    publisher: publisher.to_string(),
                    owner: *owner,
                    memory,
                }),
            )
        }
        Change::Definition(it) => (TopicId::default(), change::Change::Definition(it.to_wire())),
        Change::TopicEnded(id, ending) => {
            let code = ENDINGS
                .iter()
                .find(|(known, _)| *known == ending)
                .map(|&(_, code)| code);
            (id, change::Change::Ended(code.unwrap_or_default().into()))
        }
        Change::Interest(
            Interest {
                selector,
                filter,
                group,
                user,
            },
            count,
        ) => {
            let interest = wire::Interest {
                incarnation: scope_to_wire(selector.scope),
                filter,
                group: group.map(|name| name.to_string()),
                count,
                user: user.map(|name| name.to_string()),
            };
            (selector.text, change::Change::Interest(interest))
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
        change::Change::Claim(wire::Claim {
            time,
            name,
            publisher,
            owner,
            memory,
        }) => {
            let publishers = memory.map_or(1, |memory| memory.publishers);
            let memory = memory.map(|memory| MemoryLimits {
                retention: Duration::from_millis(memory.retention_ms),
                max_bytes: memory.max_bytes as usize,
            });
            let id = plain()?;
            let name = if name == id.as_str() {
                id.to_name()
            } else {
                name.into()
            };
            Change::Topic(
                id,
                Mention::Claim(
                    Arc::new(Claim {
                        stamp: Stamp { time, broker },
                        name,
                        publisher: publisher.into(),
                        owner,
                        memory,
                    }),
                    publishers,
                ),
            )
        }
        change::Change::Definition(it) => Change::Definition(Statement::from_wire(&it)?),
        change::Change::Ended(code) => {
            let ending = ENDINGS.iter().find(|&&(_, known)| i32::from(known) == code);
            Change::TopicEnded(
                plain()?,
                ending.map_or(Ending::Deleted, |&(ending, _)| ending),
            )
        }
        change::Change::Interest(wire::Interest {
            incarnation,
            filter,
            group,
            count,
            user,
        }) => {
            // A copy, since a slice would keep the whole frame alive.
            let filter = filter.map(|key| key.to_vec().into());
            Change::Interest(
                Interest {
                    selector: selector_from_wire(&id, incarnation)?,
                    filter,
                    group: group.map(Into::into),
                    user: user.map(Into::into),
                },
                count,
            )
        }
    })
}
