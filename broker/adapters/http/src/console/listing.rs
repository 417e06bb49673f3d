//! What every list takes and gives.

use std::time::Duration;

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::inspection::{Page, Query};
use trefoil_adapter::model::Refusal;

use crate::Api;
use crate::failure::{Answer, Failure};

const DEFAULT_LIMIT: usize = 50;
/// A row is shown without what other brokers have not said by then.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    search: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub type JsonAnswer = Answer<Json<Value>>;

impl Paging {
    pub fn query(self) -> Answer<Query> {
        query(self.search, self.offset, self.limit)
    }
}

pub fn query(search: Option<String>, offset: Option<usize>, limit: Option<usize>) -> Answer<Query> {
    let (limit, most) = (limit.unwrap_or(DEFAULT_LIMIT), Query::MAX_LIMIT);
    if !(1..=most).contains(&limit) {
        return Err(Failure::bad(format!("limit is from 1 to {most}")));
    }
    let search = search.unwrap_or_default();
    Ok(Query::new(&search, offset.unwrap_or(0), limit))
}

pub fn listed(api: &Api, page: Page<Value>) -> JsonAnswer {
    // The clock for rates.
    let now = api.hub.uptime().as_millis();
    let Page { total, matched, .. } = page;
    Ok(Json(
        json!({"uptimeMs": now, "total": total, "matched": matched, "items": page.items}),
    ))
}

/// Gives up early, so that one topic without a leader does not hold a whole list up.
pub async fn briefly<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let late = || Refusal::Unavailable(format!("its leader did not answer within {PATIENCE:?}"));
    (tokio::time::timeout(PATIENCE, work).await).unwrap_or_else(|_| Err(late()))
}
