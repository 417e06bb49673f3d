//! The fate of a message that was posted.

use serde::Serialize;
use trefoil_adapter::model::Refusal;
use utoipa::ToSchema;

/// A message's partition and offset, as far as it has them.
pub type Placed = Result<(Option<u32>, Option<u64>), Refusal>;

/// What became of one message.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Posted {
    ok: bool,
    /// Absent on a live topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    /// Absent on a live topic, and at the levels arrival and leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl From<Placed> for Posted {
    fn from(placed: Placed) -> Self {
        let (partition, offset) = placed.clone().unwrap_or_default();
        Self {
            ok: placed.is_ok(),
            partition,
            offset,
            error: placed.err().map(|refusal| refusal.to_string()),
        }
    }
}
