//! Tells each broker how much the users that have limits use at the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use trefoil_core::model::{Map, Principal, TopicId};

use super::Operations;
use crate::access::{Quota, Usage};
use crate::hub::{Service, ready};

const SERVICE: Service<bool, BTreeMap<Arc<str>, Usage>> = Service::new("usage", "that broker");
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn serve(this: &Arc<Operations>) {
    if !this.hub.access.has_users() {
        return;
    }
    this.hub.serve(&SERVICE, this, |this, _, _| {
        let all = this
            .quotas()
            .into_iter()
            .map(|(user, quota)| (user.name, quota.usage()));
        ready(Ok(all.filter(|(_, it)| *it != Usage::default()).collect()))
    });
    this.hub.spawn(this.clone().keep_sharing_usage());
}

impl Operations {
    fn quotas(&self) -> Vec<(Principal, Arc<Quota>)> {
        self.hub
            .access
            .gate()
            .map(|it| it.accounts.quotas())
            .unwrap_or_default()
    }

    async fn keep_sharing_usage(self: Arc<Self>) {
        loop {
            sleep(INTERVAL).await;
            let quotas = self.quotas();
            if quotas.is_empty() {
                continue;
            }
            let ask = async |peer| {
                Some((
                    peer,
                    timeout(INTERVAL, self.hub.ask(peer, &SERVICE, true))
                        .await
                        .ok()?
                        .ok()?,
                ))
            };
            let answers = join_all(self.hub.members().serving().map(ask)).await;
            for (user, quota) in &quotas {
                let reports = answers
                    .iter()
                    .flatten()
                    .map(|(peer, all)| (*peer, all.get(&user.name).copied().unwrap_or_default()));
                quota.hear(Map::from_iter(reports), self.hub.uptime());
            }
            if quotas
                .iter()
                .any(|(_, it)| it.limits.stored_bytes.is_some())
            {
                let this = self.clone();
                drop(tokio::task::spawn_blocking(move || this.measure_stored(&quotas)).await);
            }
        }
    }

    /// A user is charged for the durable topics and queues that it may publish to, or has bound.
    fn measure_stored(&self, quotas: &[(Principal, Arc<Quota>)]) {
        let sizes = self
            .stored
            .store()
            .map(|it| it.led_topics())
            .unwrap_or_default();
        let sizes = sizes.into_iter().filter_map(|(id, bytes)| {
            let id = TopicId::plain(id.as_bytes())
                .ok()
                .filter(|it| !it.is_reserved())?;
            let bindings = self.stored.bindings_to(&id);
            let makers =
                Vec::from_iter(bindings.iter().filter_map(|it| it.binding()?.maker.clone()));
            Some((id, makers, bytes))
        });
        let sizes = Vec::from_iter(sizes);
        for (user, quota) in quotas
            .iter()
            .filter(|(_, it)| it.limits.stored_bytes.is_some())
        {
            let own = sizes.iter().filter(|(id, makers, _)| {
                makers.contains(&user.name) || user.has_publish_right(id)
            });
            quota.set_stored_bytes(own.map(|(.., bytes)| bytes).sum());
        }
    }
}
