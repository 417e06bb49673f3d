//! How often each stored topic's log has been found to lack messages.

use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;
use trefoil_core::model::{ClientId, Loss, Map, NoticeKind, Refusal, TopicId};
use trefoil_core::node::Node;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Gaps {
    /// Each with how many of them a consumer here has been told of.
    counts: Map<TopicId, (u64, u64)>,
    /// Changes with each new one.
    pub news: watch::Sender<()>,
    next_warning: Duration,
}

impl Gaps {
    /// A new consumer has not missed these.
    pub fn told(&self, id: &TopicId) -> u64 {
        self.counts.get(id).map_or(0, |(_, told)| *told)
    }

    /// A consumer is about to be told of them all. Answers their count.
    pub fn tell(&mut self, id: &TopicId) -> u64 {
        self.counts.get_mut(id).map_or(0, |(count, told)| {
            *told = *count;
            *count
        })
    }

    pub(super) fn note(&mut self, node: &Node, id: &TopicId) {
        if node.catalogue().stored(id).is_some() {
            self.counts.entry(id.clone()).or_default().0 += 1;
            self.news.send_replace(());
        }
    }

    pub(super) fn forget(&mut self, id: &TopicId) {
        self.counts.swap_remove(id);
    }

    /// So many messages that were acknowledged before they were stored have failed.
    pub fn lose_accepted(
        &mut self,
        node: &mut Node,
        writer: Option<ClientId>,
        (id, count): (&TopicId, u64),
        why: &Refusal,
    ) {
        node.router().count_drops(count);
        if let Some(writer) = writer.filter(|&it| node.clients().principal(it).is_some()) {
            node.tell(writer, id, NoticeKind::Missed(count));
        }
        if node.clock().uptime >= self.next_warning {
            self.next_warning = node.clock().uptime + WARNING_INTERVAL;
            warn!("messages for {id:?} were acknowledged early, and may not be stored: {why}");
        }
        node.report_loss(Loss::Log(id.clone()));
    }
}
