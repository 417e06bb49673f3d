//! Publishes a queue's dead messages to its dead-letter exchange, each with the story of its deaths.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message as _;
use trefoil_core::model::{
    MORE_KEYS_HEADER, Message, Principal, Refusal, TOPIC_HEADER, TopicId, headers,
};
use trefoil_proto::data::attributes::DELAY;
use trefoil_proto::queues::{self as pb, Death, Deaths};

use super::addresses::topic_written;
use super::exchange::Reach;
use super::queue::{Overflow, Queue};
use super::{Exchange, ExchangeKind, Queues, VirtualHost};
use crate::client::{Client, Publisher};
use crate::groups::{
    Cause, Dead, DeadLetter, KEY_AUTHOR_HEADER, TTL_HEADER, creator_named, parse_ttl,
};
use crate::stored::StoredTopic;

pub const DEATHS_HEADER: &str = ":deaths";
/// Beyond this the oldest are forgotten, but for the first.
const MAX_DEATHS: usize = 16;
/// All that AMQP can name. Another protocol's key, told twice in full, could outgrow a frame.
const MAX_KEY_BYTES: usize = 255;
const REJECTED: &str = "rejected";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Reads the header [`DEATHS_HEADER`]: the latest first, and one for each queue and reason.
pub fn deaths(header: &[u8]) -> Vec<Death> {
    let mut all = Deaths::decode(header).unwrap_or_default().all;
    all.truncate(MAX_DEATHS);
    all
}

fn add_death(earlier: &[u8], mut death: Death) -> Vec<u8> {
    death.routing_key.truncate(MAX_KEY_BYTES);
    let mut all = deaths(earlier);
    let is_alike = |it: &Death| it.queue == death.queue && it.reason == death.reason;
    if let Some(place) = all.iter().position(is_alike) {
        death = all.remove(place);
    } else if all.len() == MAX_DEATHS {
        all.remove(MAX_DEATHS - 2);
    }
    death.count = death.count.saturating_add(1);
    all.insert(0, death);
    Deaths { all }.encode_to_vec()
}

/// With the headers that AMQP's consumers get of the first and the last death, for bindings to match.
fn with_death_headers(encoded: &[u8], deaths: &[Death]) -> BytesMut {
    const PREFIXES: [&str; 2] = ["x-first-death-", "x-last-death-"];
    let mut out = BytesMut::new();
    let others =
        headers::iter(encoded).filter(|(name, _)| !PREFIXES.iter().any(|it| name.starts_with(it)));
    others.for_each(|(name, value)| headers::put(name, value, &mut out));
    for (prefix, death) in PREFIXES
        .into_iter()
        .zip(deaths.last().into_iter().chain(deaths.first()))
    {
        for (name, text) in [
            ("exchange", &death.exchange),
            ("queue", &death.queue),
            ("reason", &death.reason),
        ] {
            headers::put(&format!("{prefix}{name}"), text.as_bytes(), &mut out);
        }
    }
    out
}

/// Whether a message has died in this queue before, and no consumer has rejected it since.
fn goes_round(earlier: &[u8], queue: &str) -> bool {
    let mut unattended = deaths(earlier)
        .into_iter()
        .take_while(|it| it.reason != REJECTED);
    unattended.any(|it| it.queue == queue)
}

/// Whether a principal may have a queue's dead messages published as its attributes say. That is a
/// way to read them. Where the topic depends on a message's own key, it is checked for each.
pub(super) fn may_pass_on_dead(
    principal: &Principal,
    queue: &TopicId,
    attributes: &pb::Queue,
) -> Result<(), Refusal> {
    let Some(exchange) = &attributes.dead_letter_exchange else {
        return Ok(());
    };
    principal.may_read(queue)?;
    let target = topic_written(
        &VirtualHost::of(queue),
        exchange,
        attributes.dead_letter_key.as_deref(),
    );
    (target.filter(|_| principal.is_confined())).map_or(Ok(()), |id| principal.may_write(&id))
}

/// Why a dead letter does not go on.
enum DeadLetterStop {
    Unroutable,
    Forbidden(Refusal),
    GoesRound,
}

