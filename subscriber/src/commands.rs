//! The subscriber's commands: list, sub, current and unsub.

use std::collections::HashSet;

use trefoil_client::{Client, Subscription, Topic};
use trefoil_console::{
    Command, CommandFailure, CommandSuccess, Commands, LastColumn, Spec, Takes, quoted,
};

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    List,
    Sub,
    Current,
    Unsub,
}

pub(crate) struct SubscriberConsole {
    client: Client,
    /// What `sub` took and `unsub` has not. The broker may have ended some of these since.
    taken: HashSet<String>,
    retained: bool,
}

impl Commands for SubscriberConsole {
    type Verb = Verb;

    const SPECS: &'static [Spec<Verb>] = &[
        Spec {
            verb: Verb::List,
            usage: "list [all]",
            about: "Print the id, name and owner of every topic in the network",
            takes: Takes::Nothing,
        },
        Spec {
            verb: Verb::Sub,
            usage: "sub ID",
            about: "Subscribe to a topic, or to a pattern such as plant/+/heat or plant/#",
            takes: Takes::Id,
        },
        Spec {
            verb: Verb::Current,
            usage: "current",
            about: "Print your subscriptions",
            takes: Takes::Nothing,
        },
        Spec {
            verb: Verb::Unsub,
            usage: "unsub ID",
            about: "End a subscription",
            takes: Takes::Id,
        },
    ];

    async fn run(
        &mut self,
        Command { verb, id, .. }: Command<Verb>,
    ) -> Result<CommandSuccess, CommandFailure> {
        match verb {
            Verb::List => Ok(CommandSuccess::Rows(
                self.client.list().await?,
                LastColumn::Owner,
            )),
            Verb::Current => Ok(CommandSuccess::Rows(
                self.client.subscriptions().await?,
                LastColumn::Owner,
            )),
            Verb::Sub => {
                if self.is_subscribed(&id).await? {
                    return Err(CommandFailure(format!(
                        "already subscribed to {}",
                        quoted(&id)
                    )));
                }
                self.client
                    .subscribe(subscription(&id, self.retained))
                    .await?;
                self.taken.insert(id);
                Ok(CommandSuccess::Success)
            }
            Verb::Unsub => {
                self.client.unsubscribe(&id).await?;
                self.taken.remove(&id);
                Ok(CommandSuccess::SuccessThenNotices)
            }
        }
    }

    async fn candidates(&self, verb: Verb) -> trefoil_client::Result<Vec<Topic>> {
        match verb {
            Verb::Unsub => self.client.subscriptions().await,
            _ => self.client.list().await,
        }
    }
}

impl SubscriberConsole {
    pub(crate) fn new(client: Client, retained: bool) -> Self {
        Self {
            client,
            retained,
            taken: HashSet::new(),
        }
    }

    async fn is_subscribed(&self, id: &str) -> trefoil_client::Result<bool> {
        Ok(self.taken.contains(id)
            && self
                .client
                .subscriptions()
                .await?
                .iter()
                .any(|topic| topic.id == id))
    }
}

pub(crate) fn subscription(id: &str, retained: bool) -> Subscription {
    match retained {
        true => Subscription::new(id).retained(),
        false => Subscription::new(id),
    }
}
