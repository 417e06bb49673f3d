//! Appending to a stored topic, with the copies that its bindings make.

use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio::time::{Instant, sleep};
use trefoil_core::model::{ClientId, Map, Refusal, TopicId};
use trefoil_log::{Acks, Append, Producer, Records};

use super::log::{OnEachLoss, OnLoss};
use super::{Stored, StoredTopic, check_partition};
use crate::engine::{Doubt, LEASE_PATIENCE, Write};
use crate::hub::{Hub, Pending, ready};

const LEASE_INTERVAL: Duration = Duration::from_millis(20);

impl Stored {
    /// Appends, and answers with the first offset unless the level of acknowledgement gives none.
    ///
    /// It is queued before this returns, so appends to one partition keep their order. The caller
    /// bounds what it has unanswered; at `Acks::Arrival` the answer waits only while this broker
    /// holds too much that is not stored yet.
    ///
    /// The answer also waits for the copies that bindings make. These are made once the append has
    /// succeeded, in the order of their publisher's appends. One that its producer repeats is copied once.
    ///
    /// If messages are lost after an early answer, `writer` and the subscribers are told.
    pub fn append(
        self: &Arc<Self>,
        writer: Option<ClientId>,
        topic: &StoredTopic,
        partition: u32,
        append: Append,
    ) -> Pending<Option<u64>> {
        if let Err(refusal) = check_partition(topic, partition) {
            return ready(Err(refusal));
        }
        self.with_copies((topic, partition), append, |append| {
            self.append_alone(writer, topic, partition, append)
        })
    }

    /// Has `store` append within its user's limits, and makes the copies.
    pub(super) fn with_copies(
        self: &Arc<Self>,
        to: (&StoredTopic, u32),
        append: Append,
        store: impl FnOnce(Append) -> Pending<Option<u64>>,
    ) -> Pending<Option<u64>> {
        let (hub, count) = (self.hub.clone(), append.records.count());
        let quota = hub.access.quota_of(&append.publisher);
        let admitted = quota
            .map(|it| it.admit_append(count, hub.uptime()))
            .transpose();
        let appended = super::after(admitted, |pause| {
            let appended = self.store_and_copy(to, append, store);
            match pause.filter(|it| !it.is_zero()) {
                Some(pause) => futures_util::future::join(appended, sleep(pause))
                    .map(|(it, ())| it)
                    .boxed(),
                None => appended,
            }
        });
        appended
            .inspect_err(move |why| hub.count_refusals(why, count))
            .boxed()
    }

    /// Makes the copies of live messages, once however often `id` is repeated.
    #[cfg(feature = "network")]
    pub(crate) async fn copy_once(
        &self,
        publisher: &Arc<str>,
        batch: &trefoil_core::model::Batch<'_>,
        id: u128,
    ) -> Result<(), Refusal> {
        let copies = {
            let mut state = self.hub.lock();
            if let Some(Doubt::Passing | Doubt::Lasting(_)) = state.doubt(self.hub.now()) {
                return Err(Refusal::Unavailable(
                    "this broker is out of touch with storage".into(),
                ));
            }
            state.copies_of_batch(batch)
        };
        self.check_writable(copies.iter().map(|it| (&it.targets[..], &it.records)))?;
        let copied = copies.into_iter().map(|copy| {
            let producer = Some(Producer {
                id: id ^ u128::from(copy.part),
                ..Producer::default()
            });
            self.copy(
                &copy.targets,
                Append {
                    producer,
                    ..Append::new(publisher.clone(), copy.records, crate::hub::PATIENCE)
                },
            )
        });
        join_all(copied).await.into_iter().collect()
    }

    fn store_and_copy(
        self: &Arc<Self>,
        (topic, partition): (&StoredTopic, u32),
        append: Append,
        store: impl FnOnce(Append) -> Pending<Option<u64>>,
    ) -> Pending<Option<u64>> {
        let (now, count) = (self.hub.now(), append.records.count());
        let promises_storage = append.acks.promises_storage();
        let mut state = self.hub.lock();
        let needs_lease = match state.doubt(now) {
            None => false,
            Some(Doubt::Lasting(why)) if promises_storage && !topic.is_durable => {
                return ready(Err(why));
            }
            Some(Doubt::Passing | Doubt::Lasting(_)) if promises_storage => true,
            Some(_) => {
                state.note_doubtful(&topic.id, count);
                false
            }
        };
        let copies = state.copies_of(topic, &append.records);
        if topic.is_durable {
            state.node.router().count_stored(count as u64, 0);
        }
        drop(state);
        let later = needs_lease.then(|| {
            let records = append.records.clone();
            check_later(self.hub.clone(), topic.clone(), records, tally(&copies))
        });
        if copies.is_empty() && later.is_none() {
            return store(append);
        }
        let writes = copies.iter().map(|it| (&it.targets[..], &it.records));
        if let Err(why) = self.check_writable(writes) {
            return ready(Err(why));
        }
        let (appended, turn) = (
            store(append.clone()),
            self.copying.take_turn(&append.publisher, topic),
        );
        let (this, topic) = (self.clone(), topic.clone());
        self.hub.detach(async move {
            let (offset, turn) = (appended.await, turn.await);
            let offset = offset?;
            let copied = join_all(copies.into_iter().map(|copy| {
                let producer = append
                    .producer
                    .map(|it| producer_of_copy(it, (&topic, partition), copy.part));
                this.copy(
                    &copy.targets,
                    Append {
                        records: copy.records,
                        producer,
                        ..append.clone()
                    },
                )
            }));
            drop(turn);
            copied.await.into_iter().collect::<Result<(), _>>()?;
            OptionFuture::from(later).await.transpose()?;
            Ok(offset)
        })
    }

