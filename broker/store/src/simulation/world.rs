//! One run: clients under faults, and then the demand that everything converges.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;
use trefoil_log::{Acks, Limits, Start};

use super::Rig;
use super::clients::{append, settings};
use super::faults::{self, Fault};
use super::model::{Log, Model, Verdict, demand};
use super::operator::Notes;
use crate::{Partition, Settings, Store, TopicKey};

/// No request may take longer, whatever the faults.
const LONGEST_REQUEST: Duration = Duration::from_secs(45);
/// After the last fault, all must be well within this long.
pub const RECOVERY: Duration = Duration::from_secs(60);
const LAST_WRITER: u8 = 200;

/// What a run is made of.
#[derive(Debug, Clone)]
pub struct Plan {
    pub seed: u64,
    pub brokers: usize,
    pub shards: u32,
    /// Of the topic that lasts.
    pub topic: Settings,
    pub faults: Vec<Fault>,
    pub fault_time: Duration,
    /// Whether faults begin before storage is founded.
    pub strikes_at_once: bool,
    /// Makes every sync after the founding do nothing, to show that the checks can fail.
    pub ignores_syncs: bool,
}

impl Plan {
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        // A few kinds at a time meet each other more often than all would.
        let mut faults = Vec::from(faults::ALL);
        rng.shuffle(&mut faults);
        faults.truncate(rng.usize(2..=12));
        let mut plan = Self {
            seed,
            brokers: [1, 2, 3, 3, 3, 3, 4, 4, 4, 5][rng.usize(..10)],
            shards: rng.u32(1..=3),
            topic: settings(rng.u32(1..=3)),
            faults,
            fault_time: Duration::from_secs(rng.u64(20..60)),
            strikes_at_once: rng.u8(..5) == 0,
            ignores_syncs: false,
        };
        match rng.u8(..6) {
            0 => plan.topic.retention = Some(Duration::from_secs(rng.u64(5..30))),
            1 => plan.topic.retention_bytes = Some(rng.u64(20_000..200_000)),
            _ => {}
        }
        // Three voters from the start are needed to outlast a loss of data.
        if plan.brokers < 3 || plan.strikes_at_once {
            plan.faults.retain(|fault| !fault.loses_data());
        }
        plan.faults.push(match plan.brokers > 3 && rng.bool() {
            true => Fault::MoveInAbsence,
            false => Fault::PowerLossOfAll,
        });
        plan
    }

    /// How many replicas each shard must have at all times.
    pub fn fewest_replicas(&self) -> usize {
        match self.faults.iter().any(|fault| fault.loses_data()) {
            true => 3,
            false => 1,
        }
    }
}

pub struct World {
    pub plan: Plan,
    pub rig: Rig,
    /// Wakes the clients, so that a fault finds requests under way although most time is idle.
    pub alarm: Notify,
    /// The one broker that may lose what it has synced.
    pub unlucky: usize,
    pub notes: RefCell<Notes>,
    model: RefCell<Model>,
    topic: OnceCell<TopicKey>,
    calm_at: Instant,
    is_busy: Cell<bool>,
}

pub async fn pause(rng: &mut Rng, longest_ms: u64) {
    sleep(Duration::from_millis(rng.u64(1..=longest_ms))).await;
}

impl World {
    /// Answers with how many messages were stored, or with the first broken promise.
    pub async fn run(plan: Plan) -> Result<u64, String> {
        let mut rng = Rng::with_seed(plan.seed);
        let world = Self {
            rig: Rig::new(plan.seed, plan.brokers, plan.shards).await,
            alarm: Notify::new(),
            unlucky: rng.usize(..plan.brokers),
            notes: RefCell::default(),
            model: RefCell::default(),
            topic: OnceCell::new(),
            calm_at: Instant::now() + plan.fault_time,
            is_busy: Cell::new(true),
            plan,
        };
        world
            .model()
            .logs
            .resize_with(world.plan.topic.partitions as usize, || {
                Log::new(world.plan.topic)
            });
        let (for_faults, for_clients) = (rng.fork(), rng.fork());
        let faults = async {
            if !world.plan.strikes_at_once {
                world
                    .rig
                    .until(10, || world.topic.get())
                    .await
                    .ok_or("no founding")?;
                sleep(Duration::from_secs(2)).await;
            }
            for broker in world.rig.brokers() {
                world
                    .rig
                    .disk(broker)
                    .ignore_syncs(world.plan.ignores_syncs);
            }
            world.strike(for_faults).await?;
            world.is_busy.set(false);
            world.alarm.notify_waiters();
            sleep(RECOVERY).await;
            Err("the clients are still waiting long after the last fault".to_owned())
        };
        tokio::select! {
            biased;
            verdict = faults => verdict,
            verdict = world.serve(for_clients) => verdict,
        }?;
        world.converge().await?;
        let stored = world.model().logs.iter().map(Log::end).sum();
        Ok(stored)
    }

