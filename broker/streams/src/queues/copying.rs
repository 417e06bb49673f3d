//! A message for the default exchange that names more queues than one.

use trefoil_core::model::{MORE_KEYS_HEADER, Message, Principal, Set, headers};
use trefoil_log::Records;

use super::{Error, Exchange, Outcome, Queues};
use crate::client::{Client, Publisher};

impl Queues {
    /// Stores a message in the queues that its further keys name, but for that of its own key.
    /// It answers whether there were any.
    pub fn copy(
        &self,
        principal: &Principal,
        exchange: &Exchange,
        message: &Message,
    ) -> Result<Outcome<bool>, Error> {
        let route = |key| self.route(principal, exchange, key, &[]);
        let mut topics = Set::default();
        for (_, key) in headers::iter(message.headers).filter(|(name, _)| *name == MORE_KEYS_HEADER)
        {
            topics.extend(route(key)?);
        }
        if let Some(own) = route(message.key)? {
            topics.swap_remove(&own);
        }
        let (hub, principal, records) = (
            self.stored.hub.clone(),
            principal.clone(),
            Records::of(&[*message]),
        );
        Ok(Box::pin(async move {
            let mut publisher = Publisher::new(Client::publisher(&hub, principal).await?);
            publisher.awaits_peers = true;
            for (topic, message) in topics
                .iter()
                .flat_map(|id| records.iter().map(move |it| (id, it)))
            {
                publisher.add(topic.clone(), &message)?;
            }
            publisher
                .flush()
                .await
                .pop()
                .map_or(Ok(!topics.is_empty()), |why| Err(why.into()))
        }))
    }
}
