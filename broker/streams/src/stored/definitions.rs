//! Looking definitions up, and having their keepers change them.
//!
//! The store keeps what is durable, a memory topic's home keeps that topic's, and a transient pin is
//! kept where it was made, or by those that have outlived that broker.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use trefoil_core::catalogue::{Catalogue, Keeper};
use trefoil_core::model::{
    Capture, Definition, Edit, Incarnation, Map, MemoryLimits, Principal, Refusal, Statement,
    Subject, TopicId,
};

use super::{Stored, after};
use crate::hub::{Hub, Pending, Service};

const SERVICE: Service<Vec<Statement>, ()> =
    Service::new("define", "the broker that keeps the exchange or queue");
/// So many statements go to a keeper in one request.
const MAX_STATEMENTS: usize = 512;

/// Lets peers change this broker's table.
pub(super) fn serve(hub: &Arc<Hub>) {
    hub.serve(&SERVICE, hub, |hub, _, statements| {
        let defined = hub.visit(|engine| engine.node.definitions().define(statements));
        after(defined, |()| Box::pin(async move { hub.confirm().await }))
    });
}

impl Stored {
    /// Sets and removes definitions, and answers once every reachable broker acts on them. Nothing
    /// is changed unless all are valid, but one keeper can fail where another succeeds.
    pub fn define(&self, principal: &Principal, edits: Vec<Edit>) -> Pending<()> {
        let sorted = (self.hub).catalogue(|it| self.sort_by_keeper(principal, &edits, it));
        after(sorted, |sorted| {
            let parts = (sorted.iter())
                .flat_map(|(keeper, all)| repeat(keeper).zip(all.chunks(MAX_STATEMENTS)));
            let asked = parts.map(|(keeper, part)| match *keeper {
                Keeper::Store => self.in_storage(|storage| storage.define(part)),
                Keeper::Broker(broker) => self.hub.ask(broker, &SERVICE, part.to_vec()),
            });
            (join_all(asked).map(|answers| answers.into_iter().collect())).boxed()
        })
    }

    /// For one who finds a durable topic or definition made already: its maker may not have been
    /// answered yet. Completes once no broker that lacks it acknowledges messages as stored.
    pub async fn enforce(&self) {
        if let Some(storage) = self.storage.get() {
            storage.enforce().await;
        }
    }

    /// Creates a memory topic here, which is kept while it is empty and unused, and says whether
    /// it is new. If it is not, a stored topic has the id. A live one that has it `Exists`.
    pub fn create_memory(
        &self,
        principal: &Principal,
        id: &TopicId,
        limits: MemoryLimits,
        attributes: Bytes,
    ) -> Pending<bool> {
        let (hub, id) = (self.hub.clone(), id.clone());
        let claimed = principal.may_write(&id).and_then(|()| {
            hub.visit(|engine| engine.claim_kept_log(&id, limits, &attributes, hub.uptime()))
        });
        Box::pin(async move {
            let ours = claimed?;
            let confirmed = hub.confirm().await;
            hub.visit(|engine| match engine.node.catalogue().holder(&id) {
                None => Err(Refusal::NoSuchTopic(id)),
                Some(holder) => match holder.as_stored(&id) {
                    None => Err(Refusal::Exists(id)),
                    topic if topic != ours => Ok(false),
                    Some(_) if confirmed.is_ok() => Ok(true),
                    Some(it) => {
                        (engine.delete_log(&it, hub.uptime())).and(Err(Refusal::Unconfirmed))
                    }
                },
            })
        })
    }

    pub fn definition(&self, subject: &Subject) -> Option<Definition> {
        self.hub.lock().node.catalogue().definition(subject)
    }

    pub fn pins(&self) -> Vec<Definition> {
        self.hub.lock().node.catalogue().pins()
    }

    pub fn all_attributes(&self) -> Vec<Definition> {
        self.hub.lock().node.catalogue().all_attributes()
    }

    pub fn bindings(&self) -> Vec<Definition> {
        self.hub.lock().node.catalogue().bindings()
    }

