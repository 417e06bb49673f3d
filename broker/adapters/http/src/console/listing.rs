//! What every list takes and gives.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trefoil_adapter::inspection::{ListPage, Query};
use trefoil_adapter::model::Refusal;

use crate::Api;
use crate::extract::{NoParameters, Parameters};
use crate::failure::{Failure, HttpResult};

const PAGING: [&str; 4] = ["search", "offset", "limit", "reverse"];
const DEFAULT_LIMIT: usize = 50;
/// A row is shown without what other brokers have not said by then.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    search: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
    /// From the last name to the first.
    #[serde(default)]
    reverse: bool,
}

/// The parameters of a list: its page, and those of its own.
pub struct Listing<T = NoParameters>(pub Query, pub T);

pub type JsonAnswer = HttpResult<Json<Value>>;

impl<T: DeserializeOwned> FromRequestParts<Arc<Api>> for Listing<T> {
    type Rejection = Failure;

    /// The query is split first, since serde cannot flatten a type that refuses unknown fields.
    async fn from_request_parts(parts: &mut Parts, _: &Arc<Api>) -> HttpResult<Self> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let is_paging = |pair: &&str| PAGING.contains(&pair.split('=').next().unwrap_or_default());
        let (paging, own): (Vec<_>, Vec<_>) = pairs.partition(is_paging);
        let paging: Paging = parameters(&paging)?;
        let (limit, most) = (paging.limit.unwrap_or(DEFAULT_LIMIT), Query::MAX_LIMIT);
        if !(1..=most).contains(&limit) {
            return Err(Failure::bad(format!("limit is from 1 to {most}")));
        }
        let search = paging.search.unwrap_or_default();
        let query = Query::new(&search, paging.offset.unwrap_or(0), limit);
        Ok(Self(query.reversed(paging.reverse), parameters(&own)?))
    }
}

fn parameters<T: DeserializeOwned>(pairs: &[&str]) -> HttpResult<T> {
    let uri = format!("/?{}", pairs.join("&")).parse();
    let uri = uri.map_err(|_| Failure::bad("the query cannot be read"))?;
    Ok(Parameters::of(&uri)?.0)
}

pub fn listed(api: &Api, page: ListPage<Value>) -> JsonAnswer {
    // The clock for rates.
    let now = api.hub.uptime().as_millis();
    let ListPage { total, matched, .. } = page;
    Ok(Json(
        json!({"uptimeMs": now, "total": total, "matched": matched, "items": page.items}),
    ))
}

/// Gives up early, so that one topic without a leader does not hold a whole list up.
pub async fn briefly<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let late = || Refusal::Unavailable(format!("its leader did not answer within {PATIENCE:?}"));
    (tokio::time::timeout(PATIENCE, work).await).unwrap_or_else(|_| Err(late()))
}
