//! Bounds the gRPC connections that are not links, such as those of health checks.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio_util::sync::CancellationToken;
use trefoil_core::locking::lock;

/// One more closes the oldest, since refusing it could keep a peer out.
const MAX_VISITORS: usize = 256;

/// For each, what closes it, and what is cancelled once it is a link or has ended.
#[derive(Default)]
pub struct Visitors(Mutex<VecDeque<(CancellationToken, CancellationToken)>>);

impl Visitors {
    /// Cancelling the result says that the connection has become a link.
    pub fn add(&self, hang_up: &CancellationToken) -> CancellationToken {
        let mut visitors = lock(&self.0);
        visitors.retain(|(_, visit)| !visit.is_cancelled());
        if visitors.len() >= MAX_VISITORS
            && let Some((oldest, _)) = visitors.pop_front()
        {
            oldest.cancel();
        }
        let visit = hang_up.child_token();
        visitors.push_back((hang_up.clone(), visit.clone()));
        visit
    }
}
