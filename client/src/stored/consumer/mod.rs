//! Reading a stored topic, on one's own or in a group.

#[cfg(test)]
mod fuzz;
mod inbox;
mod member;
mod options;
mod protocol;
mod reports;
mod seen;

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use trefoil_proto::bus;

pub use options::{ConsumerOptions, Guarantee, Repeats};

use self::member::{GroupClient, Standing};
use super::admin::named;
use crate::connection::{ClientMachine, Shared};
use crate::{Client, Error, Fetch, Position, Record, Result, Start};

/// How long a commit is tried before the program hears that it is not stored yet.
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);

/// Reads one stored topic, over a connection of its own. It joins again by itself when that
/// breaks or when its group has dropped it.
///
/// ```no_run
/// # use trefoil_client::{Client, ConsumerOptions};
/// # async fn run(client: Client) -> trefoil_client::Result<()> {
/// let mut consumer = client.consumer(ConsumerOptions::new("orders").group("billing")).await?;
/// loop {
///     let record = consumer.next().await?;
///     println!("{}: {:?}", record.offset(), record.data());
/// }
/// # }
/// ```
///
/// Dropping it is like [`Consumer::close`], except that the last message does not count as handled.
#[derive(derive_more::Debug)]
#[debug("Consumer {{ .. }}")]
pub struct Consumer(Arc<Shared<GroupClient>>);

impl Client {
    /// Starts to read a stored topic, and returns once the broker has accepted the consumer.
    pub async fn consumer(&self, options: impl Into<ConsumerOptions>) -> Result<Consumer> {
        let (mut options, origin) = (options.into(), &self.handle.origin);
        options
            .misuse()
            .map_or(Ok(()), |cause| Err(Error::Misuse(cause)))?;
        options.is_narrowed = options.partition.is_some() || !options.from.is_empty();
        if let Some(group) = &options.group {
            named(group)?;
        } else if options.start == Some(Start::Latest) && options.from.is_empty() {
            options.from = self.latest(&options.topic, options.partition).await?;
        }
        let patience = origin.options.give_up_after;
        let consumer = Consumer(Shared::open(origin, GroupClient::new(options), patience).await?);
        let joined = consumer.0.until(|member| match &member.ended {
            Some(error) => Some(Err(error.clone())),
            None => (member.membership > 0).then_some(Ok(())),
        });
        joined.await.map(|()| consumer)
    }

    /// The end moves, so it is pinned before a reconnection could skip over messages.
    async fn latest(&self, topic: &str, partition: Option<u32>) -> Result<Vec<Position>> {
        let mut fetch = Fetch::start(Start::Latest).max_records(1);
        fetch.0.partition = partition;
        Ok(self.fetch(topic, fetch).await?.next)
    }
}

impl Consumer {
    /// The next message. Outside a work queue, calling this says that the one before is handled.
    /// Safe to cancel.
    ///
    /// After [`Error::Gap`] reading goes on. Any other error is final.
    pub async fn next(&mut self) -> Result<Record> {
        self.0.until(|member| member.next(|| self.0.wake())).await
    }

    /// The partitions that it reads now. A member of a work queue has none.
    pub fn partitions(&self) -> Vec<u32> {
        self.0.lock().inbox.held.keys().copied().collect()
    }

    /// The id that its group knows it by, which changes when it joins again.
    pub fn id(&self) -> Option<String> {
        match &self.0.lock().standing {
            Standing::Inside(consumer) => Some(consumer.clone()),
            _ => None,
        }
    }

    /// Whether its group is a work queue.
    pub fn is_queue(&self) -> bool {
        self.0.lock().is_queue
    }

    /// Commits every message handed out so far, and waits until that is stored. In a work queue
    /// it waits for what has been settled.
    ///
    /// It fails with [`ErrorCode::Fenced`](crate::ErrorCode::Fenced) if, since the last call, some
    /// had gone to another member first. The rest are committed, and the consumer can go on.
    pub async fn commit(&mut self) -> Result<()> {
        self.report(|member| {
            member.finish_in_hand();
            member.commit_handed();
            Ok(())
        })
        .await
    }

    /// As [`Consumer::commit`], but only up to these positions, which are the next to read.
    pub async fn commit_positions(&mut self, next: &[Position]) -> Result<()> {
        self.report(|member| {
            if member.is_queue || member.options.commit_interval.is_some() {
                return Err(Error::Misuse(
                    "committing positions needs manual commits, and no work queue",
                ));
            }
            for next in next {
                match member.inbox.held.get_mut(&next.partition) {
                    Some(progress) => {
                        progress.handed.take_if(|handed| *handed <= next.offset);
                        member.reports.commits.insert(next.partition, next.offset);
                    }
                    None => member.lost_progress(),
                }
            }
            Ok(())
        })
        .await
    }

    /// Says that a work queue's message is finished. Like [`Consumer::retry`] and
    /// [`Consumer::reject`] it does not wait: many go to the broker together.
    pub fn done(&self, record: &Record) -> Result<()> {
        self.settle(record, |settle| &mut settle.done)?;
        if let Some(seen) = &mut self.0.lock().seen {
            seen.add(record);
        }
        Ok(())
    }

    /// Has a work queue's message delivered again, unless its tries are used up.
    pub fn retry(&self, record: &Record) -> Result<()> {
        self.settle(record, |settle| &mut settle.retry)
    }

    /// Makes a work queue's message dead at once.
    pub fn reject(&self, record: &Record) -> Result<()> {
        self.settle(record, |settle| &mut settle.reject)
    }

    /// For [`Guarantee::EffectivelyOnce`]: these ids or keys, oldest first, were handled before.
    /// A program that stores each with its effect, and gives them here when it starts, has no
    /// effect twice.
    pub fn remember(&self, handled: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        const CAUSE: &str = "only an effectively-once consumer remembers messages";
        for identity in handled {
            let mut member = self.0.lock();
            let seen = member.seen.as_mut().ok_or(Error::Misuse(CAUSE))?;
            seen.add_identity(identity.as_ref());
        }
        Ok(())
    }

    /// Commits every message handed out, unless commits are manual, and leaves the group.
    pub async fn close(self) -> Result<()> {
        self.0.lock().finish_in_hand();
        self.0.close();
        let left = |member: &mut GroupClient| member.is_done().then(|| member.unstored.take());
        self.0.until(left).await.map_or(Ok(()), Err)
    }

    async fn report(&self, prepare: impl FnOnce(&mut GroupClient) -> Result<()>) -> Result<()> {
        {
            let mut member = self.0.lock();
            if member.options.group.is_none() {
                return Err(Error::Misuse("only a member of a group can commit"));
            }
            member.ended.clone().map_or(Ok(()), Err)?;
            prepare(&mut member)?;
        }
        self.0.wake();
        let stored = self
            .0
            .until(|member| member.reports.is_empty().then(|| member.unstored.take()));
        let failure = timeout(COMMIT_PATIENCE, stored).await;
        failure.unwrap_or(Some(Error::TimedOut)).map_or(Ok(()), Err)
    }

    fn settle(
        &self,
        record: &Record,
        list: fn(&mut bus::Settle) -> &mut Vec<bus::Position>,
    ) -> Result<()> {
        let mut member = self.0.lock();
        if !member.is_queue {
            return Err(Error::Misuse("only a work queue's messages are settled"));
        } else if member.standing == Standing::Finished {
            return Err(member.ended.clone().unwrap_or(Error::Closed));
        }
        // While a report is under way, its answer wakes the line.
        if member.reports.is_empty() {
            self.0.wake();
        }
        member.settle(record, list);
        Ok(())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.0.close();
    }
}
