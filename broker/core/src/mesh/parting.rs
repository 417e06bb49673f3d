//! What is known of a session that has ended, from which the core judges who has missed messages.

use std::time::Duration;

use super::frames::SessionFrame;
use crate::model::Run;
use crate::router::records;

/// A broker echoes a peer's heartbeats only while that has reported frames within this time.
pub(super) const ECHO_PROGRESS: Duration = Duration::from_secs(1);
/// So it keeps the session for this long after a heartbeat that it has echoed: the time after which
/// it gives a peer up, less the above and less one tick of its clock.
const KEPT_FOR: Duration = Duration::from_millis(3500);

#[derive(Debug)]
pub struct Parting {
    /// The peer said that it was stopping, behind all that it had accepted.
    pub has_stopped: bool,
    /// When we sent the last heartbeat that the peer echoed.
    pub(super) echoed_at: Duration,
    /// The frames that it may not have received, with their numbers.
    pub(super) unreported: Vec<(u64, SessionFrame)>,
}

impl Parting {
    /// Whether the peer cannot have taken us for silent yet, in a session that began then.
    pub fn was_kept(&self, began_at: Duration, now: Duration) -> bool {
        now < self.echoed_at.max(began_at) + KEPT_FOR
    }

    /// Whether our gap is among the frames that it may not have received.
    pub fn lacks_gap(&self) -> bool {
        (self.unreported.iter()).any(|(_, frame)| matches!(frame, SessionFrame::Gap(_)))
    }

    /// Visits the messages among them, by the run and with the number of its frame.
    pub fn visit_runs(&self, mut visit: impl FnMut(u64, &Run)) {
        for (number, frame) in &self.unreported {
            if let SessionFrame::Batch(_, pieces) = frame {
                let source = pieces.concat().into();
                let runs = records::parse(&source).into_iter().flat_map(|it| it.runs);
                runs.for_each(|run| visit(*number, &run));
            }
        }
    }
}
