//! Publishes a queue's dead messages to its dead-letter exchange, each with the story of its deaths.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message as _;
use trefoil_core::model::{Message, Principal, Refusal, TOPIC_HEADER, TopicId, headers};
use trefoil_log::{Records, RecordsBuilder};
use trefoil_proto::queues::{self as pb, Death, Deaths};

use super::Queues;
use super::addresses::topic_written;
use super::exchange::Reach;
use super::queue::{Queue, name_of};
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
    let target = topic_written(exchange, attributes.dead_letter_key.as_deref());
    (target.filter(|_| principal.is_confined())).map_or(Ok(()), |id| principal.may_write(&id))
}

/// Messages, each with its topic.
#[derive(Default)]
struct DeadLetters {
    topics: Vec<TopicId>,
    records: Records,
}

impl Queues {
    pub(super) async fn pass_on(&self, topic: &StoredTopic, dead: &Dead) -> Result<(), Refusal> {
        let (id, hub) = (&topic.id, &self.stored.hub);
        let queue = name_of(id).and_then(|name| self.find(name).ok());
        let queue = queue.ok_or_else(|| Refusal::NoSuchTopic(id.clone()))?;
        let declarer = queue.attributes.declarer.as_deref().map(Arc::from);
        let sender = creator_named(hub, declarer.as_ref().unwrap_or(&dead.batch.creator))?;
        may_pass_on_dead(&sender, id, &queue.attributes)?;
        let letters = self.letters(&sender, &queue, dead);
        let dropped = dead.letters().count() - letters.topics.len();
        self.publish(sender, letters).await?;
        if dropped > 0 {
            tracing::warn!("{dropped} dead letters of {id:?} had nowhere to go, and are dropped");
            hub.count_drops(dropped as u64);
        }
        Ok(())
    }

    /// Those that have no exchange or no queue to go to are dropped, as any unroutable message is.
    fn letters(&self, sender: &Principal, queue: &Queue, dead: &Dead) -> DeadLetters {
        let attributes = &queue.attributes;
        let Ok(exchange) = self.exchange(attributes.dead_letter_exchange()) else {
            return DeadLetters::default();
        };
        let unix_seconds =
            u64::try_from(self.stored.hub.now().unix_ns / 1_000_000_000).unwrap_or(0);
        let (mut topics, mut records) = (Vec::new(), RecordsBuilder::default());
        let mut forbidden = None;
        let access = &self.stored.hub.access;
        let keeps_key = attributes.dead_letter_key.is_none();
        let message_picks_topic = keeps_key && !matches!(exchange.reach, Reach::Topic(_));
        for letter in dead.letters() {
            let DeadLetter { message, cause, .. } = letter;
            let source = headers::find(message.headers, TOPIC_HEADER);
            let address = self.address(queue, source, message.key);
            let routing_key = attributes
                .dead_letter_key
                .as_deref()
                .unwrap_or(&address.routing_key);
            let Some(topic) = self.destination(&exchange, routing_key) else {
                continue;
            };
            let mut allowed = sender.may_write(&topic);
            // Otherwise whoever may write the queue would borrow all the declarer's rights.
            if message_picks_topic {
                let earlier = letter.earlier_key_authors();
                let authors = earlier.map(|name| String::from_utf8_lossy(name).into());
                let mut others =
                    (authors.chain([letter.publisher.clone()])).filter(|it| *it != sender.name);
                allowed = allowed.and_then(|()| {
                    others.try_for_each(|name| access.principal_of(&name)?.may_write(&topic))
                });
            }
            // If it stayed, one message could hold up all dead letters behind it.
            if let Err(why) = allowed {
                forbidden = Some(why);
                continue;
            }
            let earlier = headers::find(message.headers, DEATHS_HEADER).unwrap_or_default();
            if cause == Cause::Expired && goes_round(earlier, &queue.name) {
                continue;
            }
            let ttl = headers::find(message.headers, TTL_HEADER)
                .filter(|it| it.len() <= 255 && parse_ttl(it).is_some());
            let reason = match cause {
                Cause::Rejected => REJECTED,
                Cause::Expired => "expired",
                Cause::OutOfTries => "delivery_limit",
            };
            let death = Death {
                queue: queue.name.to_string(),
                reason: reason.into(),
                count: 0,
                unix_seconds,
                exchange: address.exchange.to_string(),
                routing_key: address.routing_key.clone().into(),
                original_expiration: ttl.map(Bytes::copy_from_slice),
            };
            let mut encoded = BytesMut::new();
            headers::iter(message.headers)
                .filter(|(name, _)| ![TOPIC_HEADER, DEATHS_HEADER, TTL_HEADER].contains(name))
                .filter(|(name, _)| keeps_key || *name != KEY_AUTHOR_HEADER)
                .for_each(|(name, value)| headers::put(name, value, &mut encoded));
            if keeps_key && access.has_users() {
                letter.put_key_author(&sender.name, &mut encoded);
            }
            headers::put(DEATHS_HEADER, &add_death(earlier, death), &mut encoded);
            topics.push(topic);
            records.push(&Message {
                data: message.data,
                key: exchange.key(routing_key),
                headers: &encoded,
            });
        }
        if let Some(why) = forbidden {
            tracing::warn!("queue {:?} has dropped dead letters: {why}", queue.name);
        }
        let records = records.finish();
        DeadLetters { topics, records }
    }

    /// Answers once every queue that takes the letters has them, as a confirmed publish does.
    async fn publish(&self, principal: Principal, letters: DeadLetters) -> Result<(), Refusal> {
        let mut publisher = Publisher::new(Client::publisher(&self.stored.hub, principal).await?);
        publisher.awaits_peers = true;
        for (topic, message) in letters.topics.into_iter().zip(letters.records.iter()) {
            publisher.add_again(topic, &message);
        }
        publisher.flush().await.pop().map_or(Ok(()), Err)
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
