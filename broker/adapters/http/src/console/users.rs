//! Listing and changing the network's users.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use trefoil_adapter::access::Users;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::operations::admin::user_edit::Action;
use trefoil_adapter::operations::admin::{self, Nothing, User, UserEdit, UserEdits};

use super::listing::{JsonAnswer, Listing, listed};
use crate::Api;
use crate::body::Body;
use crate::extract::{Actor, Parameters};
use crate::failure::{DONE, Done, Failure, HttpResult, in_time};

const CHANGE: &str = "change the users";

/// Rights come as differences, so that two admins do not undo each other's changes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserChange {
    name: String,
    #[serde(default)]
    new: bool,
    password: Option<String>,
    #[serde(default)]
    grant: Rights,
    #[serde(default)]
    revoke: Rights,
    #[serde(default)]
    limits: QuotaChange,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Rights {
    publish: Vec<String>,
    subscribe: Vec<String>,
    admin: bool,
}

/// What is absent stays, and 0 lifts a limit.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct QuotaChange {
    connections: Option<u64>,
    rate: Option<u64>,
    stored_bytes: Option<u64>,
}

/// In the query, since a browser cannot put every name in a path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NameQuery {
    name: String,
}

pub async fn list(Actor(api, principal): Actor, Listing(query, _): Listing) -> JsonAnswer {
    principal.may_administer("list the users")?;
    let all = api.operations.users()?.all;
    let total = all.len();
    let users = (all.into_iter()).filter_map(|it| Some((it.user?, it.is_from_file)));
    let found = users.filter(|(user, _)| query.finds([&*user.name]));
    let page = query.page(total, found.collect(), |a, b| a.0.name.cmp(&b.0.name));
    let rows = page.items.iter().map(|(user, is_from_file)| {
        let rights = user.rights.clone().unwrap_or_default();
        let limits = user.limits.unwrap_or_default();
        json!({
            "name": user.name,
            "hasPassword": user.password.is_some(),
            "fromFile": is_from_file,
            "admin": rights.admin,
            "publish": rights.publish,
            "subscribe": rights.subscribe,
            "limits": {
                "connections": limits.connections,
                "rate": limits.rate,
                "storedBytes": limits.stored_bytes,
            },
        })
    });
    listed(&api, page.with(rows))
}

pub async fn change(
    Actor(api, principal): Actor,
    _: Parameters,
    body: Body,
) -> HttpResult<Json<Done>> {
    principal.may_administer(CHANGE)?;
    let given: UserChange = body.object()?;
    let mut actions = Vec::new();
    if given.new {
        let all = api.operations.users()?.all.into_iter();
        if all.filter_map(|it| it.user).any(|it| it.name == given.name) {
            let why = format!("user {:?} exists already", given.name);
            return Err(Failure::new(StatusCode::CONFLICT, why));
        }
        actions.push(Action::Set(User::default()));
    }
    if let Some(password) = given.password {
        let hashing =
            tokio::task::spawn_blocking(move || Users::hash_password(password.as_bytes()));
        let hash = hashing.await.map_err(|_| Refusal::ShuttingDown)?;
        actions.push(Action::Password(
            hash.map_err(|why| Failure::bad(why.to_string()))?,
        ));
    }
    actions.extend([
        Action::Revoke(given.revoke.into()),
        Action::Grant(given.grant.into()),
        Action::Limit(admin::Limits {
            connections: given.limits.connections,
            rate: given.limits.rate,
            stored_bytes: given.limits.stored_bytes,
        }),
    ]);
    edit(&api, &given.name, actions).await
}

pub async fn remove(
    Actor(api, principal): Actor,
    Parameters(NameQuery { name }): Parameters<NameQuery>,
) -> HttpResult<Json<Done>> {
    principal.may_administer(CHANGE)?;
    edit(&api, &name, vec![Action::Remove(Nothing {})]).await
}

async fn edit(api: &Api, name: &str, actions: Vec<Action>) -> HttpResult<Json<Done>> {
    let all = actions.into_iter().map(|action| UserEdit {
        name: name.into(),
        action: Some(action),
    });
    let edits = UserEdits {
        all: all.collect(),
        ..UserEdits::default()
    };
    in_time(api.operations.edit_users(&edits)).await?;
    Ok(DONE)
}

impl From<Rights> for admin::Rights {
    fn from(given: Rights) -> Self {
        Self {
            publish: given.publish,
            subscribe: given.subscribe,
            admin: given.admin,
        }
    }
}
