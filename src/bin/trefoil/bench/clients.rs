//! The publisher and the subscribers. Each has a thread and a runtime of its own.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use tokio::sync::{Barrier, mpsc, watch};
use tokio::task::yield_now;
use tokio::time::timeout;
use trefoil::load::{OrderCheck, Payload, ReceiveWindow, Sequence, for_each_topic, now_ns};
use trefoil::{Client, Endpoint, ErrorCode, Event, Events, NoticeKind, server};
use trefoil_console::{ConsoleAccess, escaped};

use super::plan::Plan;
use super::report::BenchFigures;

const CLOSING_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum BenchRole {
    Publisher,
    Subscriber(usize),
}

/// What the clients of one run share.
pub struct SharedRun {
    pub plan: Plan,
    pub window: ReceiveWindow,
    access: ConsoleAccess,
    /// All pass it twice: when the topics exist, and when they are subscribed to.
    stage: Barrier,
    /// Made only once the broker is known to take its size.
    payload: OnceLock<Payload>,
    stopped: watch::Sender<bool>,
}

impl SharedRun {
    pub fn new(plan: Plan, access: ConsoleAccess) -> Self {
        Self {
            window: ReceiveWindow::new(plan.subscribers),
            stage: Barrier::new(plan.subscribers + 1),
            payload: OnceLock::new(),
            stopped: watch::Sender::new(false),
            plan,
            access,
        }
    }

    pub fn stop(&self) {
        self.stopped.send_replace(true);
    }

    /// Acts as one client until it is done or stopped. Only the first outcome to fail is heard.
    pub fn play(&self, role: BenchRole, outcomes: mpsc::UnboundedSender<Result<BenchFigures>>) {
        let played = server::run(async {
            let (mut connected, mut stopped) = (None, self.stopped.subscribe());
            tokio::select! {
                // Told before closing, which would give the others a failure of their own to tell.
                outcome = self.act(role, &mut connected) => drop(outcomes.send(outcome)),
                _ = stopped.wait_for(|stopped| *stopped) => {}
            }
            if let Some(client) = connected {
                // However this ends, the broker removes the topics of an owner that has gone.
                let _ = timeout(CLOSING_LIMIT, client.close()).await;
            }
            Ok(())
        });
        if let Err(error) = played {
            drop(outcomes.send(Err(error).context("cannot start a client")));
        }
    }

    async fn act(&self, role: BenchRole, connected: &mut Option<Client>) -> Result<BenchFigures> {
        let (who, broker) = match role {
            BenchRole::Publisher => ("publisher".to_owned(), &self.plan.broker),
            BenchRole::Subscriber(n) => (format!("subscriber-{}", n + 1), self.plan.broker_of(n)),
        };
        let options = self.access.client("bench").reconnect(false);
        let endpoint: Endpoint = broker.to_string().parse()?;
        let connecting = options.endpoint(endpoint).connect().await;
        let (client, mut events) =
            connecting.map_err(|error| anyhow!(escaped(&self.access.explain(&error))))?;
        let client = connected.insert(client);
        let outcome = match role {
            BenchRole::Publisher => tokio::select! {
                figures = self.publish(client) => figures,
                event = events.next() => Err(trouble(event)),
            },
            BenchRole::Subscriber(index) => self.receive(index, client, &mut events).await,
        };
        outcome.with_context(|| format!("{who} at {broker}"))
    }

