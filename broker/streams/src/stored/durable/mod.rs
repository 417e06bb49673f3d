//! Durable topics: this broker's store, in the words that the rest of the broker uses.

mod host;
mod sites;

pub use sites::Site;

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, Shared, join_all};
use futures_util::{FutureExt, TryFutureExt};
use host::{BrokerHost, SERVICE};
use prost::Message;
use tokio::time::{sleep, timeout};
use tracing::warn;
use trefoil_core::model::{
    BrokerId, Capture, DurableSettings, Refusal, SettingsChange, Statement, TopicId,
};
use trefoil_log::codec::EncodedPieces;
use trefoil_log::{
    Append, Epoch, KeyQuery, Limits, LoadedTable, Lookup, Page, RowEdit, Start, TableVersion,
    Wanted,
};
use trefoil_proto::address::Address;
use trefoil_store::{self as store, Error, Partition, PeerId, Store, TopicKey};

use super::log::{BOUNDS_TIMEOUT, DataFolder, Log, OnEachLoss, OnLoss, PartitionDetails};
use super::{Stored, StoredTopic};
use crate::engine::LeaseNews;
use crate::hub::{Pending, ready};

const NO_FOLDER: &str = "this broker has no data folder";
const JOIN_INTERVAL: Duration = Duration::from_millis(5);

pub struct DurableLogs {
    store: Store,
    host: Arc<BrokerHost>,
    /// Closes the store, the first time that it is awaited.
    closing: Shared<BoxFuture<'static, ()>>,
}

/// Passes the peers' requests to the store.
pub(super) fn serve(stored: &Arc<Stored>) {
    stored.hub.serve(&SERVICE, stored, |stored, from, request| {
        let (hub, request, why) = (&stored.hub, request.join(), NO_FOLDER);
        if let Some(DurableLogs { store, .. }) = stored.durable() {
            let answer = store.answer(PeerId(from.0), request);
            return answer.map(|pieces| Ok(EncodedPieces(pieces))).boxed();
        }
        // A broker without a store never learns of the others' durable subscriptions.
        if store::shows_founding(&request) && hub.lock().doubt(hub.now()).is_none() {
            warn!(
                "{why} in a network with storage: durable subscribers miss what is published here"
            );
            hub.visit(|engine| engine.set_lease(LeaseNews::Denied(why.into()), hub.now()));
        }
        ready(Err(Refusal::Unavailable(why.into())))
    });
}

impl Stored {
    /// Opens the data folder, and puts its topics in the catalogue.
    pub async fn open(&self, folder: PathBuf) -> Result<(), Error> {
        let taken = || Error::Invalid("this broker has a data folder already".into());
        let _opening = self.opening.lock().await;
        if self.store().is_some() {
            return Err(taken());
        }
        let host = BrokerHost::start(self.hub.clone());
        let store = Store::open(store::Config::new(folder), host.clone()).await?;
        let closing = close(store.clone()).boxed().shared();
        // A broker that is dropped lets go of its folder too.
        let (stopped, close) = (self.hub.stopped.clone(), closing.clone());
        tokio::spawn(stopped.cancelled_owned().then(|()| close));
        let durable = Arc::new(DurableLogs {
            store,
            host,
            closing,
        });
        self.storage.set(durable).map_err(|_| taken())
    }

    fn durable(&self) -> Option<&DurableLogs> {
        (&**self.storage.get()? as &dyn Any).downcast_ref()
    }

    /// How often the store has synced its log.
    pub fn sync_count(&self) -> u64 {
        self.durable().map_or(0, |it| it.store.sync_count())
    }

    /// The store, if this broker has a data folder.
    pub fn store(&self) -> Option<&Store> {
        let durable = self.durable()?;
        durable.host.refresh();
        Some(&durable.store)
    }

    /// For so long, this broker frees no room that is not asked for by retention or an operator.
    pub(crate) fn hold_for_backup(&self, time: Duration) {
        *trefoil_core::locking::lock(&self.backup_until) = self.hub.uptime() + time;
        self.store().iter().for_each(|it| it.pause_cleaning(time));
    }

    /// The broker listens, and has begun to join. Its clients wait until it knows the durable topics.
    pub fn join_at(&self, address: &Address) {
        self.hub.address.get_or_init(|| address.to_string().into());
        let Some(DurableLogs { store, host, .. }) = self.durable() else {
            return;
        };
        host.refresh();
        let (hub, store, host) = (self.hub.clone(), store.clone(), host.clone());
        self.hub.spawn(async move {
            while hub.lock().node.is_looking_for_peers() {
                sleep(JOIN_INTERVAL).await;
            }
            host.refresh();
            if let Err(error) = store.ready().await {
                warn!("serving clients without knowing the durable topics: {error}");
            }
            hub.visit(|engine| engine.awaits_store = false);
        });
    }
}