    /// Those that clients have made, and whose source is exactly this id or pattern.
    pub fn bindings_from(&self, source: &TopicId) -> Vec<Definition> {
        let mut all = self.hub.lock().node.catalogue().bindings_from(source);
        all.retain(|it| it.binding().is_some_and(|it| !it.is_capture()));
        all
    }

    /// Whether some topic captures this id.
    pub fn is_captured(&self, id: &TopicId) -> bool {
        let mut is_captured = false;
        self.hub
            .catalogue(|it| it.bindings_covering(id, |it| is_captured |= it.is_capture()));
        is_captured
    }

    /// Checks that a principal may have `target` capture these ids or patterns.
    pub(super) fn capture(
        &self,
        principal: &Principal,
        target: &TopicId,
        sources: &[String],
    ) -> Result<Capture, Refusal> {
        if sources.len() > Capture::MAX_SOURCES {
            return Err(Refusal::Invalid(format!(
                "a topic captures at most {} ids or patterns",
                Capture::MAX_SOURCES
            )));
        }
        let check = |text: &String| {
            let source = TopicId::or_pattern(text.as_bytes())?;
            if source.is_reserved() {
                return Err(Refusal::Reserved(source));
            }
            if source == *target {
                return Err(Refusal::Invalid(format!(
                    "topic {target:?} cannot capture itself"
                )));
            }
            principal.may_read(target)?;
            self.may_read(principal, &source).map(|()| source)
        };
        let sources = sources
            .iter()
            .map(check)
            .collect::<Result<BTreeSet<_>, _>>()?;
        Ok(Capture {
            sources: Vec::from_iter(sources),
            maker: principal.maker(),
        })
    }

    pub fn bindings_to(&self, target: &TopicId) -> Vec<Definition> {
        self.hub.lock().node.catalogue().bindings_to(target)
    }

    /// Tells when a definition or a stored topic comes, changes or goes.
    pub fn watch_definitions(&self) -> watch::Receiver<()> {
        self.hub.definition_news.subscribe()
    }

    fn sort_by_keeper(
        &self,
        principal: &Principal,
        edits: &[Edit],
        catalogue: &Catalogue,
    ) -> Result<BTreeMap<Keeper, Vec<Statement>>, Refusal> {
        // The last word on a subject counts.
        let edits = edits.iter().map(|edit| match edit {
            Edit::Set(definition) => (&definition.subject, Some(definition)),
            Edit::Remove(subject) => (subject, None),
        });
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for (subject, wanted) in edits.collect::<Map<_, _>>() {
            let id = subject.topic();
            principal.may_write(id)?;
            if let Some(binding) = wanted.and_then(Definition::binding) {
                catalogue.check_reader(principal, &binding.source)?;
            }
            let mut keepers: Vec<_> = catalogue.keepers(subject).collect();
            let incarnation = match (wanted, catalogue.stored(id)) {
                (Some(pin), _) if subject.stands_alone() => {
                    if pin.is_durable {
                        keepers = vec![Keeper::Store];
                    } else if keepers.is_empty() {
                        keepers.push(Keeper::Broker(self.hub.id));
                    }
                    Incarnation::OPEN
                }
                (None, _) if subject.stands_alone() => Incarnation::OPEN,
                (_, Some(topic)) => {
                    let home = catalogue.claim(id, topic.incarnation);
                    keepers =
                        vec![home.map_or(Keeper::Store, |it| Keeper::Broker(it.stamp.broker))];
                    topic.incarnation
                }
                (None, None) => continue,
                (Some(_), None) if catalogue.holder(id).is_some() => {
                    return Err(Refusal::NotStored(id.clone()));
                }
                (Some(_), None) => return Err(Refusal::NoSuchTopic(id.clone())),
            };
            let statement = Statement::new(subject, incarnation, wanted.map(|it| &it.value[..]))?;
            for keeper in keepers {
                sorted.entry(keeper).or_default().push(statement.clone());
            }
        }
        catalogue.check_room_for(sorted.values().flatten())?;
        Ok(sorted)
    }
}
