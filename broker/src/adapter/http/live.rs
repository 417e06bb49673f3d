//! Publishing on an open live topic. The request is a client of the core while it lasts, and
//! declares nothing, so no other broker has to hear of it.

use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use bytes::Bytes;
use trefoil_log::RecordsBuilder;

use super::extract::Target;
use super::failure::{DEADLINE, Failure};
use super::message::NewMessage;
use super::post::Placed;
use crate::adapter::common::Client;
use crate::model::{Batch, Map, Message, Refusal, Wishes};

/// At least so many idempotency keys are remembered.
const KEYS: usize = 32 * 1024;

/// How many messages have been published under each recent idempotency key, in two generations.
/// A live topic has no log, so each broker knows only its own.
#[derive(Default)]
pub struct Keys(Mutex<[Map<u128, usize>; 2]>);

impl Keys {
    fn lock(&self) -> MutexGuard<'_, [Map<u128, usize>; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `publish` go on from where this key's earlier requests ended.
    fn resume(&self, key: u128, publish: impl FnOnce(usize) -> usize) -> usize {
        let [new, old] = &mut *self.lock();
        let done = publish(new.get(&key).or(old.get(&key)).copied().unwrap_or(0));
        if new.len() >= KEYS {
            *old = std::mem::take(new);
        }
        new.insert(key, done);
        done
    }
}

/// Publishes those that need not wait, and says how many that was.
fn offer(client: &Client, topic: &[u8], source: &Bytes, all: &[Message]) -> Result<usize, Refusal> {
    let wishes = Wishes {
        undeclared: true,
        require_subscriber: false,
    };
    let mut batch = Batch::new(source);
    for &message in all.iter().take(Batch::MAX_MESSAGES) {
        batch.push(topic, wishes, message);
    }
    let mut published = client.publish(&batch, true);
    match published.refused.pop() {
        Some((_, refusal)) => Err(refusal),
        None => Ok(published.count),
    }
}

pub async fn publish(
    Target { api, principal, id }: &Target,
    messages: &[NewMessage],
    key: Option<u128>,
) -> Result<Vec<Placed>, Failure> {
    let mut records = RecordsBuilder::default();
    messages.iter().for_each(|it| records.push(&it.parts()));
    let records = records.finish();
    let messages: Vec<_> = records.iter().collect();

    let client = Client::connect(&api.core, principal.clone(), false).await?;
    let (mut done, mut refusal) = (0, None);
    let all = poll_fn(|_| {
        let mut go_on = |mut done: usize| {
            while let Some(rest @ [_, ..]) = messages.get(done..) {
                match offer(&client, id.as_bytes(), records.bytes(), rest) {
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
        if done < messages.len() && refusal.is_none() {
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
    let placed = (0..messages.len()).map(|index| match index < done {
        true => Ok((None, None)),
        false => Err(refusal.clone()),
    });
    Ok(placed.collect())
}
