//! Looking definitions up, and having their keepers change them.
//!
//! The store keeps what is durable, a memory topic's home keeps that topic's, and a transient pin is
//! kept where it was made, or by those that have outlived that broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::watch;
use trefoil_core::catalogue::{Catalogue, Keeper};
use trefoil_core::model::{
    BrokerId, Definition, Edit, Incarnation, Map, MemoryLimits, Principal, Refusal, Statement,
    Subject, TopicId,
};

use super::wire::{self, Answer};
use super::{Pending, Stored, ready};
use crate::hub::Service;

pub(super) const SERVICE: Service = Service {
    name: "define",
    server: "the broker that keeps the exchange or queue",
};

/// So many statements go to a keeper in one request.
const MAX_STATEMENTS: usize = 512;

impl Stored {
    /// Sets and removes definitions, and answers once every reachable broker acts on them. Nothing
    /// is changed unless all are valid, but one keeper can fail where another succeeds.
    pub fn define(&self, principal: &Principal, edits: Vec<Edit>) -> Pending<()> {
        let sorted = self.sort_by_keeper(principal, &edits, self.hub.lock().node.catalogue());
        let sorted = match sorted {
            Ok(sorted) => sorted,
            Err(refusal) => return ready(Err(refusal)),
        };
        let mut asked = Vec::new();
        for (keeper, statements) in sorted {
            let parts = statements.chunks(MAX_STATEMENTS);
            asked.extend(parts.map(|part| self.ask_keeper(keeper, part)));
        }
        (join_all(asked).map(|answers| answers.into_iter().collect())).boxed()
    }

    /// For one who finds a durable topic or definition made already: its maker may not have been
    /// answered yet. Completes once no broker that lacks it acknowledges messages as stored.
    pub async fn enforce(&self) {
        self.storage().enforce().await;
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
            hub.visit(|node| node.claim_kept_log(&id, limits, &attributes, hub.uptime()))
        });
        Box::pin(async move {
            let ours = claimed?;
            let confirmed = hub.confirm().await;
            hub.visit(|node| match node.catalogue().stored(&id) {
                Some(topic) if Some(topic.incarnation) != ours => Ok(false),
                Some(_) if confirmed.is_ok() => Ok(true),
                Some(topic) => node
                    .delete_log(&topic, hub.uptime())
                    .and(Err(Refusal::Unconfirmed)),
                None if node.catalogue().holder(&id).is_some() => Err(Refusal::Exists(id)),
                None => Err(Refusal::NoSuchTopic(id)),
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

    /// Those whose source is exactly this id or pattern.
    pub fn bindings_from(&self, source: &TopicId) -> Vec<Definition> {
        self.hub.lock().node.catalogue().bindings_from(source)
    }

    pub fn bindings_to(&self, target: &TopicId) -> Vec<Definition> {
        self.hub.lock().node.catalogue().bindings_to(target)
    }

    /// Rises when a definition or a stored topic comes, changes or goes.
    pub fn watch_definitions(&self) -> watch::Receiver<u64> {
        self.hub.definition_news.subscribe()
    }

    /// Changes this broker's table.
    pub(super) fn keep(&self, statements: Vec<Statement>) -> Pending<Answer> {
        let (hub, kept) = (
            self.hub.clone(),
            self.hub.visit(|node| node.define(statements)),
        );
        Box::pin(async move {
            kept?;
            hub.confirm().await.map(|()| Answer::Done)
        })
    }

    fn ask_keeper(&self, keeper: Keeper, statements: &[Statement]) -> Pending<()> {
        let broker = match keeper {
            Keeper::Store => return self.storage().define(statements),
            Keeper::Broker(broker) => broker,
        };
        let request = vec![wire::put_define(statements)];
        self.hub.ask(broker, SERVICE, request).map_ok(drop).boxed()
    }

    pub(super) fn answer_as_keeper(
        self: Arc<Self>,
        _: BrokerId,
        body: Bytes,
    ) -> Pending<Vec<Bytes>> {
        match wire::parse_define(body) {
            Ok(statements) => self.keep(statements).map_ok(|_| Vec::new()).boxed(),
            Err(refusal) => ready(Err(refusal)),
        }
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
                (Some(pin), _) if subject.is_pin() => {
                    if pin.is_durable {
                        keepers = vec![Keeper::Store];
                    } else if keepers.is_empty() {
                        keepers.push(Keeper::Broker(self.hub.id));
                    }
                    Incarnation::OPEN
                }
                (None, _) if subject.is_pin() => Incarnation::OPEN,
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
