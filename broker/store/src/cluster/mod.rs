//! Who belongs to the storage cluster, which topics it has, and where the shards lie.
//!
//! | Module | Job |
//! |---|---|
//! | `local`, `founding`, `folder` | A store's way from dormant to member, and its data folder |
//! | `rejoining`, `high_water` | Folders that are empty, replaced or older copies |
//! | `roster`, `greeting`, `wire` | Which linked broker is which store, and what they say to each other |
//! | `metadata`, `machine`, `member`, `topics`, `definitions`, `layout` | The metadata group, and what is asked of it |
//! | `lease`, `grants` | How a broker shows that it knows all of the metadata |
//! | `plan`, `controller`, `retirement` | What the metadata's leader decides |
//! | `reconciling`, `room` | What each group's leader does about it |
//! | `health`, `contents`, `recovery` | What operators ask: how it stands, backups, and going on without a majority |

mod contents;
mod controller;
mod definitions;
mod folder;
mod founding;
mod grants;
mod greeting;
mod health;
mod high_water;
mod layout;
mod lease;
mod local;
mod machine;
mod member;
mod metadata;
mod plan;
mod reconciling;
mod recovery;
mod rejoining;
mod retirement;
mod room;
mod roster;
#[cfg(test)]
mod tests;
mod topics;
mod wire;

use std::time::Duration;

pub(crate) use local::Local;
pub use metadata::{MAX_PARTITIONS, MAX_TOPICS, RECOVERY_SEAL};
pub use wire::shows_founding;

use crate::supervisor::spawn_until;

/// How long a request waits for a majority. It spans an election.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long a peer may take over a call that needs no majority.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// How often a leader looks for something to put right.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);

fn stopping() -> crate::Error {
    crate::Error::Unavailable("the broker is stopping".into())
}

fn is_majority(part: usize, whole: usize) -> bool {
    part * 2 > whole
}
