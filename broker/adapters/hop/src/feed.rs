//! A subscription that is not a binding: a task that takes one node's messages to its sink.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{MaybeDone, maybe_done, poll_immediate};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use trefoil_adapter::model::{self, Command, NoticeKind, Principal, Refusal, SubscribeOptions};
use trefoil_adapter::queues::{
    self, ConsumeOptions, Consumer, Delivery, Outcome, Verdict, VirtualHost,
};
use trefoil_adapter::{Client, Config, Delivered, Event, Publisher, lock, next_load};
use trefoil_log::Limits;

use super::meta::{SUBSCRIBED, UNSUBSCRIBED};
use super::nodes::{NamedNode, Tap};
use super::sinks::HopSink;
use super::{Hop, invalid};

/// For one connection, and for all other nodes together.
const MAX_FEEDS_PER_SINK: usize = 10_000;
const MAX_FEEDS: usize = 100_000;
const TAKE: Limits = Limits {
    records: 256,
    bytes: 256 * 1024,
};
/// Between tries to post to a node that refused, and between looks at whether nodes still exist.
const PAUSE: Duration = Duration::from_secs(1);

pub fn places(config: &Config) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(most_per_sink(config)))
}

fn most_per_sink(config: &Config) -> usize {
    MAX_FEEDS_PER_SINK.min(config.max_subscriptions_per_client)
}

pub enum FeedSource {
    Queue,
    Live(Tap),
}

pub struct QueueFeed {
    pub hop: Arc<Hop>,
    pub principal: Principal,
    pub source: FeedSource,
    pub source_name: Vec<u8>,
    pub is_from_exchange: bool,
    pub sink: HopSink,
    /// Its filter, sink and name, encoded.
    pub terms: Vec<u8>,
}

#[derive(Clone)]
pub struct FeedHandle {
    /// The name of who asked for it.
    pub asker: Arc<str>,
    pub source_name: Vec<u8>,
    pub stop: CancellationToken,
    pub ended: CancellationToken,
}

/// A feed that is in force, but delivers nothing ahead of its reply. Dropping this ends it.
pub struct PausedFeed(oneshot::Sender<()>);

impl PausedFeed {
    pub fn release(self) {
        // The feed may have been stopped meanwhile.
        let _ = self.0.send(());
    }
}

type PendingTake = MaybeDone<Outcome<Vec<Delivery>>>;

enum FeedInput {
    Queue(Consumer, PendingTake),
    /// With the command that ends the subscription.
    Live(Client, Command),
}

/// Asks at once, since a queue takes turns only among those that are asking.
async fn take(consumer: &Consumer) -> PendingTake {
    let mut taking = maybe_done(consumer.next(TAKE));
    poll_immediate(&mut taking).await;
    taking
}

impl QueueFeed {
    pub async fn start(self) -> Result<PausedFeed, Refusal> {
        let hop = self.hop.clone();
        let (places, stop, tracked) = match &self.sink.node {
            NamedNode::Relay(relay) => {
                let (stop, tracked) = (relay.unbound.child_token(), relay.feeds.token());
                (&relay.outlet.places, stop, Some(tracked))
            }
            _ => (&hop.node_feeds, CancellationToken::new(), None),
        };
        let full = |what, limit| Refusal::Full { what, limit };
        let limit = most_per_sink(&hop.backend.hub.config);
        let place = places.clone().try_acquire_owned();
        let place = place.map_err(|_| full("subscriptions for this sink", limit))?;
        let handle = FeedHandle {
            asker: self.principal.name.clone(),
            source_name: self.source_name.clone(),
            stop: stop.clone(),
            ended: CancellationToken::new(),
        };
        let ended = handle.ended.clone().drop_guard();
        match &mut *lock(&hop.feeds) {
            feeds if feeds.len() >= MAX_FEEDS => return Err(full("Hop subscriptions", MAX_FEEDS)),
            feeds => feeds.insert(self.sink.token.clone(), handle),
        };
        let (started, outcome) = oneshot::channel();
        hop.backend.hub.spawn(async move {
            let _held = (place, tracked, ended);
            self.run(started, &stop).await;
            lock(&self.hop.feeds).swap_remove(&self.sink.token);
        });
        outcome.await.unwrap_or(Err(Refusal::ShuttingDown))
    }

