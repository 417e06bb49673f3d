//! Publishing on an open live topic. The request is a client of the core while it lasts, and
//! declares nothing, so no other broker has to hear of it.

use std::future::poll_fn;
use std::sync::Mutex;
use std::task::Poll;

use bytes::Bytes;
use trefoil_adapter::model::{Batch, Map, Message, Refusal, Reply, Via, Wishes};
use trefoil_adapter::{Client, Event, lock};
use trefoil_log::RecordsBuilder;

use super::extract::Target;
use super::failure::{DEADLINE, Failure};
use super::message::NewMessage;
use super::posted::Placed;

/// At least so many idempotency keys are remembered.
const KEYS: usize = 32 * 1024;

/// How many messages have been published under each recent idempotency key, in two generations.
/// A live topic has no log, so each broker knows only its own.
#[derive(Default)]
pub struct IdempotencyKeys(Mutex<[Map<u128, usize>; 2]>);

impl IdempotencyKeys {
    /// Lets `publish` go on from where this key's earlier requests ended.
    fn resume(&self, key: u128, publish: impl FnOnce(usize) -> usize) -> usize {
        let [new, old] = &mut *lock(&self.0);
        let done = publish(new.get(&key).or(old.get(&key)).copied().unwrap_or(0));
        if new.len() >= KEYS {
            *old = std::mem::take(new);
        }
        new.insert(key, done);
        done
    }
}

struct Visitor {
    client: Client,
    via: Via,
    /// The messages, counted from 1, whose durable copies are on their way or have failed.
    unsettled: Map<u64, Option<Refusal>>,
}

impl Visitor {
    /// Publishes those from `first` on that need not wait, and says how many that was.
    fn publish(
        &mut self,
        topic: &[u8],
        source: &Bytes,
        all: &[Message],
        first: usize,
    ) -> Result<usize, Refusal> {
        let wishes = Wishes {
            undeclared: true,
            require_subscriber: false,
            promises_storage: true,
            via: self.via,
        };
        let mut batch = Batch::new(source);
        batch.awaits_peers = true;
        for &message in all.iter().skip(first).take(Batch::MAX_MESSAGES) {
            let position = batch.messages.len();
            batch.asking.push((position, (first + position) as u64 + 1));
            batch.push(topic, wishes, message);
            batch.retains |= message.asks_retention();
        }
        let mut published = self.client.publish(&batch, true);
        let deferred = published.deferred.into_iter().flatten();
        (self.unsettled).extend(deferred.map(|position| ((first + position) as u64 + 1, None)));
        match published.refused.pop() {
            Some((_, refusal)) => Err(refusal),
            None => Ok(published.count),
        }
    }

    /// Takes the core's answers, and says whether any are still to come.
    fn awaits_answers(&mut self) -> bool {
        while self.unsettled.values().any(Option::is_none) {
            let taken = self.client.take_load();
            if taken != Ok(true) {
                return taken.is_ok();
            }
            while let Some(Event::Reply(request, reply)) = self.client.next_event() {
                match *reply {
                    Reply::Refused(refusal) => _ = self.unsettled.insert(request, Some(refusal)),
                    Reply::Confirmed(requests) | Reply::Stored { requests, .. } => {
                        (requests.iter()).for_each(|it| _ = self.unsettled.swap_remove(it))
                    }
                    _ => {}
                }
            }
        }
        false
    }
}

pub async fn publish(
    target: &Target,
    messages: &[NewMessage],
    key: Option<u128>,
) -> Result<Vec<Placed>, Failure> {
    publish_via(target, Via::Any, messages, key).await
}

/// Likewise, for only some of the topic's queues.
pub async fn publish_via(
    Target { api, principal, id }: &Target,
    via: Via,
    messages: &[NewMessage],
    key: Option<u128>,
) -> Result<Vec<Placed>, Failure> {
    let mut records = RecordsBuilder::default();
    messages.iter().for_each(|it| records.push(&it.parts()));
    let records = records.finish();
    let messages: Vec<_> = records.iter().collect();

    let mut visitor = Visitor {
        client: api.client(principal.clone(), false).await?,
        via,
        unsettled: Map::default(),
    };
    visitor.client.introduce("http", None, None);
    let (mut done, mut refusal) = (0, None);
    let all = poll_fn(|_| {
        visitor.awaits_answers();
        let has_failed = refusal.is_some();
        let mut go_on = |mut done: usize| {
            while done < messages.len() && !has_failed {
                match visitor.publish(id.as_bytes(), records.bytes(), &messages, done) {
                    Ok(0) => break,
                    Ok(count) => done += count,
                    Err(refused) => {
                        refusal = Some(refused);
                        break;
                    }
                }
            }
            done
        };
        done = match key {
            Some(key) => api.live_keys.resume(key, go_on),
            None => go_on(done),
        };
        // The core wakes a client that it has held back.
        if visitor.awaits_answers() || (done < messages.len() && refusal.is_none()) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    });
    let why = tokio::select! {
        biased;
        () = all => None,
        () = api.stopping() => Some(Refusal::ShuttingDown),
        () = tokio::time::sleep(DEADLINE) => None,
    };
    let slow = || Refusal::Unavailable("the topic's subscribers do not keep up".into());
    let refusal = refusal.or(why).unwrap_or_else(slow);
    let unstored =
        || Refusal::Unavailable("a bound queue has not stored the message in time".into());
    let placed =
        (0..messages.len()).map(|index| match visitor.unsettled.get(&(index as u64 + 1)) {
            Some(failure) => Err(failure.clone().unwrap_or_else(unstored)),
            None if index < done => Ok((None, None)),
            None => Err(refusal.clone()),
        });
    // A repeat must not skip what has not been stored.
    if let (Some(key), Some(first)) = (key, visitor.unsettled.keys().min()) {
        api.live_keys
            .resume(key, |done| done.min(*first as usize - 1));
    }
    Ok(placed.collect())
}
