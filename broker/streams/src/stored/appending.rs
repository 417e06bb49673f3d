//! Appending to a stored topic, with the copies that its bindings make.

use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio::time::{Instant, sleep};
use trefoil_core::model::{ClientId, Map, Refusal};
use trefoil_log::{Acks, Append, Producer, Records};

use super::log::OnLoss;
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
    /// The answer also waits for the copies that bindings make. These do not wait for the append, so
    /// one that is refused is copied all the same. One that its producer repeats is copied once.
    ///
    /// If messages are lost after an early answer, `writer` and the subscribers are told.
    pub fn append(
        &self,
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

    /// Has `store` append, and makes the copies.
    pub(super) fn with_copies(
        &self,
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
        let appended = store(append.clone());
        let producer = producer_of_copies(&append, (topic, partition));
        let copied = join_all(copies.into_iter().map(|copy| {
            let mut append = append.clone();
            (append.records, append.producer) = (copy.records, producer);
            self.append_alone(None, &copy.topic, copy.partition, append)
        }));
        Box::pin(async move {
            let offset = appended.await?;
            // A binding ends with its target.
            let mut failures = copied.await.into_iter().filter_map(Result::err);
            (failures.find(|why| !matches!(why, Refusal::NoSuchTopic(_)))).map_or(Ok(()), Err)?;
            OptionFuture::from(later).await.transpose()?;
            Ok(offset)
        })
    }

    pub(super) fn append_alone(
        &self,
        writer: Option<ClientId>,
        topic: &StoredTopic,
        partition: u32,
        mut append: Append,
    ) -> Pending<Option<u64>> {
        let (acks, records) = (append.acks, append.records.clone());
        if records.count() == 0 {
            return ready(Err(Refusal::Invalid("there is no message to store".into())));
        }
        if acks == Acks::Arrival {
            if !self.exists(topic) {
                return ready(Err(self.gone(topic)));
            }
            // Only then does the answer say that the messages are off our hands.
            append.acks = Acks::Quorum;
        }
        let on_loss = || -> OnLoss {
            let (hub, id, count) = (self.hub.clone(), topic.id.clone(), records.count() as u64);
            Box::new(move |why| {
                hub.visit(|it| (it.gaps).lose_accepted(&mut it.node, writer, (&id, count), &why))
            })
        };
        let start = || {
            let on_loss = (acks == Acks::Leader).then(on_loss);
            self.log(topic).append((topic, partition), append, on_loss)
        };
        match acks {
            Acks::Arrival => self.arrivals.accept(&self.hub, &records, start, on_loss()),
            _ => start(),
        }
    }
}

/// Each append's copies have a producer of their own, since a target gets only some of a sequence.
/// It depends on the messages, so that others under the number of a refused append are copied too.
fn producer_of_copies(
    append: &Append,
    (topic, partition): (&StoredTopic, u32),
) -> Option<Producer> {
    let Producer {
        id,
        sequence,
        epoch,
        ..
    } = append.producer?;
    let (mut hasher, messages) = (SipHasher13::new(), crc32fast::hash(append.records.bytes()));
    hasher.write(&id.to_le_bytes());
    for number in [
        sequence,
        epoch.into(),
        topic.incarnation.0,
        partition.into(),
        messages.into(),
    ] {
        hasher.write(&number.to_le_bytes());
    }
    Some(Producer {
        id: hasher.finish128().as_u128(),
        ..Producer::default()
    })
}

/// How many messages each target gets.
fn tally(copies: &[Write]) -> Map<StoredTopic, usize> {
    let mut counts = Map::default();
    for copy in copies {
        *counts.entry(copy.topic.clone()).or_default() += copy.records.count();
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