    async fn create(&self, rng: &mut Rng, id: &str, wanted: Settings) -> Result<TopicKey, String> {
        loop {
            pause(rng, 500).await;
            let broker = rng.usize(self.rig.brokers());
            if let Some(Ok((topic, _))) = self.ask(broker, |store| store.create(id, wanted)).await?
            {
                return Ok(topic.key);
            }
        }
    }

    async fn serve(&self, mut rng: Rng) -> Verdict {
        let keyed = self
            .create(&mut rng, "keyed", settings(1).compact(true))
            .await?;
        self.model().keyed.topic = Some(keyed);
        self.model().present.insert(keyed);
        let lasting = self.create(&mut rng, "lasting", self.plan.topic).await?;
        self.topic.get_or_init(|| lasting);
        let mut clients = vec![
            self.edit_table(rng.fork()).boxed_local(),
            self.count_up(rng.fork()).boxed_local(),
            self.count_up(rng.fork()).boxed_local(),
            self.come_and_go(rng.fork()).boxed_local(),
            self.alter(rng.fork()).boxed_local(),
            self.administer(rng.fork()).boxed_local(),
            self.coordinate(rng.fork()).boxed_local(),
            self.coordinate(rng.fork()).boxed_local(),
        ];
        for number in 0..self.plan.topic.partitions {
            let (partition, writer) = (self.partition(number), number as u8 * 2);
            clients.extend([
                self.produce(rng.fork(), writer, partition, true)
                    .boxed_local(),
                self.produce(rng.fork(), writer + 1, partition, false)
                    .boxed_local(),
                self.consume(rng.fork(), partition, number == 1)
                    .boxed_local(),
            ]);
        }
        try_join_all(clients).await.map(drop)
    }

    async fn converge(&self) -> Verdict {
        let deadline = Instant::now() + RECOVERY;
        for round in 0.. {
            self.settle().await?;
            match self.lag(round).await? {
                Some(lag) if Instant::now() >= deadline => return Err(lag),
                Some(lag) => info!("not yet: {lag}"),
                None => break,
            }
            sleep(Duration::from_secs(2)).await;
        }
        self.model().logs.iter().try_for_each(Log::is_orderly)
    }

    /// What has not come right yet. An error is something that never can.
    async fn lag(&self, round: u16) -> Result<Option<String>, String> {
        if let Some(lag) = self.catalogue_lag() {
            return Ok(Some(lag));
        }
        let (brokers, mut homes) = (self.staying(), 0);
        for &broker in &brokers {
            let Some(seen) = self.load_table(broker).await? else {
                continue;
            };
            let (store, topic) = (self.rig.store(broker), self.partition(0).topic);
            if let Err(error) = store.edit_table(topic, seen, Vec::new()).await {
                return Ok(Some(format!(
                    "the table cannot be edited as loaded: {error}"
                )));
            }
            homes += 1;
        }
        if homes != 1 {
            return Ok(Some(format!("the topic has {homes} homes")));
        }
        let mut replicas = Vec::new();
        for partition in (0..self.plan.topic.partitions).map(|number| self.partition(number)) {
            for &broker in &brokers {
                let (writer, store) = (LAST_WRITER + broker as u8, self.rig.store(broker));
                let log =
                    || RefMut::map(self.model(), |it| &mut it.logs[partition.number as usize]);
                log().sending(writer, round);
                match store
                    .append(partition, append(writer, round, Acks::All, false), None)
                    .await
                {
                    Ok(offset) => log().acknowledged(writer, round, offset.ok_or("no offset")?)?,
                    Err(error) => {
                        log().abandoned.insert((writer, round));
                        return Ok(Some(format!("broker {broker} takes no writes: {error}")));
                    }
                }
            }
            let holders = self.rig.store(brokers[0]).placement(partition).replicas;
            if holders.len() != brokers.len().min(3) {
                return Ok(Some(format!("{partition:?} is kept by {holders:?}")));
            }
            for &broker in &brokers {
                if let Some(lag) = self.read_back(broker, partition, false).await? {
                    return Ok(Some(lag));
                }
                replicas.extend(
                    holders
                        .contains(&Rig::address(broker))
                        .then_some((broker, partition)),
                );
            }
        }
        let keepers = self.keyed_replicas(brokers[0]);
        for &broker in &keepers {
            if let Some(lag) = self.read_keys_back(broker).await? {
                return Ok(Some(lag));
            }
        }
        // With no peer to ask, each replica has to answer from its own disk.
        sleep(Duration::from_secs(1)).await;
        self.rig
            .brokers()
            .for_each(|broker| self.rig.isolate(broker));
        for (broker, partition) in replicas {
            if let Some(lag) = self.read_back(broker, partition, true).await? {
                return Ok(Some(format!("alone, {lag}")));
            }
        }
        for broker in keepers {
            if let Some(lag) = self.read_keys_back(broker).await? {
                return Ok(Some(format!("alone, {lag}")));
            }
        }
        Ok(None)
    }

