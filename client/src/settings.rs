//! How much a memory topic keeps.

use std::time::Duration;

use trefoil_proto::bus;

/// How much a memory topic keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryLimits {
    /// A message is kept this long, and then until every present subscriber has read it.
    pub retention: Duration,
    /// With this much kept, publishers wait.
    pub max_bytes: u64,
}

impl MemoryLimits {
    pub(crate) fn from_wire(limits: bus::MemoryLimits) -> Self {
        Self {
            retention: Duration::from_millis(limits.retention_ms),
            max_bytes: limits.max_bytes,
        }
    }

    pub(crate) fn to_wire(self) -> bus::MemoryLimits {
        bus::MemoryLimits {
            retention_ms: self.retention.as_millis().try_into().unwrap_or(u64::MAX),
            max_bytes: self.max_bytes,
        }
    }
}
