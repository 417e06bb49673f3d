//! This broker's clients.

use std::sync::Arc;

use axum::extract::State;
use serde::Serialize;
use slotmap::Key;
use trefoil_adapter::Pace;

use super::listing::{Listed, Paging, listed};
use crate::Api;
use crate::extract::Actor;
use crate::extract::Parameters;
use crate::failure::in_time;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Client {
    /// Text, since JavaScript's numbers are too short.
    id: String,
    protocol: &'static str,
    name: String,
    address: Option<String>,
    connected_ms: u128,
    subscriptions: usize,
    subscribed_to: Vec<String>,
    publications: usize,
    backlog_bytes: usize,
    pace: &'static str,
}

pub async fn list(
    State(api): State<Arc<Api>>,
    Actor(principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> Listed<Client> {
    let page = in_time(api.inspector.clients(&principal, paging.query()?)).await?;
    let now = api.hub.uptime();
    let clients = page.items.iter().map(|(identity, activity)| Client {
        id: identity.id.data().as_ffi().to_string(),
        protocol: identity.contact.protocol,
        name: identity.name.to_string(),
        address: identity.contact.address.map(|it| it.to_string()),
        connected_ms: now.saturating_sub(identity.since).as_millis(),
        subscriptions: activity.subscriptions,
        subscribed_to: (activity.subscribed_to.iter())
            .map(|id| id.as_str().to_owned())
            .collect(),
        publications: activity.publications,
        backlog_bytes: activity.backlog_bytes,
        pace: match activity.pace {
            Pace::KeepingUp => "keeping up",
            Pace::Full { .. } => "full",
            Pace::Stalled { .. } => "stalled",
            Pace::Lossy => "lossy",
        },
    });
    listed(&api, page.with(clients))
}