async fn close(store: Store) {
    if let Err(error) = store.shutdown().await {
        warn!("the data folder was not closed in order: {error}");
    }
}

impl DurableLogs {
    /// Starts a request about a topic, and puts its error into the broker's words.
    fn ask<T: Send + 'static>(
        &self,
        id: &TopicId,
        start: impl FnOnce(&Store) -> store::Pending<T>,
    ) -> Pending<T> {
        let (answer, id) = (start(&self.store), id.clone());
        answer.map_err(move |error| refusal_of(&id, error)).boxed()
    }
}

impl DataFolder for DurableLogs {
    fn check_current(&self, id: &TopicId) -> Result<(), Refusal> {
        self.store.check_current().map_err(|it| refusal_of(id, it))
    }

    fn create(&self, id: &TopicId, settings: DurableSettings, capture: Capture) -> Pending<bool> {
        // Whether storage may be founded depends on who is known now.
        self.host.refresh();
        let created = self.ask(id, |store| {
            store.create_capturing(id.as_str(), settings, stored_capture(capture))
        });
        created.map_ok(|(_, is_new)| is_new).boxed()
    }

    fn alter(
        &self,
        topic: &StoredTopic,
        change: SettingsChange,
        capture: Option<Capture>,
    ) -> Pending<()> {
        self.ask(&topic.id, |store| {
            store.alter(key_of(topic), change, capture.map(stored_capture))
        })
    }

    fn copy(&self, to: &[(StoredTopic, u32)], append: &Append, on_loss: OnEachLoss) -> Pending<()> {
        let id = to
            .first()
            .map(|(topic, _)| topic.id.clone())
            .unwrap_or_default();
        let to = Vec::from_iter(to.iter().map(|(topic, number)| partition(topic, *number)));
        self.ask(&id, |store| {
            store.copy(&to, append, || on_loss().map(|it| in_our_words(&id, it)))
        })
    }

    fn check_writable(
        &self,
        (topic, number): &(StoredTopic, u32),
        bytes: usize,
    ) -> Result<(), Refusal> {
        match self.store.check_writable(partition(topic, *number), bytes) {
            // A binding ends with its target.
            Err(Error::NoSuchTopic) => Ok(()),
            checked => checked.map_err(|it| refusal_of(&topic.id, it)),
        }
    }

    fn follow(&self, topic: &StoredTopic, offset: u64, limits: Limits) -> Pending<Page> {
        self.ask(&topic.id, |store| {
            store.follow(partition(topic, 0), offset, limits)
        })
    }

    fn cluster_id(&self) -> Option<u64> {
        Some(self.store.cluster()?.id)
    }

    fn is_founded(&self) -> bool {
        self.store.is_member()
    }

    fn find(&self, topic: &StoredTopic, number: u32, query: KeyQuery) -> Pending<Lookup> {
        self.ask(&topic.id, |store| {
            store.find(partition(topic, number), query)
        })
    }

    fn define(&self, statements: &[Statement]) -> Pending<()> {
        let Some(first) = statements.first() else {
            return ready(Ok(()));
        };
        self.host.refresh();
        let definitions = statements.iter().map(|it| store::StoredDefinition {
            topic: (!it.subject.stands_alone()).then_some(TopicKey(it.incarnation.0)),
            name: it.subject.to_wire().encode_to_vec().into(),
            value: it.value.clone(),
        });
        self.ask(first.subject.topic(), |store| {
            store.define(definitions.collect())
        })
    }

    fn enforce(&self) -> BoxFuture<'static, ()> {
        self.store.enforce()
    }

    fn shutdown(&self) -> BoxFuture<'static, ()> {
        self.closing.clone().boxed()
    }
}

impl Log for DurableLogs {
    fn delete(&self, topic: &StoredTopic) -> Pending<()> {
        self.ask(&topic.id, |store| store.delete(key_of(topic)))
    }

