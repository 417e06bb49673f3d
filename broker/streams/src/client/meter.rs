//! Holds one client to its user's limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use trefoil_core::model::{Batch, Principal, Refusal, TopicId};
use trefoil_core::router::Published;

use super::retaining::front;
use crate::access::Quota;
use crate::hub::Hub;

pub struct Meter {
    quota: Arc<Quota>,
    login: u64,
    waker: Waker,
    /// Set while a timer is to wake the client.
    is_waiting: Arc<AtomicBool>,
}

impl Meter {
    /// None unless the principal has logged in as a user with limits.
    pub fn start(
        hub: &Hub,
        principal: &Principal,
        waker: &Waker,
    ) -> Result<Option<Box<Self>>, Refusal> {
        let name = principal.user_name().filter(|_| principal.login != 0);
        let Some(quota) = name.and_then(|it| hub.access.quota_of(it)) else {
            return Ok(None);
        };
        quota.connect(principal.login, hub.uptime())?;
        Ok(Some(Box::new(Self {
            quota,
            login: principal.login,
            waker: waker.clone(),
            is_waiting: Arc::default(),
        })))
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }

    /// Has `publish` take as much of a batch as the rate allows, and refuses what there is no room to store.
    pub fn publish(
        &self,
        hub: &Hub,
        batch: &Batch,
        patient: bool,
        publish: impl FnOnce(&Batch) -> Published,
    ) -> Published {
        let (now, all) = (hub.uptime(), batch.messages.len());
        let mut count = if patient {
            self.quota.allowance(now).min(all)
        } else {
            all
        };
        let mut refusal = None;
        if let Err(why) = self.quota.check_room() {
            let is_stored =
                |topic| batch.retains || TopicId::plain(topic).is_ok_and(|id| hub.is_kept(&id));
            let kinds = Vec::from_iter(
                batch
                    .runs
                    .iter()
                    .map(|run| (is_stored(run.topic), run.count)),
            );
            let alike = kinds.iter().take_while(|(it, _)| *it == kinds[0].0);
            count = count.min(alike.map(|(_, count)| count).sum());
            refusal = kinds
                .first()
                .filter(|(is_stored, _)| *is_stored)
                .map(|_| why);
        }
        let published = match refusal {
            _ if count == 0 => Published::default(),
            Some(why) => Published::refusing(count, why),
            None if count == all => publish(batch),
            None => publish(&front(batch, count, |it| it)),
        };
        let pause = self.quota.spend(published.count, now);
        // The core wakes a client only if it was the one to hold it back.
        if published.count == count && count < all && !self.is_waiting.swap(true, Relaxed) {
            let (is_waiting, waker) = (self.is_waiting.clone(), self.waker.clone());
            hub.spawn(async move {
                tokio::time::sleep(pause).await;
                is_waiting.store(false, Relaxed);
                waker.wake();
            });
        }
        published
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.quota.disconnect(self.login);
    }
}
