//! The publisher's commands: create, publish, show and delete.

use trefoil_client::{Client, ErrorCode, Publish, Topic};
use trefoil_console::{
    Command, CommandFailure, CommandSuccess, Commands, LastColumn, Spec, Takes, quoted,
};
use unicode_segmentation::UnicodeSegmentation;

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Create,
    Publish,
    Show,
    Delete,
}

pub(crate) struct PublisherConsole {
    client: Client,
    max_chars: usize,
    retains: bool,
}

impl Commands for PublisherConsole {
    type Verb = Verb;

    const SPECS: &'static [Spec<Verb>] = &[
        Spec {
            verb: Verb::Create,
            usage: "create [ID] NAME",
            about: "Create a topic that you own; a single word is a name, and gets a UUID",
            takes: Takes::IdAndText,
        },
        Spec {
            verb: Verb::Publish,
            usage: "publish ID MESSAGE",
            about: "Send the rest of the line on your topic, or on an open one",
            takes: Takes::IdAndText,
        },
        Spec {
            verb: Verb::Show,
            usage: "show [ID|all]",
            about: "Print the id, name and subscriber count of your topics",
            takes: Takes::IdOrAll,
        },
        Spec {
            verb: Verb::Delete,
            usage: "delete ID",
            about: "Delete your topic, and tell its subscribers",
            takes: Takes::Id,
        },
    ];

    async fn run(
        &mut self,
        Command { verb, id, text }: Command<Verb>,
    ) -> Result<CommandSuccess, CommandFailure> {
        match verb {
            Verb::Create if text.is_empty() => {
                return Ok(CommandSuccess::NewId(self.client.create("", &id).await?.id));
            }
            Verb::Create => {
                let name = text.split_whitespace().collect::<Vec<_>>().join(" ");
                self.client.create(&id, &name).await?;
            }
            Verb::Publish => self.publish(&id, &text).await?,
            Verb::Show => {
                return Ok(CommandSuccess::Rows(
                    self.show(&id).await?,
                    LastColumn::Subscribers,
                ));
            }
            Verb::Delete => drop(self.client.delete(id).await?),
        }
        Ok(CommandSuccess::Success)
    }

    async fn candidates(&self, verb: Verb) -> trefoil_client::Result<Vec<Topic>> {
        match verb {
            Verb::Create => Ok(Vec::new()),
            Verb::Delete => self.client.publications().await,
            Verb::Publish | Verb::Show => {
                let mut topics = self.client.list().await?;
                topics.retain(is_open);
                topics.extend(self.client.publications().await?);
                topics.sort_unstable_by(|a, b| a.id.cmp(&b.id));
                topics.dedup_by(|a, b| a.id == b.id);
                Ok(topics)
            }
        }
    }
}

impl PublisherConsole {
    pub(crate) fn new(client: Client, max_chars: usize, retains: bool) -> Self {
        Self {
            client,
            max_chars,
            retains,
        }
    }

    async fn publish(&self, id: &str, text: &str) -> Result<(), CommandFailure> {
        let (length, limit) = (text.graphemes(true).count(), self.max_chars);
        if length == 0 && !self.retains {
            return Err(CommandFailure(
                "the message is empty; usage: publish ID MESSAGE".into(),
            ));
        }
        if length > limit {
            return Err(CommandFailure(format!(
                "the message has {length} characters, and the limit is {limit}"
            )));
        }
        if self.retains {
            return Ok(self
                .client
                .send_acked(&Publish::new(id, text).retain())
                .await?);
        }
        match self.client.publish_acked(id, text).await {
            Err(error) if error.code() == Some(ErrorCode::NotAPublisher) => {
                // Looking first keeps a mistyped id from becoming a new open topic.
                self.open_topic(id, "publish on").await?;
                self.client.declare(id).await?;
                Ok(self.client.publish_acked(id, text).await?)
            }
            published => Ok(published?),
        }
    }

    async fn show(&self, id: &str) -> Result<Vec<Topic>, CommandFailure> {
        let mut topics = self.client.publications().await?;
        if !id.is_empty() {
            topics.retain(|topic| topic.id == id);
            if topics.is_empty() {
                topics = self.open_topic(id, "show").await?;
            }
        }
        Ok(topics)
    }

    /// Looks up a topic that this console does not own, and refuses unless it is open.
    async fn open_topic(&self, id: &str, action: &str) -> Result<Vec<Topic>, CommandFailure> {
        let topics = self.client.get_topics(id).await?;
        match topics.iter().find(|topic| !is_open(topic)) {
            Some(Topic { publisher, .. }) => Err(CommandFailure(format!(
                "topic {} belongs to another publisher, {publisher}; only its owner may {action} it",
                quoted(id)
            ))),
            None => Ok(topics),
        }
    }
}

fn is_open(topic: &Topic) -> bool {
    topic.publisher.is_empty()
}