    /// Fails if one of these writes is bound to.
    pub(super) fn check_writable<'a>(
        &self,
        writes: impl Iterator<Item = (&'a [(StoredTopic, u32)], &'a Records)>,
    ) -> Result<(), Refusal> {
        let Some(storage) = self.storage.get() else {
            return Ok(());
        };
        for (targets, records) in writes {
            let mut durable = targets.iter().filter(|(topic, _)| topic.is_durable);
            durable.try_for_each(|it| storage.check_writable(it, records.bytes().len()))?;
        }
        Ok(())
    }

    /// Stores what bindings have copied: for one memory topic, or for any number of durable ones.
    pub(super) fn copy(&self, targets: &[(StoredTopic, u32)], append: Append) -> Pending<()> {
        let ids = targets.iter().map(|(topic, _)| &topic.id);
        let copied = match targets {
            [(topic, _)] if !topic.is_durable => self.append_alone(None, topic, 0, append),
            _ => self.accept(None, ids.clone(), append, |append, on_loss| {
                let copied = self.in_storage(|storage| storage.copy(targets, &append, on_loss));
                copied.map_ok(|()| None).boxed()
            }),
        };
        let hub = ids
            .into_iter()
            .any(TopicId::is_former_mailbox)
            .then(|| self.hub.clone());
        Box::pin(copied.map(|copied| match copied {
            // What it held may have been moved before this was added.
            Ok(_) if hub.is_some_and(|it| it.stored_topic(&TopicId::mailboxes()).is_some()) => Err(
                Refusal::Unavailable("sessions are being migrated; send it again".into()),
            ),
            // A binding ends with its target.
            Ok(_) | Err(Refusal::NoSuchTopic(_)) => Ok(()),
            Err(why) => Err(why),
        }))
    }

    pub(super) fn append_alone(
        &self,
        writer: Option<ClientId>,
        topic: &StoredTopic,
        partition: u32,
        append: Append,
    ) -> Pending<Option<u64>> {
        if append.records.count() == 0 {
            return ready(Err(Refusal::Invalid("there is no message to store".into())));
        }
        if append.acks == Acks::Arrival && !self.exists(topic) {
            return ready(Err(self.gone(topic)));
        }
        self.accept(
            writer,
            [&topic.id].into_iter(),
            append,
            |append, on_loss| {
                self.log(topic)
                    .append((topic, partition), append, on_loss())
            },
        )
    }

    /// Has `start` store for these topics, and sees to the levels that are answered before that is done.
    fn accept<'a>(
        &self,
        writer: Option<ClientId>,
        ids: impl Iterator<Item = &'a TopicId> + Clone,
        mut append: Append,
        start: impl FnOnce(Append, OnEachLoss) -> Pending<Option<u64>>,
    ) -> Pending<Option<u64>> {
        let (acks, records) = (append.acks, append.records.clone());
        let on_loss = || -> OnLoss {
            let (hub, ids, records) = (
                self.hub.clone(),
                Vec::from_iter(ids.clone().cloned()),
                records.clone(),
            );
            Box::new(move |why| {
                hub.visit(|it| {
                    ids.iter()
                        .for_each(|id| it.lose_accepted(writer, id, &records, &why))
                })
            })
        };
        if acks != Acks::Arrival {
            return start(append, &|| (acks == Acks::Leader).then(on_loss));
        }
        // Only then does the answer say that the messages are off our hands.
        append.acks = Acks::Quorum;
        self.arrivals
            .accept(&self.hub, &records, || start(append, &|| None), on_loss())
    }
}

/// Each copy has a producer of its own, since a target gets only some of a sequence.
fn producer_of_copy(
    producer: Producer,
    (topic, partition): (&StoredTopic, u32),
    part: u64,
) -> Producer {
    let mut hasher = SipHasher13::new();
    hasher.write(&producer.id.to_le_bytes());
    for number in [
        producer.sequence,
        producer.epoch.into(),
        topic.incarnation.0,
        partition.into(),
        part,
    ] {
        hasher.write(&number.to_le_bytes());
    }
    Producer {
        id: hasher.finish128().as_u128(),
        ..Producer::default()
    }
}

/// How many messages each target gets.
fn tally(copies: &[Write]) -> Map<StoredTopic, usize> {
    let mut counts = Map::default();
    for copy in copies {
        for (topic, _) in &copy.targets {
            *counts.entry(topic.clone()).or_default() += copy.records.count();
        }
    }
    counts
}

/// An append cannot wait for the lease, since it has to keep its place. So its answer does, and
/// is a failure if the bindings that are known then call for more copies than were `made`.
async fn check_later(
    hub: Arc<Hub>,
    topic: StoredTopic,
    records: Records,
    made: Map<StoredTopic, usize>,
) -> Result<(), Refusal> {
    // The append has succeeded, so even a lease that has long been missing may be about to come.
    let deadline = Instant::now() + LEASE_PATIENCE;
    loop {
        let doubt = hub.lock().doubt(hub.now());
        match doubt {
            None | Some(Doubt::Slight) => break,
            Some(Doubt::Lasting(why)) if Instant::now() >= deadline => return Err(why),
            Some(_) => sleep(LEASE_INTERVAL).await,
        }
    }
    let due = tally(&hub.lock().copies_of(&topic, &records));
    if (due.iter()).all(|(target, count)| made.get(target) >= Some(count)) {
        return Ok(());
    }
    Err(Refusal::Unavailable(format!(
        "a subscription to topic {:?} was made while this broker was out of touch; send it again",
        topic.id
    )))
}
