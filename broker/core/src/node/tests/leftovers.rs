//! What a node still holds, for tests that expect it to hold nothing.

use crate::node::Node;
use crate::router::Links;

impl Node {
    /// The kinds of state that should go with the network's last topic and subscription.
    pub fn leftovers(&self) -> Vec<&'static str> {
        let brokers = self.mesh.serving_peers().map(|(peer, ..)| peer);
        let mut tables = brokers
            .chain([self.me])
            .filter_map(|broker| self.catalogue.table(broker));
        let kinds = [
            ("ids", self.catalogue.id_count() > 0),
            ("tables", tables.any(|table| *table != Default::default())),
            ("subscriptions", self.router.subscriptions().count() > 0),
            ("commands", !self.pending.is_empty()),
            ("answers", !self.answers.is_empty()),
            ("departed clients", self.has_chores()),
            ("pauses", self.mesh.any_holds()),
        ];
        kinds
            .into_iter()
            .filter_map(|(kind, is_left)| is_left.then_some(kind))
            .collect()
    }
}
