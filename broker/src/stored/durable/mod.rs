//! Durable topics: this broker's store, in the words that the rest of the broker uses.

mod host;
mod jobs;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Shared, join_all};
use futures_util::{FutureExt, TryFutureExt};
use prost::Message;
use tokio::time::{sleep, timeout};
use tracing::warn;
use trefoil_log::{Append, Limits, Page, Start};
use trefoil_proto::address::Address;
use trefoil_store::{self as store, Edit, Error, Partition, PeerId, Settings, Store, TopicKey};

use super::{NO_MESSAGES, PartitionDetails, Pending, Stored, StoredTopic, Tenure, ready};
use crate::model::{BrokerId, DurableSettings, Refusal, Statement, TopicId};
use host::BrokerHost;

/// How long a description waits for a partition's leader.
const BOUNDS_TIMEOUT: Duration = Duration::from_secs(2);
const JOIN_INTERVAL: Duration = Duration::from_millis(5);

/// Empty until the broker is given a folder.
#[derive(Default)]
pub struct Durable(OnceLock<Opened>);

struct Opened {
    store: Store,
    host: Arc<BrokerHost>,
    /// Closes the store, the first time that it is awaited.
    closing: Shared<BoxFuture<'static, ()>>,
}

impl Stored {
    /// Opens the data folder, and puts its topics in the catalogue.
    pub async fn open(&self, folder: PathBuf) -> Result<(), Error> {
        let taken = || Error::Invalid("this broker has a data folder already".into());
        if self.store().is_some() {
            return Err(taken());
        }
        let host = BrokerHost::start(self.hub.clone());
        if let Some(address) = self.address.get() {
            host.listen_at(address.clone());
        }
        let store = Store::open(store::Config::new(folder), host.clone()).await?;
        let closing = close(store.clone()).boxed().shared();
        // A broker that is dropped lets go of its folder too.
        let (stopped, close) = (self.hub.stopped.clone(), closing.clone());
        tokio::spawn(stopped.cancelled_owned().then(|()| close));
        self.hub.spawn(jobs::run(self.hub.clone(), store.clone()));
        let opened = Opened {
            store,
            host,
            closing,
        };
        self.durable.0.set(opened).map_err(|_| taken())
    }

    /// The store, if this broker has a data folder.
    pub fn store(&self) -> Option<&Store> {
        let opened = self.durable.0.get()?;
        opened.host.refresh();
        Some(&opened.store)
    }

    /// The broker listens, and has begun to join. Its clients wait until it knows the durable topics.
    pub fn join_at(&self, address: &Address) {
        let address = self.address.get_or_init(|| address.to_string().into());
        let Some(Opened { store, host, .. }) = self.durable.0.get() else {
            return;
        };
        host.listen_at(address.clone());
        let (hub, store, host) = (self.hub.clone(), store.clone(), host.clone());
        self.hub.spawn(async move {
            while hub.lock().node.is_looking_for_peers() {
                sleep(JOIN_INTERVAL).await;
            }
            host.refresh();
            if let Err(error) = store.ready().await {
                warn!("serving clients without knowing the durable topics: {error}");
            }
            hub.visit(|node| node.awaits_store = false);
        });
    }
}

async fn close(store: Store) {
    if let Err(error) = store.shutdown().await {
        warn!("the data folder was not closed in order: {error}");
    }
}