impl Queues {
    pub(super) async fn pass_on(&self, topic: &StoredTopic, dead: &Dead) -> Result<(), Refusal> {
        let mut left: Vec<_> = dead.letters().collect();
        loop {
            let queue = self
                .queue_at(&topic.id)
                .ok_or_else(|| Refusal::NoSuchTopic(topic.id.clone()))?;
            left = self.send_dead(&queue, &dead.batch.creator, left).await?;
            if left.is_empty() || !queue.attributes.keeps_unroutable_dead {
                self.count_unroutable("dead letters", &topic.id, left.len());
                return Ok(());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Makes dead letters of what a full queue has refused, if it asks for that. Each message
    /// comes with the topic that it was published on.
    pub fn pass_on_refused<'a>(
        self: &Arc<Self>,
        id: &TopicId,
        publisher: Arc<str>,
        refused: impl Iterator<Item = (&'a [u8], Message<'a>)>,
    ) -> Option<super::Outcome<()>> {
        let queue = self.queue_at(id).filter(|it| {
            it.attributes.overflow() == Overflow::RejectPublishDlx
                && it.attributes.dead_letter_exchange.is_some()
        })?;
        let (this, mut records) = (self.clone(), trefoil_log::RecordsBuilder::default());
        for (source, message) in refused {
            let mut all = BytesMut::from(message.headers);
            if source != id.as_bytes() {
                headers::put(TOPIC_HEADER, source, &mut all);
            }
            records.push(&Message {
                headers: &all,
                ..message
            });
        }
        let records = records.finish();
        Some(Box::pin(async move {
            let letter = |message| DeadLetter {
                offset: 0,
                publisher: &publisher,
                message,
                tries: 0,
                cause: Cause::Overflow,
            };
            let left = this
                .send_dead(&queue, &"".into(), records.iter().map(letter).collect())
                .await?;
            this.count_unroutable("dead letters", &queue.topic.id, left.len());
            Ok(())
        }))
    }

    pub(super) fn count_unroutable(&self, what: &str, id: &TopicId, count: usize) {
        if count > 0 {
            tracing::warn!("{count} {what} of {id:?} had nowhere to go, and are dropped");
            self.stored.hub.count_drops(count as u64);
        }
    }

    /// Answers, with those that no queue takes, once the others are as safe as a confirmed publish.
    async fn send_dead<'a>(
        &self,
        queue: &Queue,
        creator: &Arc<str>,
        letters: Vec<DeadLetter<'a>>,
    ) -> Result<Vec<DeadLetter<'a>>, Refusal> {
        let (id, hub) = (&queue.topic.id, &self.stored.hub);
        let declarer = queue.attributes.declarer.as_deref().map(Arc::from);
        let sender = creator_named(hub, declarer.as_ref().unwrap_or(creator))?;
        may_pass_on_dead(&sender, id, &queue.attributes)?;
        let Ok(exchange) = self.exchange(
            &VirtualHost::of(id),
            queue.attributes.dead_letter_exchange(),
        ) else {
            return Ok(letters);
        };
        let mut publisher = Publisher::new(Client::publisher(hub, sender.clone()).await?);
        (publisher.awaits_peers, publisher.requires_subscriber) = (true, !exchange.is_default());
        let (mut sent, mut unrouted, mut dropped, mut forbidden) =
            (Vec::new(), Vec::new(), 0, None);
        for letter in letters {
            match self.add_dead(&mut publisher, &sender, (queue, &exchange), &letter) {
                Ok(()) => sent.push(letter),
                Err(DeadLetterStop::Unroutable) => unrouted.push(letter),
                Err(DeadLetterStop::GoesRound) => dropped += 1,
                // If it stayed, one message could hold up all dead letters behind it.
                Err(DeadLetterStop::Forbidden(why)) => {
                    (dropped, forbidden) = (dropped + 1, Some(why))
                }
            }
        }
        let mut refusals = publisher.flush().await.into_iter();
        if let Some(why) = refusals.find(|it| !matches!(it, Refusal::NoSubscribers(_))) {
            return Err(why);
        }
        if let Some(why) = forbidden {
            tracing::warn!("queue {:?} has dropped dead letters: {why}", queue.name);
        }
        self.count_unroutable("dead letters", id, dropped);
        unrouted.extend(publisher.unrouted.iter().map(|&position| sent[position]));
        Ok(unrouted)
    }

