//! The handle that programs hold, and its commands.

use std::{sync::Arc, time::Duration};

use prost::Message as _;
use tokio::time::Instant;
use trefoil_proto::bus::CommandType::{self, DeleteTopics, GetTopics, UnpubTopics};
use trefoil_proto::bus::{self, request::Payload};
use trefoil_proto::frame;

use crate::connection::{self, Handle};
use crate::outbox::{Answer, CallKind};
use crate::topic::command;
use crate::{
    Endpoint, Error, Events, Metrics, NewTopic, Options, Result, Select, Subscription, Topic,
};

/// A connection to a Trefoil network. Clones are cheap, and share it.
///
/// Calls and publishes take effect in the order in which they are first polled, and concurrent
/// ones are pipelined. A call that is cancelled may still take effect.
///
/// The connection closes when every clone and its [`Events`] are dropped. Before a program exits
/// it should call [`Client::close`], so that buffered messages get out.
#[derive(Clone, derive_more::Debug)]
#[debug("Client {{ .. }}")]
pub struct Client {
    pub(crate) handle: Arc<Handle>,
}

impl Options {
    /// Connects to the first endpoint that accepts. Each is tried once.
    pub async fn connect(self) -> Result<(Client, Events)> {
        let (handle, events) = connection::start(self).await?;
        Ok((Client { handle }, events))
    }
}

impl Client {
    /// Connects to the broker or directory at `HOST:PORT`, with the default [`Options`].
    pub async fn connect(address: &str, name: &str) -> Result<(Self, Events)> {
        let endpoint: Endpoint = address.parse()?;
        Options::new(name).endpoint(endpoint).connect().await
    }

    /// Creates a topic that this client owns. An empty `id` becomes a UUID.
    pub async fn create(&self, id: &str, name: &str) -> Result<Topic> {
        self.add_topic(NewTopic::owned(id, name)).await
    }

    /// Becomes a publisher of an open topic, which is made if it is missing.
    pub async fn declare(&self, name: &str) -> Result<Topic> {
        self.add_topic(NewTopic::open(name)).await
    }

    /// Creates or declares a topic, with options.
    ///
    /// ```no_run
    /// # use trefoil_client::{Client, NewTopic};
    /// # async fn run(client: Client) -> trefoil_client::Result<()> {
    /// let topic = client.add_topic(NewTopic::open("oven/heat").watch_subscribers()).await?;
    /// let anyone_listens = topic.subscribers > 0;
    /// # Ok(()) }
    /// ```
    pub async fn add_topic(&self, topic: NewTopic) -> Result<Topic> {
        let answer = self.command(topic.command(), CallKind::Add(topic)).await?;
        let added = answer.topics.into_iter().next();
        added.ok_or_else(|| Error::protocol("the answer names no topic"))
    }

    /// Deletes topics that this client owns, or stored topics, and returns them.
    pub async fn delete(&self, select: impl Into<Select>) -> Result<Vec<Topic>> {
        self.about(DeleteTopics, select, CallKind::Remove).await
    }

    /// Stops being a publisher of open topics, and returns them.
    pub async fn undeclare(&self, select: impl Into<Select>) -> Result<Vec<Topic>> {
        self.about(UnpubTopics, select, CallKind::Remove).await
    }

    /// Subscribes, and returns the topics or the pattern. Once this has answered, a publish at any
    /// broker reaches this client. Subscribing again changes nothing.
    pub async fn subscribe(&self, subscription: impl Into<Subscription>) -> Result<Vec<Topic>> {
        let subscription = subscription.into();
        let command = subscription.command(CommandType::SubTopics, 0);
        let answer = self.command(command, CallKind::Subscribe(subscription));
        Ok(answer.await?.topics)
    }

