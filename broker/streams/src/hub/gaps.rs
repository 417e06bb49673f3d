//! Tells the reader of a stored topic when its log is found to lack messages.

use std::sync::Arc;

use tokio::sync::watch;
use trefoil_core::model::TopicId;

use super::Hub;

pub struct GapWatch {
    hub: Arc<Hub>,
    id: TopicId,
    news: watch::Receiver<()>,
    known: u64,
}

impl GapWatch {
    /// An earlier gap counts if no reader at this broker has been told of it.
    pub fn new(hub: &Arc<Hub>, id: TopicId) -> Self {
        let mut news = hub.gap_news.subscribe();
        news.mark_changed();
        Self {
            known: hub.lock().node.told_gaps_in(&id),
            hub: hub.clone(),
            id,
            news,
        }
    }

    /// Completes once for each new gap, or for several together. It may be cancelled.
    pub async fn next(&mut self) {
        // The sender lives as long as the hub.
        while self.news.changed().await.is_ok() {
            let count = self.hub.lock().node.tell_gaps_in(&self.id);
            if std::mem::replace(&mut self.known, count) < count {
                return;
            }
        }
    }
}
