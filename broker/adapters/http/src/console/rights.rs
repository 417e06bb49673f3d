//! What the user may do, so that the page offers nothing else. Each request is still checked.

use axum::Json;
use serde::Serialize;
use trefoil_adapter::model::{Principal, QUEUE_PREFIX, TopicId};

use crate::Api;
use crate::extract::{Parameters, Target};

/// What the user may do with one topic.
#[derive(Serialize)]
pub struct TopicRights {
    pub read: bool,
    pub publish: bool,
    /// Alter, trim and delete it.
    pub change: bool,
}

/// What the user may do with one name or another.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GeneralRights {
    /// Which is also what making a topic or an exchange takes.
    pub publish: bool,
    subscribe: bool,
    declare_queues: bool,
    bind: bool,
}

impl TopicRights {
    pub fn of(api: &Api, principal: &Principal, id: &TopicId) -> Self {
        let holder = api.hub.holder(id);
        let may_write = principal.may_write(id).is_ok();
        // A queue's topic goes with its queue, and that of delayed messages with its exchange.
        let is_part = id.is_queue() || id.delayed_for().is_some();
        let stored = holder.as_ref().and_then(|it| it.as_stored(id));
        let may_remove =
            stored.is_some_and(|it| principal.may_remove("delete", id, it.is_durable).is_ok());
        Self {
            read: api.stored.may_read(principal, id).is_ok(),
            publish: may_write && !holder.is_some_and(|it| it.is_owned()),
            change: may_write && may_remove && !is_part,
        }
    }
}

impl GeneralRights {
    pub fn of(principal: &Principal) -> Self {
        let Some(rights) = principal.confined_to() else {
            return Self {
                publish: true,
                subscribe: true,
                declare_queues: true,
                bind: true,
            };
        };
        let is_for_queues = |right: &TopicId| right.is_queue();
        let reaches_queues = |right: &TopicId| {
            let own = right.split_host().1;
            own.starts_with(QUEUE_PREFIX)
                || own.starts_with("+/")
                || own == "#"
                || right.as_str() == "$vhost/#"
        };
        Self {
            publish: !rights.publish.iter().all(is_for_queues),
            subscribe: !rights.subscribe.is_empty(),
            declare_queues: rights
                .publish
                .iter()
                .chain(&rights.subscribe)
                .any(reaches_queues),
            bind: rights.subscribe.iter().any(reaches_queues),
        }
    }
}

/// For a topic that need not exist.
pub async fn show(Target { api, principal, id }: Target, _: Parameters) -> Json<TopicRights> {
    Json(TopicRights::of(&api, &principal, &id))
}
