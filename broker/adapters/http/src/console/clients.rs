//! This broker's clients.

use serde_json::json;
use slotmap::Key;
use trefoil_adapter::Pace;

use super::listing::{JsonAnswer, Listing, listed};
use crate::extract::Actor;
use crate::failure::in_time;

pub async fn list(Actor(api, principal): Actor, Listing(query, _): Listing) -> JsonAnswer {
    let page = in_time(api.inspector.clients(&principal, query)).await?;
    let now = api.hub.uptime();
    let clients = page.items.iter().map(|(identity, activity)| {
        json!({
            // Text, since JavaScript's numbers are too short.
            "id": identity.id.data().as_ffi().to_string(),
            "protocol": identity.contact.protocol,
            "name": identity.name.to_string(),
            "address": identity.contact.address.map(|it| it.to_string()),
            "connectedMs": now.saturating_sub(identity.since).as_millis(),
            "subscriptions": activity.subscriptions,
            "subscribedTo": Vec::from_iter(activity.subscribed_to.iter().map(|id| id.as_str())),
            "publications": activity.publications,
            "backlogBytes": activity.backlog_bytes,
            "pace": match activity.pace {
                Pace::KeepingUp => "keeping up",
                Pace::Full { .. } => "full",
                Pace::Stalled { .. } => "stalled",
                Pace::Lossy => "lossy",
            },
        })
    });
    listed(&api, page.with(clients))
}
