//! Whose a member is, and in whose name a group writes its dead letters.

use std::sync::Arc;

use trefoil_core::model::{Principal, Refusal, stable_hash};

use super::ConsumerId;
use crate::hub::Hub;

/// What the ids of a user's members end with. So any broker can tell whose one is.
fn mark(principal: &Principal) -> String {
    let mark = |name: &str| format!("-{:016x}", stable_hash(name.as_bytes()));
    principal.user_name().map(mark).unwrap_or_default()
}

pub(super) fn new_consumer(principal: &Principal) -> ConsumerId {
    format!("{}{}", uuid::Uuid::new_v4().simple(), mark(principal)).into()
}

/// Checks an id that a client gives. Ids are no secret, since a group's status shows them.
pub fn consumer_of(principal: &Principal, id: &str) -> Result<ConsumerId, Refusal> {
    if principal.is_confined() && !id.ends_with(&mark(principal)) {
        principal.may_administer("act for a consumer that is not its own")?;
    }
    Ok(id.into())
}

/// What a group notes of its creator. Among users, nothing stands for the broker's own process.
pub(super) fn creator_name(hub: &Hub, creator: &Principal) -> String {
    match hub.access.has_users() && !creator.is_user() {
        true => String::new(),
        false => creator.name.to_string(),
    }
}

/// The creator of that name, with today's rights.
pub fn creator_named(hub: &Hub, name: &Arc<str>) -> Result<Principal, Refusal> {
    match name.is_empty() {
        true => Ok(Principal::trusted("")),
        false => hub.access.principal_of(name),
    }
}
