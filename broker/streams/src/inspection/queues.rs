//! Listing exchanges, queues and the bindings between them.

use std::collections::BTreeSet;
use std::sync::Arc;

use trefoil_core::catalogue::Catalogue;
use trefoil_core::model::{
    Definition, Map, Message, Principal, Refusal, Set, Subject, TopicId, Via,
};
use trefoil_core::router::bound_targets;

use super::{Inspector, ListPage, Query, scan};
use crate::hub::Hub;
use crate::queues::{self, Exchange, Queue, QueueBinding, VirtualHost};

/// Visits those of one host, or of all, that name only topics which the principal may list. A binding that several users
/// have made comes once.
fn definitions(
    hub: &Hub,
    principal: &Principal,
    host: Option<&VirtualHost>,
    mut visit: impl FnMut(Definition),
) {
    let mut seen = Set::default();
    let read = |catalogue: &Catalogue, slice| catalogue.definitions_in(slice).collect();
    scan(
        hub,
        Catalogue::defined_topic_count,
        read,
        |it: Definition| {
            let source = it.binding().map(|binding| &binding.source);
            if host.is_none_or(|host| host.prefix() == it.subject.topic().split_host().0)
                && principal.may_list(it.subject.topic())
                && source.is_none_or(|id| principal.may_list(id))
                && QueueBinding::of(&it)
                    .is_none_or(|asked| !it.value.is_empty() || seen.insert(asked))
            {
                visit(it);
            }
        },
    );
}

impl Inspector {
    /// The names of the first virtual hosts in which the principal can see something, and `/`.
    pub async fn hosts(&self, principal: &Principal) -> Result<Vec<String>, Refusal> {
        let list = |hub: &Hub, principal: &Principal| {
            let mut names = BTreeSet::new();
            definitions(hub, principal, None, |definition| {
                names.insert(
                    VirtualHost::of(definition.subject.topic())
                        .name()
                        .into_owned(),
                );
            });
            let others = names.into_iter().filter(|name| name != "/");
            (["/".to_owned()]
                .into_iter()
                .chain(others.take(Query::MAX_LIMIT)))
            .collect()
        };
        self.read(principal, list).await
    }

    /// How many queues get a message that is published on this topic now.
    pub fn queues_taking(&self, id: &TopicId, via: Via, message: Message) -> usize {
        let hub = &self.stored.hub;
        let targets = hub.catalogue(|it| bound_targets(id, hub.id, it, via, message));
        targets
            .iter()
            .chain([id])
            .filter(|it| it.is_queue())
            .count()
    }

    /// By name, each with the number of its bindings.
    pub async fn exchanges(
        &self,
        principal: &Principal,
        host: VirtualHost,
        query: Query,
    ) -> Result<ListPage<(Arc<str>, Exchange, usize)>, Refusal> {
        let list = move |hub: &Hub, principal: &Principal| {
            let mut all: Vec<_> = Exchange::all_built_in(&host).collect();
            let mut bindings = Map::<_, usize>::default();
            definitions(hub, principal, Some(&host), |definition| {
                if let Subject::Pin(id) = &definition.subject {
                    all.extend(
                        Exchange::of_pin(&definition)
                            .map(|it| (queues::exchange_name(id).into(), it)),
                    );
                } else if let Some(binding) = QueueBinding::of(&definition) {
                    *bindings.entry(binding.exchange).or_default() += 1;
                }
            });
            let total = all.len();
            all.retain(|(name, _)| query.finds([&**name]));
            let page = query.page(total, all, |a, b| a.0.cmp(&b.0));
            page.with(page.items.iter().cloned().map(|(name, exchange)| {
                let bindings = bindings.get(&name).copied().unwrap_or(0);
                (name, exchange, bindings)
            }))
        };
        self.read(principal, list).await
    }

    /// By name, each with the number of its bindings.
    pub async fn queues(
        &self,
        principal: &Principal,
        host: VirtualHost,
        query: Query,
    ) -> Result<ListPage<(Queue, usize)>, Refusal> {
        let list = move |hub: &Hub, principal: &Principal| {
            let (mut all, mut bindings) = (Vec::new(), Map::<_, usize>::default());
            definitions(hub, principal, Some(&host), |definition| {
                if let Subject::Attributes(id) = &definition.subject {
                    all.extend(queues::queue_name(id).map(Arc::<str>::from));
                } else if let Some(binding) = QueueBinding::of(&definition) {
                    *bindings.entry(binding.queue).or_default() += 1;
                }
            });
            let total = all.len();
            all.retain(|name| query.finds([&**name]));
            let page = query.page(total, all, Arc::cmp);
            let state = hub.lock();
            page.with(page.items.iter().filter_map(|name| {
                let queue = Queue::at(state.node.catalogue(), &host.queue_topic(name).ok()?)?;
                Some((queue, bindings.get(name).copied().unwrap_or(0)))
            }))
        };
        self.read(principal, list).await
    }

    /// By exchange, queue and key. The search looks at all three.
    pub async fn bindings(
        &self,
        principal: &Principal,
        host: VirtualHost,
        is_wanted: impl Fn(&QueueBinding) -> bool + Send + 'static,
        query: Query,
    ) -> Result<ListPage<QueueBinding>, Refusal> {
        let list = move |hub: &Hub, principal: &Principal| {
            let mut all = Vec::new();
            definitions(hub, principal, Some(&host), |definition| {
                all.extend(QueueBinding::of(&definition))
            });
            let total = all.len();
            all.retain(|it| {
                let key = String::from_utf8_lossy(&it.key);
                is_wanted(it) && query.finds([&*it.exchange, &it.queue, &key])
            });
            query.page(total, all, QueueBinding::cmp)
        };
        self.read(principal, list).await
    }
}
