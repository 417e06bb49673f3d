//! Backups: all that is stored, as one stream of bytes.
//!
//! A backup first has every broker stop freeing what tables no longer need. It then notes where each
//! table ends, and after that where each partition does, and reads up to there. So no group in it is
//! ahead of its log, and a message that moves between queues meanwhile is in at least one.

mod format;
mod reading;
mod restoring;
mod selection;

use std::sync::Arc;
use std::time::Duration;

use super::Operations;
use crate::hub::{Service, ready};

const HOLD: Service<Duration, ()> = Service::new("backup", "that broker");
/// The most in one message of the stream.
const CHUNK_BYTES: usize = 1 << 20;

pub(super) fn serve(this: &Arc<Operations>) {
    this.hub.serve(&HOLD, this, |this, _, time| {
        this.stored.hold_for_backup(time);
        ready(Ok(()))
    });
}
