//! Appending to a stored topic, with the copies that its bindings make.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use trefoil_core::model::{ClientId, Map, Refusal};
use trefoil_core::node::LEASE_PATIENCE;
use trefoil_core::router::Doubt;
use trefoil_log::{Acks, Append, Records};

use super::storage::OnLoss;
use super::wire::{self, Request};
use super::{Pending, Stored, StoredTopic, check_partition, ready};
use crate::hub::Hub;

const LEASE_INTERVAL: Duration = Duration::from_millis(20);

/// A target, its partition and the messages.
type Copy = (StoredTopic, u32, Records);

impl Stored {
    /// Appends, and answers with the first offset unless the level of acknowledgement gives none.
    ///
    /// It is queued before this returns, so appends to one partition keep their order. The caller
    /// bounds what it has unanswered; at `Acks::Arrival` the answer waits only while this broker
    /// holds too much that is not stored yet.
    ///
    /// The answer also waits for the copies that bindings make. These do not wait for the append, so
    /// one that is refused or repeated is copied all the same.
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
        let (now, count) = (self.hub.now(), append.records.count());
        let promises_storage = matches!(append.acks, Acks::Quorum | Acks::All);
        let mut state = self.hub.lock();
        let needs_lease = match state.node.doubt(now) {
            None => false,
            Some(Doubt::Lasting(why)) if promises_storage && !topic.is_durable => {
                return ready(Err(why));
            }
            Some(Doubt::Passing | Doubt::Lasting(_)) if promises_storage => true,
            Some(_) => {
                state.node.note_doubtful(&topic.id, count);
                false
            }
        };
        let copies = state.node.copies_of(topic, &append.records);
        if topic.is_durable {
            state.node.router().count_stored(count as u64, 0);
        }
        drop(state);
        if !needs_lease {
            return self.append_with(writer, topic, partition, append, copies);
        }
        let (records, made) = (append.records.clone(), tally(&copies));
        let checked = check_later(self.hub.clone(), topic.clone(), records, made);
        let appended = self.append_with(writer, topic, partition, append, copies);
        Box::pin(async move {
            let offset = appended.await?;
            checked.await.map(|()| offset)
        })
    }

    fn append_with(
        &self,
        writer: Option<ClientId>,
        topic: &StoredTopic,
        partition: u32,
        append: Append,
        copies: Vec<Copy>,
    ) -> Pending<Option<u64>> {
        if copies.is_empty() {
            return self.append_alone(writer, topic, partition, append);
        }
        let appended = self.append_alone(writer, topic, partition, append.clone());
        let copies = copies.into_iter().map(|(target, partition, records)| {
            let copy = Append {
                records,
                producer: None,
                ..append.clone()
            };
            self.append_alone(None, &target, partition, copy)
        });
        let copied = join_all(copies.collect::<Vec<_>>());
        Box::pin(async move {
            let offset = appended.await?;
            // A binding ends with its target.
            let mut failures = copied.await.into_iter().filter_map(Result::err);
            let failure = failures.find(|refusal| !matches!(refusal, Refusal::NoSuchTopic(_)));
            failure.map_or(Ok(offset), Err)
        })
    }

    fn append_alone(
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
            Box::new(move |why| hub.visit(|node| node.lose_accepted(writer, &id, count, &why)))
        };
        let start = || {
            if topic.is_durable {
                let on_loss = (acks == Acks::Leader).then(on_loss);
                return self.storage().append(topic, partition, append, on_loss);
            }
            let answer = self.ask_home(topic, Request::Append(append));
            let offset = move |answer: wire::Answer| {
                Ok(Some(answer.offset()?).filter(|_| acks != Acks::Leader))
            };
            answer.map(move |answer| offset(answer?)).boxed()
        };
        match acks {
            Acks::Arrival => self.arrivals.accept(&self.hub, &records, start, on_loss()),
            _ => start(),
        }
    }
}

/// How many messages each target gets.
fn tally(copies: &[Copy]) -> Map<StoredTopic, usize> {
    let mut counts = Map::default();
    for (target, _, records) in copies {
        *counts.entry(target.clone()).or_default() += records.count();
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
        let doubt = hub.lock().node.doubt(hub.now());
        match doubt {
            None | Some(Doubt::Slight) => break,
            Some(Doubt::Lasting(why)) if Instant::now() >= deadline => return Err(why),
            Some(_) => sleep(LEASE_INTERVAL).await,
        }
    }
    let due = tally(&hub.lock().node.copies_of(&topic, &records));
    if (due.iter()).all(|(target, count)| made.get(target) >= Some(count)) {
        return Ok(());
    }
    Err(Refusal::Unavailable(format!(
        "a subscription to topic {:?} was made while this broker was out of touch; send it again",
        topic.id
    )))
}