    async fn run(
        &self,
        started: oneshot::Sender<Result<PausedFeed, Refusal>>,
        stop: &CancellationToken,
    ) {
        let (reading, mut publisher) = match self.open().await {
            Ok(opened) => opened,
            Err(refusal) => return drop(started.send(Err(refusal))),
        };
        let (hop, source) = (&self.hop, &self.source_name);
        hop.announce(SUBSCRIBED, source, &self.terms).await;
        let (release, released) = oneshot::channel();
        drop(started.send(Ok(PausedFeed(release))));
        if released.await.is_err() {
            stop.cancel();
        }
        let carrying = async {
            match reading {
                FeedInput::Live(client, end) => {
                    self.follow(client, end, &mut publisher, stop).await
                }
                FeedInput::Queue(consumer, taking) => {
                    self.consume(&consumer, taking, &mut publisher, stop).await;
                    // What was not settled is back in the queue before the feed has ended.
                    drop(consumer.close().await);
                }
            }
        };
        tokio::select! {
            biased;
            // It outlives the connection that asked for it, but not that user's rights.
            () = hop.backend.hub.access.revoked(&self.principal) => {
                self.sink.warn(&"a subscription has ended with its user");
            }
            () = carrying => {}
            () = self.stop_with_nodes(stop) => {}
        }
        hop.announce(UNSUBSCRIBED, source, &self.terms).await;
    }

    async fn open(&self) -> Result<(FeedInput, Option<Publisher>), Refusal> {
        let (backend, principal) = (&self.hop.backend, &self.principal);
        let mut publisher = None;
        if self.sink.outlet().is_none() {
            let made = publisher.insert(backend.publisher(principal.clone()).await?);
            made.awaits_peers = matches!(self.source, FeedSource::Queue);
        }
        let reading = match &self.source {
            FeedSource::Queue => {
                let options = ConsumeOptions {
                    acknowledges: true,
                    ..ConsumeOptions::default()
                };
                let session = backend.queues.session(VirtualHost::ROOT, principal.clone());
                let consuming =
                    session.consume(&String::from_utf8_lossy(&self.source_name), options);
                let consumer = consuming.await.map_err(invalid)?;
                let taking = take(&consumer).await;
                // A round trip to the queue's home, so that it has its turn before the reply.
                drop(session.inspect_queue(consumer.queue()).await);
                FeedInput::Queue(consumer, taking)
            }
            FeedSource::Live(Tap { id, key }) => {
                let (id, owner) = (id.clone(), None);
                let all = vec![model::Selection::Id { id, owner }];
                let options = SubscribeOptions {
                    wait: true,
                    filter: key.clone(),
                    ..SubscribeOptions::default()
                };
                let mut client = backend.client(principal.clone(), false).await?;
                client.introduce("hop", None, None);
                (client.ask(&Command::Subscribe(all.clone(), options.clone()))).await?;
                FeedInput::Live(client, Command::Unsubscribe(all, options))
            }
        };
        Ok((reading, publisher))
    }

    /// Stops the feed when its exchange or its sink is deleted. It never completes.
    async fn stop_with_nodes(&self, stop: &CancellationToken) {
        let (backend, name) = (
            &self.hop.backend,
            String::from_utf8_lossy(&self.source_name),
        );
        if self.is_from_exchange || self.sink.outlet().is_none() {
            let mut changes = backend.stored.watch_definitions();
            while self.sink.exists(&self.hop)
                && (!self.is_from_exchange
                    || backend.queues.exchange(&VirtualHost::ROOT, &name).is_ok())
            {
                sleep(PAUSE).await;
                let _ = changes.changed().await;
            }
            let why = format!("the subscription to {name:?} has ended with a deleted node");
            self.sink.warn(&why);
            stop.cancel();
        }
        std::future::pending().await
    }