    fn add_dead(
        &self,
        publisher: &mut Publisher,
        sender: &Principal,
        (queue, exchange): (&Queue, &Exchange),
        letter: &DeadLetter,
    ) -> Result<(), DeadLetterStop> {
        let (hub, &DeadLetter { message, cause, .. }) = (&self.stored.hub, letter);
        let new_key = queue.attributes.dead_letter_key.as_deref();
        let address = self.address(
            queue,
            headers::find(message.headers, TOPIC_HEADER),
            message.key,
        );
        let routing_key = new_key.unwrap_or(&address.routing_key);
        let mut encoded = BytesMut::new();
        headers::iter(message.headers)
            .filter(|(name, _)| ![TOPIC_HEADER, DEATHS_HEADER, TTL_HEADER, DELAY].contains(name))
            .filter(|(name, _)| {
                new_key.is_none() || ![KEY_AUTHOR_HEADER, MORE_KEYS_HEADER].contains(name)
            })
            .for_each(|(name, value)| headers::put(name, value, &mut encoded));
        exchange.put_delay(&mut encoded, 0);
        let topic = self
            .destination(exchange, routing_key, &encoded)
            .ok()
            .flatten()
            .ok_or(DeadLetterStop::Unroutable)?;
        sender
            .may_write(&topic)
            .map_err(DeadLetterStop::Forbidden)?;
        // Otherwise whoever may write the queue would borrow all the declarer's rights.
        if new_key.is_none() && !matches!(exchange.reach, Reach::Topic(_)) {
            let authors = letter
                .earlier_key_authors()
                .map(|name| String::from_utf8_lossy(name).into());
            let mut others =
                (authors.chain([letter.publisher.clone()])).filter(|it| *it != sender.name);
            others
                .try_for_each(|name| hub.access.principal_of(&name)?.may_write(&topic))
                .map_err(DeadLetterStop::Forbidden)?;
        }
        let earlier = headers::find(message.headers, DEATHS_HEADER).unwrap_or_default();
        if matches!(cause, Cause::Expired | Cause::Overflow) && goes_round(earlier, &queue.name) {
            return Err(DeadLetterStop::GoesRound);
        }
        let ttl = headers::find(message.headers, TTL_HEADER)
            .filter(|it| it.len() <= 255 && parse_ttl(it).is_some());
        let reason = match cause {
            Cause::Rejected => REJECTED,
            Cause::Expired => "expired",
            Cause::OutOfTries => "delivery_limit",
            Cause::Overflow => "maxlen",
        };
        let death = Death {
            queue: queue.name.to_string(),
            reason: reason.into(),
            count: 0,
            unix_seconds: u64::try_from(hub.now().unix_ns / 1_000_000_000).unwrap_or(0),
            exchange: address.exchange.to_string(),
            routing_key: address.routing_key.clone().into(),
            original_expiration: ttl.map(Bytes::copy_from_slice),
        };
        if new_key.is_none() && hub.access.has_users() {
            letter.put_key_author(&sender.name, &mut encoded);
        }
        let all = add_death(earlier, death);
        if exchange.settings.kind == ExchangeKind::Headers {
            encoded = with_death_headers(&encoded, &deaths(&all));
        }
        headers::put(DEATHS_HEADER, &all, &mut encoded);
        publisher.via = exchange.via(&topic);
        publisher.add_again(
            topic,
            &Message {
                data: message.data,
                key: exchange.key(routing_key),
                headers: &encoded,
            },
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use trefoil_fuzz::Shape;

    use super::*;

    fn death_in(queue: &str) -> Death {
        Death {
            queue: queue.into(),
            reason: "rejected".into(),
            ..Death::default()
        }
    }

    #[test]
    fn a_death_in_the_same_queue_is_counted_and_moves_to_the_front() {
        let die = |header: Vec<u8>, queue| add_death(&header, death_in(queue));
        let header = ["a", "b", "a"].into_iter().fold(Vec::new(), die);
        let all = deaths(&header);
        let counts: Vec<_> = all.iter().map(|it| (&*it.queue, it.count)).collect();
        assert_eq!(counts, [("a", 2), ("b", 1)]);
    }

    #[test]
    fn a_death_keeps_only_the_start_of_a_long_key() {
        let mut death = death_in("a");
        death.routing_key = vec![b'k'; 60_000].into();
        let all = deaths(&add_death(&[], death));
        assert_eq!(all[0].routing_key, [b'k'; 255][..]);
    }

    #[test]
    fn fuzz_deaths() {
        let die = |header: Vec<u8>, queue: usize| add_death(&header, death_in(&queue.to_string()));
        let samples = [1, 2 * MAX_DEATHS].map(|count| (0..count).fold(Vec::new(), die));
        trefoil_fuzz::run(Shape::Message, &samples, |input| {
            let all = deaths(&add_death(input, death_in("last")));
            assert!(all.len() <= MAX_DEATHS && all[0].queue == "last" && all[0].count > 0);
            !deaths(input).is_empty()
        });
    }
}