    fn partitions(&self, topic: &StoredTopic) -> Pending<Vec<PartitionDetails>> {
        let describe = |number| {
            let (store, partition) = (self.store.clone(), partition(topic, number));
            let read = |_| store.read(partition, Start::Latest, Limits::NOTHING, Duration::ZERO);
            let page =
                (store.placement(partition).leader).map(|it| timeout(BOUNDS_TIMEOUT, read(it)));
            OptionFuture::from(page).map(move |page| {
                // A replica may be behind, so the bounds count only if there is still a leader.
                let (page, placement) = (
                    page.and_then(|it| it.ok()?.ok()),
                    store.placement(partition),
                );
                let known = placement.leader.zip(page);
                PartitionDetails {
                    bounds: known
                        .as_ref()
                        .map(|(_, page)| page.bounds)
                        .unwrap_or_default(),
                    leader: known.map(|(leader, _)| leader.address),
                    replicas: placement.replicas,
                }
            })
        };
        (join_all((0..topic.partitions).map(describe)).map(Ok)).boxed()
    }

    fn append(
        &self,
        (topic, number): (&StoredTopic, u32),
        append: Append,
        on_loss: Option<OnLoss>,
    ) -> Pending<Option<u64>> {
        let on_loss = on_loss.map(|it| in_our_words(&topic.id, it));
        self.ask(&topic.id, |store| {
            store.append(partition(topic, number), append, on_loss)
        })
    }

    fn read(&self, topic: &StoredTopic, number: u32, wanted: Wanted) -> Pending<Page> {
        let (from, (start, (limits, wait))) = (partition(topic, number), wanted);
        self.ask(&topic.id, |store| store.read(from, start, limits, wait))
    }

    fn trim(&self, topic: &StoredTopic, number: u32, offset: u64) -> Pending<()> {
        self.ask(&topic.id, |store| {
            store.trim(partition(topic, number), offset)
        })
    }

    fn home(&self, topic: &StoredTopic) -> Option<BrokerId> {
        let leader = self.store.placement(partition(topic, 0)).leader?;
        Some(BrokerId(leader.id.0))
    }

    fn epoch(&self, topic: &StoredTopic) -> Option<Epoch> {
        self.store.epoch(key_of(topic))
    }

    fn load_table(&self, topic: &StoredTopic) -> Pending<LoadedTable> {
        self.ask(&topic.id, |store| store.load_table(key_of(topic)))
    }

    fn edit_table(
        &self,
        topic: &StoredTopic,
        seen: TableVersion,
        edits: Vec<RowEdit>,
    ) -> Pending<TableVersion> {
        self.ask(&topic.id, |store| {
            store.edit_table(key_of(topic), seen, edits)
        })
    }
}

fn in_our_words(id: &TopicId, on_loss: OnLoss) -> store::OnLoss {
    let id = id.clone();
    Box::new(move |error| on_loss(refusal_of(&id, error)))
}

fn stored_capture(Capture { sources, maker }: Capture) -> store::Capture {
    store::Capture {
        sources: sources.iter().map(|it| it.as_str().to_owned()).collect(),
        maker: maker.as_deref().map(str::to_owned),
    }
}

fn key_of(topic: &StoredTopic) -> TopicKey {
    TopicKey(topic.incarnation.0)
}

fn partition(topic: &StoredTopic, number: u32) -> Partition {
    let topic = key_of(topic);
    Partition { topic, number }
}

pub(crate) fn refusal_of(id: &TopicId, error: Error) -> Refusal {
    match error {
        Error::NoSuchTopic => Refusal::NoSuchTopic(id.clone()),
        Error::Exists => Refusal::Exists(id.clone()),
        Error::Unavailable(why) => Refusal::Unavailable(why),
        Error::Disk(why) => Refusal::Disk(without_folders(&why)),
        Error::OutOfSequence { expected } => Refusal::OutOfSequence { expected },
        Error::Deposed => Refusal::Deposed,
        Error::OldEpoch => Refusal::OldEpoch,
        Error::Conflict => Refusal::ConditionFailed(error.to_string()),
        Error::Invalid(why) => Refusal::Invalid(why),
    }
}

/// The store quotes the path of a file that fails. Only the broker's log may say where that lies.
fn without_folders(text: &str) -> String {
    let parts = text
        .split('"')
        .enumerate()
        .map(|(index, part)| match index % 2 {
            0 => part,
            _ => part.rsplit(std::path::is_separator).next().unwrap_or(part),
        });
    Vec::from_iter(parts).join("\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_told_the_cause_of_a_disk_fault_but_not_the_folder() {
        let source = std::io::Error::other("no room");
        let fault = trefoil_log::Error::Io {
            path: "/srv/data/wal/7.wal".into(),
            source,
        };
        let refusal = refusal_of(&TopicId::default(), Error::Disk(fault.to_string()));
        assert_eq!(refusal.to_string(), "cannot use \"7.wal\": no room");
    }
}
