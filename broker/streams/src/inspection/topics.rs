//! Listing the network's topics.

use trefoil_core::catalogue::{Catalogue, Holder};
use trefoil_core::model::{Principal, Refusal, TopicId, TopicInfo};

use super::{Inspector, ListPage, Query, scan};
use crate::hub::Hub;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Live,
    Memory,
    Durable,
}

#[derive(Debug, Clone)]
pub enum TopicFilter {
    All,
    Storage(Storage),
    /// Memory topics and durable ones, but for those of queues.
    Stored,
    Id(TopicId),
}

impl TopicFilter {
    fn passes(&self, id: &TopicId, holder: &Holder) -> bool {
        let storage = match holder {
            Holder::Durable(_) => Storage::Durable,
            _ if holder.stored().is_some() => Storage::Memory,
            _ => Storage::Live,
        };
        match self {
            Self::All => true,
            Self::Storage(wanted) => storage == *wanted,
            Self::Stored => storage != Storage::Live && !id.is_queue(),
            Self::Id(wanted) => id == wanted,
        }
    }
}

impl Inspector {
    /// By id. The search looks at ids, names and owners.
    pub async fn topics(
        &self,
        principal: &Principal,
        filter: TopicFilter,
        query: Query,
    ) -> Result<ListPage<TopicInfo>, Refusal> {
        let list = move |hub: &Hub, principal: &Principal| {
            let (mut total, mut found) = (0, Vec::new());
            let read = |catalogue: &Catalogue, slice| {
                let topics = catalogue.topics_in(slice);
                topics.map(|(id, holder)| (id.clone(), holder)).collect()
            };
            scan(hub, Catalogue::id_count, read, |(id, holder)| {
                if !principal.may_list(&id) {
                    return;
                }
                total += 1;
                if filter.passes(&id, &holder) && is_found(&query, &id, &holder) {
                    found.push(id);
                }
            });
            let page = query.page(total, found, TopicId::cmp);
            let state = hub.lock();
            page.with((page.items.iter()).filter_map(|id| state.node.catalogue().describe(id)))
        };
        self.read(principal, list).await
    }
}

fn is_found(query: &Query, id: &TopicId, holder: &Holder) -> bool {
    match holder {
        Holder::Claimed(claim) if holder.is_owned() => {
            query.finds([id.as_str(), &claim.name, &claim.publisher])
        }
        Holder::Claimed(claim) => query.finds([id.as_str(), &claim.name]),
        _ => query.finds([id.as_str()]),
    }
}
