//! The broker's metrics, and their publication on `_metrics`.

use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use trefoil_proto::bus;

use super::state::NodeState;
use crate::model::{Batch, Incarnation, Message, Now, Origin, TopicId, Wishes};
use crate::router::Spread;

const INTERVAL: Duration = Duration::from_secs(1);

/// Each with its name.
pub type Figures = Vec<(&'static str, f64)>;

#[derive(Debug, Default)]
pub(super) struct Metrics {
    due_at: Duration,
    /// The times of the messages of the last whole second.
    times: Spread,
    fans: Fans,
}

/// Subscribers and publishers per topic, as of a generation of the catalogue.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fans {
    generation: u64,
    out: Spread,
    into: Spread,
}

impl Fans {
    pub fn add(&mut self, (subscribers, publishers): (u32, u32)) {
        self.out.add(subscribers.into(), 1);
        self.into.add(publishers.into(), 1);
    }
}

impl Metrics {
    pub fn current(&mut self, state: &NodeState) -> Figures {
        if let Some(mut fans) = self.outdated_fans(state) {
            state.catalogue.fans().for_each(|fan| fans.add(fan));
            self.fans = fans;
        }
        self.with_fans(state, None)
    }

    /// Empty fans to count anew, if the catalogue has changed since the last count.
    pub fn outdated_fans(&self, state: &NodeState) -> Option<Fans> {
        let generation = state.catalogue.generation();
        (generation != self.fans.generation).then(|| Fans {
            generation,
            ..Fans::default()
        })
    }

    /// It takes no longer for there being many topics.
    pub fn with_fans(&mut self, state: &NodeState, counted: Option<Fans>) -> Figures {
        self.fans = counted.unwrap_or(self.fans);
        let (times, Fans { out, into, .. }) = (self.times, self.fans);
        let counters = state.router.counters();
        vec![
            ("num_clients", state.clients.count().into()),
            ("num_msgs.received", counters.received as f64),
            ("num_msgs.sent", counters.sent as f64),
            ("e2e_time.min", times.min),
            ("e2e_time.max", times.max),
            ("e2e_time.mean", times.mean()),
            ("fanout.min", out.min),
            ("fanout.max", out.max),
            ("fanout.mean", out.mean()),
            ("fanin.min", into.min),
            ("fanin.max", into.max),
            ("fanin.mean", into.mean()),
            ("drops", counters.drops as f64),
        ]
    }

    pub fn tick(&mut self, state: &mut NodeState, now: Now) {
        if now.uptime < self.due_at {
            return;
        }
        self.due_at = (self.due_at + INTERVAL).max(now.uptime + INTERVAL / 2);
        self.times = state.router.take_times();
        let (id, all) = (TopicId::metrics(), state.router.subscriptions());
        if all.covering(&id, Incarnation::OPEN).is_empty() {
            return;
        }
        let data = Bytes::from(to_wire(self.current(state)).encode_to_vec());
        let (mut batch, mut message) = (Batch::new(&data), Message::default());
        message.data = &data;
        batch.push(id.as_bytes(), Wishes::default(), message);
        let (publisher, unix_ns) = ("broker".into(), now.unix_ns);
        state.deliver(&Origin { publisher, unix_ns }, &batch, now.uptime);
    }
}

/// Metrics in the form that messages on `_metrics` have, whatever protocol carries them.
pub fn to_wire(metrics: Figures) -> bus::Metrics {
    let metric = |(name, value): (&str, f64)| bus::Metric {
        name: name.to_owned(),
        value,
    };
    let all = metrics.into_iter().map(metric).collect();
    bus::Metrics { all }
}