    async fn publish(&self, client: &Client) -> Result<BenchFigures> {
        let (plan, limit) = (&self.plan, client.max_data_bytes());
        ensure!(
            plan.size <= limit,
            "--size {} is over the broker's limit of {limit}",
            plan.size
        );
        let mut payload = self.payload().clone();
        let create = |client: Client, id: String| async move { client.create(&id, &id).await };
        (for_each_topic(client, self.plan.topics.clone(), create).await)
            .context("cannot create the topics")?;
        self.stage.wait().await;
        self.stage.wait().await;

        let mut topics = plan.topics.iter().cycle();
        let start = Instant::now();
        for batch in plan.pace.batches() {
            (self
                .window
                .wait_for(batch.end.saturating_sub(plan.pace.window)))
            .await;
            let sent_ns = if plan.latency { now_ns() } else { 0 };
            for (number, topic) in batch.zip(&mut topics) {
                client
                    .publish(topic, payload.stamp(number, sent_ns))
                    .await?;
            }
            // The connection shares this thread, and writes only when it gets a turn.
            yield_now().await;
        }
        self.window.wait_for(plan.pace.count).await;
        let elapsed = start.elapsed();

        let delete = |client: Client, id: String| async move { client.delete(id.as_str()).await };
        (for_each_topic(client, self.plan.topics.clone(), delete).await)
            .context("cannot delete the topics")?;
        Ok(BenchFigures {
            elapsed,
            ..BenchFigures::default()
        })
    }

    async fn receive(
        &self,
        index: usize,
        client: &Client,
        events: &mut Events,
    ) -> Result<BenchFigures> {
        self.stage.wait().await;
        let subscribe =
            |client: Client, id: String| async move { client.subscribe(id.as_str()).await };
        if let Err(error) = for_each_topic(client, self.plan.topics.clone(), subscribe).await {
            let code = error.downcast_ref().and_then(trefoil::Error::code);
            return Err(error.context(match code {
                Some(ErrorCode::NotAllowed) => "cannot subscribe",
                _ => "cannot subscribe; is this broker in the publisher's network?",
            }));
        }
        let (mut checker, payload) = (OrderCheck::new(self.plan.topics.len()), self.payload());
        let mut figures = BenchFigures::default();
        self.stage.wait().await;

        // Reading on to each topic's end also catches a repeat of its last message.
        let mut topics_left = self.plan.topics.len();
        while topics_left > 0 {
            let mut event = events.try_next();
            if event.is_none() {
                self.window.advance(index, checker.received);
                event = events.next().await;
            }
            match event {
                Some(Event::Message(message)) => {
                    let Sequence { number, sent_ns } = payload.read(message.data(), true)?;
                    let is_right = message.topic_id() == self.plan.topics[checker.check(number)?];
                    ensure!(is_right, "message {number} arrived on the wrong topic");
                    if self.plan.latency {
                        let latency_ns = now_ns().saturating_sub(sent_ns);
                        figures.latencies_us.push(latency_ns as f64 / 1e3);
                    }
                }
                Some(Event::Notice(notice)) if notice.kind == NoticeKind::TopicDeleted => {
                    topics_left -= 1;
                }
                other => return Err(trouble(other)),
            }
        }
        figures.deliveries = checker.received;
        Ok(figures)
    }

    fn payload(&self) -> &Payload {
        self.payload.get_or_init(|| Payload::new(self.plan.size))
    }
}

/// Why an event that a sound run never sees ends this one.
fn trouble(event: Option<Event>) -> Error {
    match event {
        Some(Event::Notice(notice)) => match (notice.kind, notice.missed) {
            (NoticeKind::Missed, 0) => anyhow!("MISSED an unknown number of messages"),
            (NoticeKind::Missed, missed) => anyhow!("MISSED {missed} messages"),
            (NoticeKind::BrokerLost, _) => anyhow!("the publisher's broker was lost"),
            (NoticeKind::PublisherGone, _) => anyhow!("the publisher was disconnected"),
            (kind, _) => anyhow!("a topic ended early: {kind:?}"),
        },
        Some(Event::PublishRefused { reason, .. }) => anyhow!("a message was refused: {reason}"),
        Some(Event::ConnectionLost { reason, .. } | Event::Closed(reason)) => reason.into(),
        Some(other) => anyhow!("unexpected {other:?}"),
        None => anyhow!("the connection ended"),
    }
}
