//! One client's subscriptions. The core delivers a message once, and once more for each shared one,
//! and these say with which options.

use std::num::NonZeroU32;
use std::sync::Arc;

use trefoil_adapter::model::{Command, Map, Patterns, Selection, SubscribeOptions};

use super::filter::MqttFilter;
use super::state::Subscription;

pub struct Subscribed {
    pub asked: Subscription,
    pub filter: MqttFilter,
    /// Whether the core delivers it, and not a mailbox or a share's queue.
    pub is_live: bool,
}

impl Subscribed {
    pub fn selection(&self) -> Selection {
        let id = self.filter.pattern.clone();
        Selection::Id { id, owner: None }
    }

    pub fn options(&self) -> SubscribeOptions {
        SubscribeOptions {
            wait: true,
            group: self.filter.group.clone(),
            ..SubscribeOptions::default()
        }
    }

    pub fn subscribe(&self) -> Command {
        Command::Subscribe(vec![self.selection()], self.options())
    }

    pub fn unsubscribe(&self) -> Command {
        let mut options = self.options();
        options.group.get_or_insert_default();
        Command::Unsubscribe(vec![self.selection()], options)
    }
}

/// What the subscriptions that match a topic add up to.
#[derive(Default)]
pub struct Grant {
    pub qos: u8,
    pub retain_as_published: bool,
    pub ids: Vec<NonZeroU32>,
}

#[derive(Default)]
pub struct Subscriptions {
    by_text: Map<Arc<str>, Arc<Subscribed>>,
    live: Patterns<Arc<Subscribed>>,
    no_local_count: usize,
    /// Those that can match the broker's figures.
    pub of_figures: Vec<Arc<Subscribed>>,
}

impl Subscriptions {
    pub fn get(&self, text: &str) -> Option<&Arc<Subscribed>> {
        self.by_text.get(text)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Subscribed>> {
        self.by_text.values()
    }

    #[inline]
    pub fn has_no_local(&self) -> bool {
        self.no_local_count > 0
    }

    /// Answers whether it replaces one.
    pub fn insert(&mut self, new: Arc<Subscribed>) -> bool {
        let replaces = self.remove(&new.asked.filter);
        self.no_local_count += usize::from(new.asked.no_local);
        if new.is_live {
            (self.live).edit(new.filter.pattern.as_str(), |list| list.push(new.clone()));
        }
        if new.filter.pattern.as_str().starts_with("$SYS/") {
            self.of_figures.push(new.clone());
        }
        self.by_text.insert(new.asked.filter.clone(), new);
        replaces
    }

    /// Answers whether there was one.
    pub fn remove(&mut self, text: &str) -> bool {
        let Some(old) = self.by_text.swap_remove(text) else {
            return false;
        };
        self.of_figures.retain(|other| !Arc::ptr_eq(other, &old));
        self.no_local_count -= usize::from(old.asked.no_local);
        self.live.edit(old.filter.pattern.as_str(), |list| {
            list.retain(|other| !Arc::ptr_eq(other, &old));
        });
        true
    }

    /// The sum of the live ones that match a topic and that `counts`, if there are any.
    pub fn grant(&self, topic: &str, counts: impl Fn(&Subscribed) -> bool) -> Option<Grant> {
        let mut sum = None::<Grant>;
        self.live.matching(topic, |found| {
            if counts(found) {
                let grant = sum.get_or_insert_default();
                grant.qos = grant.qos.max(found.asked.qos);
                grant.retain_as_published |= found.asked.retain_as_published;
                grant.ids.extend(found.asked.id);
            }
        });
        sum
    }
}