    /// Carries live messages, up to the last one that was published before the stop.
    async fn follow(
        &self,
        mut client: Client,
        unsubscribe: Command,
        publisher: &mut Option<Publisher>,
        stop: &CancellationToken,
    ) {
        let mut has_stopped = false;
        let why = 'following: loop {
            tokio::select! {
                biased;
                () = stop.cancelled(), if !has_stopped => {
                    has_stopped = true;
                    // Hanging up ends it anyway, only without the peers' last messages.
                    drop(client.ask(&unsubscribe).await);
                    client.hang_up();
                }
                load = next_load(&mut client) => if let Err(refusal) = load {
                    break refusal;
                },
            }
            let mut runs = Vec::new();
            while let Some(event) = client.next_event() {
                match event {
                    Event::Run(run) => runs.push(run),
                    Event::Notice(notice) => {
                        let count = match notice.kind {
                            NoticeKind::Missed(count) => count,
                            NoticeKind::AtRisk => 0,
                            _ => continue,
                        };
                        self.carry(&std::mem::take(&mut runs), publisher).await;
                        let id = &notice.topic.id;
                        if count == 0 {
                            let why = format!("messages of {id:?} may have been missed");
                            self.sink.warn(&why);
                            continue;
                        }
                        let why = invalid(format!("{count} messages of {id:?} were missed"));
                        match self.sink.outlet() {
                            Some(_) => break 'following why,
                            None => self.sink.warn(&why),
                        }
                    }
                    Event::Reply(..) => {}
                }
            }
            self.carry(&runs, publisher).await;
        };
        match (&why, self.sink.outlet()) {
            (Refusal::Left | Refusal::ShuttingDown, _) => {}
            (_, Some(outlet)) => outlet.fail(&why),
            (_, None) => self.sink.warn(&why),
        }
    }

    async fn carry(&self, runs: &[Delivered], publisher: &mut Option<Publisher>) {
        let mut messages = Vec::new();
        for run in runs {
            messages.extend(run.messages().map(|message| (run.topic(), message)));
        }
        if let Some(outlet) = self.sink.outlet() {
            self.sink.write(outlet, &messages).await;
        } else if let Some(publisher) = publisher
            && let Err(refusal) = self
                .sink
                .post(&self.hop, &self.principal, publisher, &messages)
                .await
        {
            self.sink.warn(&refusal);
        }
    }

    /// Carries a queue's messages, and settles each only once the sink has it.
    async fn consume(
        &self,
        consumer: &Consumer,
        mut taking: PendingTake,
        publisher: &mut Option<Publisher>,
        stop: &CancellationToken,
    ) {
        let topic = consumer.topic();
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                () = &mut taking => {}
            }
            let deliveries = match Pin::new(&mut taking).take_output() {
                Some(Ok(deliveries)) => deliveries,
                Some(Err(queues::Error::Gap(why))) => {
                    self.sink.warn(&why);
                    Vec::new()
                }
                Some(Err(why)) => {
                    return self.sink.warn(&format!("a subscription has ended: {why}"));
                }
                None => return,
            };
            taking = take(consumer).await;
            let (mut offsets, mut messages) = (Vec::new(), Vec::new());
            for Delivery { batch, .. } in &deliveries {
                offsets.extend((batch.offset..).take(batch.records.count()));
                messages.extend(batch.records.iter().map(|it| (topic.as_bytes(), it)));
            }
            let settle = |verdict, offsets: &[u64]| {
                let runs = offsets.chunk_by(|a, b| a + 1 == *b);
                let ranges = runs.filter_map(|run| Some(*run.first()?..run.last()? + 1));
                if !offsets.is_empty() {
                    drop(consumer.settle(verdict, ranges.collect()));
                }
            };
            if let Some(outlet) = self.sink.outlet() {
                offsets.truncate(self.sink.write(outlet, &messages).await);
            } else if let Some(publisher) = publisher {
                let rejected = loop {
                    match self
                        .sink
                        .post(&self.hop, &self.principal, publisher, &messages)
                        .await
                    {
                        Ok(rejected) => break rejected,
                        Err(refusal) => self.sink.warn(&refusal),
                    }
                    if stop.run_until_cancelled(sleep(PAUSE)).await.is_none() {
                        return;
                    }
                };
                let mut rejected: Vec<_> = (rejected.into_iter().rev())
                    .map(|index| offsets.remove(index))
                    .collect();
                rejected.reverse();
                settle(Verdict::Reject, &rejected);
            }
            settle(Verdict::Ack, &offsets);
        }
    }
}