impl Durable {
    /// Starts a request about a topic, and puts its error into the broker's words.
    fn ask<T: Send + 'static>(
        &self,
        id: &TopicId,
        start: impl FnOnce(&Store) -> store::Pending<T>,
    ) -> Pending<T> {
        let Some(opened) = self.0.get() else {
            let why = "this broker was given no data folder, so it has no durable topics";
            return ready(Err(Refusal::Invalid(why.into())));
        };
        let (answer, id) = (start(&opened.store), id.clone());
        answer.map_err(move |error| refusal_of(&id, error)).boxed()
    }

    /// What to say of an id that the catalogue lacks: a minority cannot know that it is unused.
    pub fn missing(&self, id: &TopicId) -> Refusal {
        let doubt = self
            .0
            .get()
            .and_then(|opened| opened.store.check_current().err());
        refusal_of(id, doubt.unwrap_or(Error::NoSuchTopic))
    }

    pub fn create(&self, id: &TopicId, settings: DurableSettings) -> Pending<bool> {
        // Whether storage may be founded depends on who is known now.
        self.0.get().inspect(|opened| opened.host.refresh());
        let settings = Settings {
            partitions: settings.partitions,
            retention: settings.retention,
            retention_bytes: settings.retention_bytes,
        };
        let created = self.ask(id, |store| store.create(id.as_str(), settings));
        created.map_ok(|(_, is_new)| is_new).boxed()
    }

    pub fn define(&self, statements: &[Statement]) -> Pending<()> {
        let Some(first) = statements.first() else {
            return ready(Ok(()));
        };
        self.0.get().inspect(|opened| opened.host.refresh());
        let definitions = statements.iter().map(|it| store::Definition {
            topic: (!it.subject.is_pin()).then_some(TopicKey(it.incarnation.0)),
            name: it.subject.to_wire().encode_to_vec().into(),
            value: it.value.clone(),
        });
        self.ask(first.subject.topic(), |store| {
            store.define(definitions.collect())
        })
    }

    pub fn delete(&self, topic: &StoredTopic) -> Pending<()> {
        self.ask(&topic.id, |store| store.delete(key_of(topic)))
    }

    pub fn partitions(&self, topic: &StoredTopic) -> Pending<Vec<PartitionDetails>> {
        let describe = |store: &Store, partition| {
            let placement = store.placement(partition);
            let read = |_| store.read(partition, Start::Latest, NO_MESSAGES, Duration::ZERO);
            let page = placement.leader.as_ref().map(read);
            async move {
                let page = match page {
                    Some(page) => timeout(BOUNDS_TIMEOUT, page)
                        .await
                        .ok()
                        .and_then(Result::ok),
                    None => None,
                };
                let leader = placement.leader.filter(|_| page.is_some());
                PartitionDetails {
                    leader: leader.map(|leader| leader.address),
                    replicas: placement.replicas,
                    bounds: page.unwrap_or_default().bounds,
                }
            }
        };
        self.ask(&topic.id, |store| {
            let all = (0..topic.partitions).map(|number| describe(store, partition(topic, number)));
            join_all(all).map(Ok).boxed()
        })
    }

    pub fn append(&self, topic: &StoredTopic, number: u32, append: Append) -> Pending<Option<u64>> {
        self.ask(&topic.id, |store| {
            store.append(partition(topic, number), append)
        })
    }

    pub fn read(
        &self,
        topic: &StoredTopic,
        number: u32,
        start: Start,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page> {
        self.ask(&topic.id, |store| {
            store.read(partition(topic, number), start, limits, wait)
        })
    }

    pub fn trim(&self, topic: &StoredTopic, number: u32, offset: u64) -> Pending<()> {
        self.ask(&topic.id, |store| {
            store.trim(partition(topic, number), offset)
        })
    }

    pub fn home(&self, topic: &StoredTopic) -> Option<BrokerId> {
        let leader = self.0.get()?.store.placement(partition(topic, 0)).leader?;
        Some(BrokerId(leader.id.0))
    }

    pub fn tenure(&self, topic: &StoredTopic) -> Option<Tenure> {
        Some(Tenure(self.0.get()?.store.tenure(key_of(topic))?.0))
    }

    pub fn load_table(&self, topic: &StoredTopic) -> Pending<(Tenure, Vec<(Bytes, Bytes)>)> {
        let table = self.ask(&topic.id, |store| store.load_table(key_of(topic)));
        table
            .map_ok(|(tenure, rows)| (Tenure(tenure.0), rows))
            .boxed()
    }

    pub fn edit_table(
        &self,
        topic: &StoredTopic,
        tenure: Tenure,
        edits: Vec<(Bytes, Option<Bytes>)>,
    ) -> Pending<()> {
        let edits = edits.into_iter().map(|(key, value)| Edit { key, value });
        self.ask(&topic.id, |store| {
            store.edit_table(key_of(topic), store::Tenure(tenure.0), edits.collect())
        })
    }

    pub fn answer(&self, from: BrokerId, request: Bytes) -> Option<BoxFuture<'static, Vec<Bytes>>> {
        Some(self.0.get()?.store.answer(PeerId(from.0), request))
    }

    pub async fn shutdown(&self) {
        if let Some(opened) = self.0.get() {
            opened.closing.clone().await;
        }
    }
}

fn key_of(topic: &StoredTopic) -> TopicKey {
    TopicKey(topic.incarnation.0)
}

fn partition(topic: &StoredTopic, number: u32) -> Partition {
    let topic = key_of(topic);
    Partition { topic, number }
}

fn refusal_of(id: &TopicId, error: Error) -> Refusal {
    match error {
        Error::NoSuchTopic => Refusal::NoSuchTopic(id.clone()),
        Error::Exists => Refusal::Exists(id.clone()),
        Error::Unavailable(why) => Refusal::Unavailable(why),
        Error::Disk(why) => Refusal::Disk(why),
        Error::OutOfSequence { expected } => Refusal::OutOfSequence { expected },
        Error::Deposed => Refusal::Deposed,
        Error::Invalid(why) => Refusal::Invalid(why),
    }
}
