//! Memory topics as a [`Log`]. Each request goes to the topic's home, which may be this broker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tokio::time::timeout;
use trefoil_core::model::{BrokerId, Refusal, StoredTopic};
use trefoil_log::{
    Acks, Append, Epoch, Limits, LoadedTable, Page, RowEdit, Start, TableVersion, Wanted, wire_enum,
};

use super::log::{Log, OnLoss, PartitionDetails};
use super::parked::Parked;
use crate::hub::{CallBody, Hub, Pending, Service, ready};

const HOME: &str = "the topic's home";
const APPEND: Service<(StoredTopic, Append), u64> = Service::new("append", HOME);
const READ: Service<(StoredTopic, Wanted), Page> = Service::new("read", HOME);
const CHANGE: Service<(StoredTopic, LogChange), ()> = Service::new("log", HOME);
/// A memory topic's home is never replaced.
const EPOCH: Epoch = Epoch(1);
/// With its heads, a page for a peer stays well within what a link carries.
const MAX_PAGE: Limits = Limits {
    records: 1 << 15,
    bytes: 32 << 20,
};
/// A read that waits looks again this often, which keeps an empty topic in use.
const TOUCH_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Debug)]
enum LogChange {
    Trim(u64),
    Hold(Option<u64>),
    Delete,
}

wire_enum!(LogChange: 0 => Trim { 0: offset }, 1 => Hold { 0: from }, 2 => Delete {});

pub struct Memory {
    hub: Arc<Hub>,
    parked: Arc<Parked>,
}

impl Memory {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let parked = Arc::default();
        let this = Arc::new(Self { hub, parked });
        this.hub.serve(&APPEND, &this, |this, _, (topic, append)| {
            this.parked.append(this.hub.clone(), topic, append)
        });
        this.hub.serve(&READ, &this.hub, read);
        this.hub.serve(&CHANGE, &this.hub, change);
        this
    }

    /// Has the home keep what this broker's subscribers have not read, if it has any.
    pub fn hold(&self, topic: &StoredTopic, from: Option<u64>) -> Pending<()> {
        self.ask(&CHANGE, topic, LogChange::Hold(from))
    }

    fn ask<Q: CallBody, A: CallBody>(
        &self,
        service: &Service<(StoredTopic, Q), A>,
        topic: &StoredTopic,
        request: Q,
    ) -> Pending<A> {
        match self.home(topic) {
            Some(home) => self.hub.ask(home, service, (topic.clone(), request)),
            None => ready(Err(Refusal::NoSuchTopic(topic.id.clone()))),
        }
    }

    fn own_epoch(&self, topic: &StoredTopic) -> Result<Epoch, Refusal> {
        (self.epoch(topic)).ok_or_else(|| Refusal::NoSuchTopic(topic.id.clone()))
    }
}

impl Log for Memory {
    fn append(
        &self,
        (topic, _): (&StoredTopic, u32),
        append: Append,
        _: Option<OnLoss>,
    ) -> Pending<Option<u64>> {
        let has_offset = append.acks != Acks::Leader;
        let answer = self.ask(&APPEND, topic, append);
        answer.map_ok(move |it| has_offset.then_some(it)).boxed()
    }

    fn read(&self, topic: &StoredTopic, _: u32, wanted: Wanted) -> Pending<Page> {
        self.ask(&READ, topic, wanted)
    }

    fn trim(&self, topic: &StoredTopic, _: u32, offset: u64) -> Pending<()> {
        self.ask(&CHANGE, topic, LogChange::Trim(offset))
    }

    fn delete(&self, topic: &StoredTopic) -> Pending<()> {
        let (hub, topic) = (self.hub.clone(), topic.clone());
        let home = self.home(&topic);
        let Some(home) = home.filter(|&home| home != hub.id) else {
            return self.ask(&CHANGE, &topic, LogChange::Delete);
        };
        // A call could overtake the messages that were published here before it.
        hub.visit(|engine| engine.node.mesh_mut().fence());
        self.hub.detach(async move {
            hub.confirm().await?;
            hub.ask(home, &CHANGE, (topic, LogChange::Delete)).await
        })
    }

    fn partitions(&self, topic: &StoredTopic) -> Pending<Vec<PartitionDetails>> {
        let leader = self.home(topic).and_then(|home| self.hub.address_of(home));
        let nothing = (Limits::NOTHING, Duration::ZERO);
        let page = self.ask(&READ, topic, (Start::Latest, nothing));
        let details = |page: Page| PartitionDetails {
            replicas: leader.iter().cloned().collect(),
            leader,
            bounds: page.bounds,
        };
        page.map_ok(|page| vec![details(page)]).boxed()
    }

    fn home(&self, topic: &StoredTopic) -> Option<BrokerId> {
        (self.hub).catalogue(|it| Some(it.claim(&topic.id, topic.incarnation)?.stamp.broker))
    }