    fn catalogue_lag(&self) -> Option<String> {
        let brokers = self.staying();
        let (model, topics) = (self.model(), self.rig.topics(brokers[0]));
        let is_listed = |key: &TopicKey| topics.iter().any(|topic| topic.key == *key);
        let lost = model
            .present
            .iter()
            .chain(self.topic.get())
            .find(|key| !is_listed(key));
        if let Some(key) = lost.or(model.deleted.iter().find(|key| is_listed(key))) {
            return Some(format!("broker {} is wrong about {key:?}", brokers[0]));
        }
        let differs = brokers.iter().find(|&&it| self.rig.topics(it) != topics);
        differs.map(|broker| format!("broker {broker} lists other topics"))
    }

    /// Reads all that is known to be in a partition, or says how far a broker gets.
    async fn read_back(
        &self,
        broker: usize,
        partition: Partition,
        is_alone: bool,
    ) -> Result<Option<String>, String> {
        let (mut next, number) = (0, partition.number as usize);
        let end = self.model().logs[number].end();
        while next < end {
            let limits = Limits {
                records: (end - next) as usize,
                bytes: 200_000,
            };
            let start = Start::Offset(next);
            let read = self
                .rig
                .store(broker)
                .read(partition, start, limits, Duration::ZERO)
                .await;
            let log = &mut self.model().logs[number];
            match read {
                // A broker that is alone removes nothing, since the retention may have been lengthened.
                Ok(page) if page.next > next && (is_alone || !log.keeps_too_much(&page)) => {
                    log.read(next, &page)?;
                    next = page.next;
                }
                other => {
                    let answer = other.map(|page| page.bounds);
                    return Ok(Some(format!(
                        "broker {broker} reads {next} of {end}: {answer:?}"
                    )));
                }
            }
        }
        Ok(None)
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    pub fn partition(&self, number: u32) -> Partition {
        let topic = *self.topic.get().expect("the topic has been created");
        Partition { topic, number }
    }

    pub fn is_founded(&self) -> bool {
        self.topic.get().is_some()
    }

    pub fn is_striking(&self) -> bool {
        Instant::now() < self.calm_at
    }

    /// Pauses, but not beyond the alarm.
    pub async fn rest(&self, rng: &mut Rng, longest_ms: u64) {
        let longest = Duration::from_millis(rng.u64(..longest_ms));
        timeout(longest, self.alarm.notified()).await.ok();
        pause(rng, 10).await;
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy.get()
    }

    /// Asks a broker, if it is running. Its store can die while the answer is awaited.
    pub async fn ask<F: Future>(
        &self,
        broker: usize,
        ask: impl FnOnce(&Store) -> F,
    ) -> Result<Option<F::Output>, String> {
        let Some(asked) = self.rig.try_store(broker).map(|store| ask(&store)) else {
            return Ok(None);
        };
        let answer = timeout(LONGEST_REQUEST, asked).await;
        demand!(answer.is_ok(), "a request hangs at broker {broker}");
        Ok(answer.ok())
    }

    pub async fn at_any<F: Future>(
        &self,
        rng: &mut Rng,
        topic: TopicKey,
        ask: impl FnOnce(&Store) -> F,
    ) -> Result<Option<F::Output>, String> {
        self.at(rng.usize(self.rig.brokers()), topic, ask).await
    }

    /// As a broker does, this asks its store only about a topic that it has been told of.
    pub async fn at<F: Future>(
        &self,
        broker: usize,
        topic: TopicKey,
        ask: impl FnOnce(&Store) -> F,
    ) -> Result<Option<F::Output>, String> {
        match self.rig.topics(broker).iter().any(|it| it.key == topic) {
            true => self.ask(broker, ask).await,
            false => Ok(None),
        }
    }
}