    /// Ends subscriptions, and returns their topics; a notice for each follows. With no key or
    /// group, it ends them whatever theirs. It also stops the wait for a topic that may return.
    pub async fn unsubscribe(&self, subscription: impl Into<Subscription>) -> Result<Vec<Topic>> {
        let subscription = subscription.into();
        let command = subscription.command(CommandType::UnsubTopics, 0);
        let answer = self.command(command, CallKind::Unsubscribe(subscription));
        Ok(answer.await?.topics)
    }

    /// Describes the selected topics.
    pub async fn get_topics(&self, select: impl Into<Select>) -> Result<Vec<Topic>> {
        self.about(GetTopics, select, CallKind::Ask).await
    }

    /// Every topic in the network, sorted by id.
    pub async fn list(&self) -> Result<Vec<Topic>> {
        Ok(self.ask(CommandType::GetAllTopics).await?.topics)
    }

    /// The topics and patterns that this client subscribes to.
    pub async fn subscriptions(&self) -> Result<Vec<Topic>> {
        let mut topics = self.ask(CommandType::GetSubscriptions).await?.topics;
        topics.retain(|topic| topic.id != self.handle.replies.topic);
        Ok(topics)
    }

    /// The topics that this client owns or has declared.
    pub async fn publications(&self) -> Result<Vec<Topic>> {
        Ok(self.ask(CommandType::GetPublications).await?.topics)
    }

    /// The figures of this client's broker.
    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(self.ask(CommandType::GetMetrics).await?.metrics)
    }

    /// Measures a round trip to the broker, behind all that was sent before.
    pub async fn ping(&self) -> Result<Duration> {
        let start = Instant::now();
        self.call(Payload::Ping(bus::Ping {}), CallKind::Ask)
            .await?;
        Ok(start.elapsed())
    }

    /// Waits until the broker has acted on all that was sent before.
    ///
    /// It fails with [`Error::PublishesLost`] if, since the last flush, a connection broke with
    /// messages under way. A message that the broker refused is reported as an event, or here if
    /// the [`Events`] were dropped.
    pub async fn flush(&self) -> Result<()> {
        let answer = self.call(Payload::Ping(bus::Ping {}), CallKind::Flush);
        answer.await.map(drop)
    }

    /// Flushes, and ends the connection for every clone. Events that have arrived stay readable.
    ///
    /// Its producers are flushed and closed too, and its consumers end as if they were dropped.
    pub async fn close(&self) -> Result<()> {
        self.handle.outbox.shut(Error::Closed);
        let mut outcome = self.handle.outcome.clone();
        let ended = outcome.wait_for(Option::is_some).await;
        let outcome = ended.ok().and_then(|outcome| outcome.clone());
        let lines = self.handle.origin.close().await;
        outcome.unwrap_or(Err(Error::Closed)).and(lines)
    }

    /// The largest payload that the broker takes.
    pub fn max_data_bytes(&self) -> usize {
        self.handle.outbox.max_data_bytes()
    }

    async fn about(
        &self,
        kind: CommandType,
        select: impl Into<Select>,
        action: CallKind,
    ) -> Result<Vec<Topic>> {
        let command = command(kind, Some(select.into().to_wire()));
        Ok(self.command(command, action).await?.topics)
    }

    async fn ask(&self, kind: CommandType) -> Result<Answer> {
        self.command(command(kind, None), CallKind::Ask).await
    }

    fn command(
        &self,
        command: bus::Command,
        action: CallKind,
    ) -> impl Future<Output = Result<Answer>> {
        self.call(Payload::Command(command), action)
    }

    /// Boxed, or a task that makes one call would hold its kilobytes for as long as it runs.
    pub(crate) fn call(
        &self,
        payload: Payload,
        action: CallKind,
    ) -> impl Future<Output = Result<Answer>> {
        Box::pin(self.handle.outbox.call(action, |id, terms, out| {
            match &payload {
                Payload::Command(command) => terms.check_command(command)?,
                Payload::Stored(request) => terms.check_stored(request.encoded_len())?,
                _ => {}
            }
            frame::put(&bus::Request::new(id, payload), out);
            Ok(())
        }))
    }
}
