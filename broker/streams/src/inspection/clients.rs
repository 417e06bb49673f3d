//! Listing this broker's clients.

use trefoil_core::model::{Principal, Refusal};
use trefoil_core::node::{Activity, Identity};

use super::{Inspector, Page, Query, SLICE};
use crate::hub::Hub;

impl Inspector {
    /// Oldest first. The search looks at names, protocols and addresses.
    pub async fn clients(
        &self,
        principal: &Principal,
        query: Query,
    ) -> Result<Page<(Identity, Activity)>, Refusal> {
        principal.may_administer("list the clients")?;
        let list = move |hub: &Hub, _: &Principal| {
            let (ids, mut found) = (hub.lock().node.clients().ids(), Vec::new());
            for slice in ids.chunks(SLICE) {
                let state = hub.lock();
                let all: Vec<_> = slice
                    .iter()
                    .map(|&id| state.node.clients().identity(id))
                    .collect();
                drop(state);
                found.extend(all.into_iter().flatten().filter(|it| is_found(&query, it)));
            }
            let page = query.page(ids.len(), found, |a, b| {
                (a.since, a.id).cmp(&(b.since, b.id))
            });
            let state = hub.lock();
            let complete = |it: &Identity| Some((it.clone(), state.node.activity(it.id)?));
            page.with(page.items.iter().filter_map(complete))
        };
        self.read(principal, list).await
    }
}

fn is_found(query: &Query, Identity { name, contact, .. }: &Identity) -> bool {
    query.finds([name, contact.protocol])
        || (contact.address).is_some_and(|address| query.finds([&*address.to_string()]))
}
