//! What handlers take from a request's line and headers, with errors in the API's own form.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use trefoil_adapter::access::NO_LOGIN;
use trefoil_adapter::model::{Principal, Refusal, TopicId};
use trefoil_adapter::stored::{Right, StoredTopic};

use super::Api;
use super::failure::{Failure, HttpResult};
use super::login::Authenticated;

/// The API, and who is using it, as [`super::login::guard`] has found.
pub struct Actor(pub Arc<Api>, pub Principal);

impl FromRequestParts<Arc<Api>> for Actor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> HttpResult<Self> {
        if !api.hub.access.has_users() {
            return Ok(Self(api.clone(), Principal::trusted("http")));
        }
        let identity: &Authenticated = parts.extensions.get().ok_or(NO_LOGIN)?;
        Ok(Self(api.clone(), identity.principal.clone()))
    }
}

/// The topic that the path names, and who asks about it.
pub struct Target {
    pub api: Arc<Api>,
    pub principal: Principal,
    pub id: TopicId,
}

impl Target {
    pub fn find(&self, access: Right) -> Result<StoredTopic, Refusal> {
        self.api.stored.find(&self.principal, &self.id, access)
    }
}

impl FromRequestParts<Arc<Api>> for Target {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> HttpResult<Self> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let Actor(api, principal) = Actor::from_request_parts(parts, api).await?;
        let PathParts(Named { name }) = PathParts::from_request_parts(parts, &api).await?;
        let id = TopicId::plain(name.as_bytes())?;
        Ok(Self { api, principal, id })
    }
}

/// The variable parts of the path, decoded.
pub struct PathParts<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Arc<Api>> for PathParts<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> HttpResult<Self> {
        match Path::from_request_parts(parts, api).await {
            Ok(Path(segments)) => Ok(Self(segments)),
            Err(rejection) => Err(Failure::bad(rejection.body_text())),
        }
    }
}

/// The query's parameters.
pub struct Parameters<T = NoParameters>(pub T);

/// Refuses any.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParameters {}

impl<T: DeserializeOwned> FromRequestParts<Arc<Api>> for Parameters<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Api>) -> HttpResult<Self> {
        Self::of(&parts.uri)
    }
}

impl<T: DeserializeOwned> Parameters<T> {
    pub fn of(uri: &Uri) -> HttpResult<Self> {
        match Query::try_from_uri(uri) {
            Ok(Query(parameters)) => Ok(Self(parameters)),
            Err(rejection) => {
                let why = std::error::Error::source(&rejection).unwrap_or(&rejection);
                Err(Failure::bad(format!("the query cannot be read: {why}")))
            }
        }
    }
}
