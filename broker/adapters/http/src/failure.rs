//! The answers that say only whether a request succeeded, and the status of each refusal.

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use trefoil_adapter::model::Refusal;
use utoipa::ToSchema;

use super::posted::Posted;

/// No request waits longer for anything but a message.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// An error may quote the request, which can be far longer.
const MAX_ERROR_CHARS: usize = 600;

pub type HttpResult<T> = Result<T, Failure>;

/// The request has succeeded.
#[derive(Serialize, ToSchema)]
pub struct Done {
    /// True.
    ok: bool,
}

pub const DONE: Json<Done> = Json(Done { ok: true });

/// The request has failed.
#[derive(Debug, Serialize, ToSchema)]
pub struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    /// False.
    ok: bool,
    /// One sentence that names the cause.
    pub error: String,
    /// Of a commit: the partitions that are another member's. The others were committed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<u32>,
    /// Of a batch: what became of each message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<Posted>,
}

impl Failure {
    pub fn new(status: StatusCode, error: impl AsRef<str>) -> Self {
        Self {
            status,
            ok: false,
            error: error.as_ref().chars().take(MAX_ERROR_CHARS).collect(),
            refused: Vec::new(),
            results: Vec::new(),
        }
    }

    pub fn bad(error: impl AsRef<str>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    /// For a request that needs a member, of which there is none with this id.
    pub fn of_member(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Fenced => Self::new(StatusCode::NOT_FOUND, refusal.to_string()),
            refusal => refusal.into(),
        }
    }
}

/// Gives up on `work` at the deadline.
pub async fn in_time<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let outcome = tokio::time::timeout(DEADLINE, work).await;
    outcome.unwrap_or_else(|_| {
        Err(Refusal::Unavailable(format!(
            "this was not done within {DEADLINE:?}, and may still be: \
             a majority of the brokers cannot be reached, or the topic is full"
        )))
    })
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let status = match refusal {
            BadId { .. } | BadOptions { .. } | Invalid(_) => StatusCode::BAD_REQUEST,
            BadLogin(_) => StatusCode::UNAUTHORIZED,
            Forbidden(_) | Reserved(_) | NotOwner(_) | NotDeclared(_) => StatusCode::FORBIDDEN,
            NoSuchTopic(_) | NoSuchName(_) | NoSuchGroup(..) | NotSubscribed(_) => {
                StatusCode::NOT_FOUND
            }
            Exists(_) | ExistsLive(_) | OpenTopic(_) | NotStored(_) | NotCompacted(_) => {
                StatusCode::CONFLICT
            }
            GroupConflict { .. } | Fenced | OutOfSequence { .. } | OldEpoch | Replaced => {
                StatusCode::CONFLICT
            }
            ConditionFailed(_) => StatusCode::PRECONDITION_FAILED,
            TooLong { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            OverQuota(_) => StatusCode::TOO_MANY_REQUESTS,
            Disk(_) => StatusCode::INSUFFICIENT_STORAGE,
            TooMany { .. }
            | Full { .. }
            | OutOfDescriptors(_)
            | Backlog
            | QueueFull
            | NoSubscribers(_) => StatusCode::SERVICE_UNAVAILABLE,
            Deposed | Unavailable(_) | Unconfirmed | ShuttingDown | Kicked | Left => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self::new(status, refusal.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self)).into_response();
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            let headers = response.headers_mut();
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