    fn epoch(&self, topic: &StoredTopic) -> Option<Epoch> {
        (self.home(topic) == Some(self.hub.id)).then_some(EPOCH)
    }

    /// It is always empty, since the home is never replaced.
    fn load_table(&self, topic: &StoredTopic) -> Pending<LoadedTable> {
        ready(
            self.own_epoch(topic)
                .map(|epoch| (epoch.into(), Vec::new())),
        )
    }

    fn edit_table(
        &self,
        topic: &StoredTopic,
        seen: TableVersion,
        _: Vec<RowEdit>,
    ) -> Pending<TableVersion> {
        ready(self.own_epoch(topic).map(|_| seen))
    }
}

/// At the home.
fn read(hub: Arc<Hub>, from: BrokerId, (topic, read): (StoredTopic, Wanted)) -> Pending<Page> {
    let (start, (mut limits, wait)) = read;
    if from != hub.id {
        limits.records = limits.records.min(MAX_PAGE.records);
        limits.bytes = limits.bytes.min(MAX_PAGE.bytes);
    }
    let deadline = hub.uptime().saturating_add(wait);
    let look = move |start| {
        let (mut engine, now) = (hub.lock(), hub.uptime());
        let log = engine.logs.get(&topic)?;
        let (page, left) = (log.read(start, limits, now), deadline.saturating_sub(now));
        let waits = page.batches.is_empty() && limits.records > 0 && !left.is_zero();
        Ok((page, waits.then(|| (log.watch(), left))))
    };
    let mut seen: Result<_, Refusal> = look(start);
    Box::pin(async move {
        loop {
            let (page, waiting) = seen?;
            let Some((watch, left)) = waiting else {
                return Ok(page);
            };
            // Either way there is another look.
            let _ = timeout(left.min(TOUCH_INTERVAL), watch.cancelled()).await;
            seen = look(match start {
                Start::Latest => Start::Offset(page.next),
                _ => start,
            });
        }
    })
}

/// At the home.
fn change(hub: Arc<Hub>, from: BrokerId, (topic, change): (StoredTopic, LogChange)) -> Pending<()> {
    let now = hub.uptime();
    let changed = hub.visit(|engine| {
        let (node, log) = (&mut engine.node, engine.logs.get(&topic)?);
        // Nothing would end the hold of a peer that has just been lost.
        let is_present = from == hub.id || node.mesh().sessions().any(|peer| peer == from);
        match change {
            LogChange::Trim(offset) => log.trim(node, offset, now),
            LogChange::Hold(offset) => log.hold(node, from, offset.filter(|_| is_present), now),
            LogChange::Delete => engine.delete_log(&topic, now)?,
        }
        Ok(())
    });
    match (changed, change) {
        (Ok(()), LogChange::Delete) => Box::pin(async move { hub.confirm().await }),
        (changed, _) => ready(changed),
    }
}

#[cfg(test)]
mod tests {
    use trefoil_core::model::{Incarnation, MemoryLimits, TopicId};
    use trefoil_log::codec::{Wire, WireReader, WireWriter};
    use trefoil_log::{Producer, Records};

    use super::*;
    use crate::config::Config;

    fn call(name: &str, topic: &StoredTopic, request: impl Wire) -> Vec<u8> {
        (WireWriter::default()
            .blob(name.as_bytes())
            .put(topic)
            .put(&request)
            .join())
        .into()
    }

    #[test]
    fn fuzz_home_calls() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let _inside = runtime.enter();
        let memory = Memory::new(Hub::start(Config::default()));
        let topic = StoredTopic::in_memory(&TopicId::plain(b"a/b").unwrap(), Incarnation(7));
        let (retention, max_bytes) = (Duration::MAX, 1 << 20);
        let limits = MemoryLimits {
            retention,
            max_bytes,
        };
        let append = Append {
            producer: Some(Producer {
                id: 1,
                ..Producer::default()
            }),
            ..Append::new(
                "p".into(),
                Records::of(&[Default::default()]),
                Duration::from_secs(1),
            )
        };
        let samples = [
            call("append", &topic, append),
            call("read", &topic, (Start::Time(5), (MAX_PAGE, Duration::MAX))),
            call("log", &topic, LogChange::Hold(Some(1))),
            call("log", &topic, LogChange::Trim(1)),
        ];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            (memory.hub.lock().logs).add(topic.clone(), limits, true, Duration::ZERO);
            let answer = memory.hub.answer(BrokerId(1), input.to_vec().into());
            let answer = answer.now_or_never().map(|pieces| pieces.concat());
            answer.is_none_or(|answer| {
                let refusal = WireReader::new(answer.clone().into()).last::<Refusal>();
                assert_eq!(answer[0] == 0, refusal.is_none());
                refusal.is_none()
            })
        });
    }
}
