//! The broker's metrics, and their publication on `_metrics`.

use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use trefoil_proto::bus;

use super::Node;
use crate::model::{Batch, Incarnation, Message, Now, Origin, TopicId, Wishes};
use crate::router::{Source, Spread};

const INTERVAL: Duration = Duration::from_secs(1);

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
    pub fn at(generation: u64) -> Self {
        Self {
            generation,
            ..Self::default()
        }
    }

    pub fn add(&mut self, (subscribers, publishers): (u32, u32)) {
        self.out.add(subscribers.into(), 1);
        self.into.add(publishers.into(), 1);
    }
}

impl Node {
    pub fn metrics(&mut self) -> Vec<(&'static str, f64)> {
        if let Some(generation) = self.outdated_fans() {
            let mut fans = Fans::at(generation);
            self.catalogue.fans().for_each(|fan| fans.add(fan));
            self.set_fans(fans);
        }
        self.metrics_with_known_fans()
    }

    /// The catalogue's generation, if the fans are of an earlier one.
    pub fn outdated_fans(&self) -> Option<u64> {
        Some(self.catalogue.generation()).filter(|&now| now != self.metrics.fans.generation)
    }

    pub fn set_fans(&mut self, fans: Fans) {
        self.metrics.fans = fans;
    }

    /// It takes no longer for there being many topics.
    pub fn metrics_with_known_fans(&self) -> Vec<(&'static str, f64)> {
        let (times, Fans { out, into, .. }) = (self.metrics.times, self.metrics.fans);
        let counters = self.router.counters();
        vec![
            ("num_clients", self.client_count().into()),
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

    pub(super) fn tick_metrics(&mut self, now: Now) {
        if now.uptime < self.metrics.due_at {
            return;
        }
        self.metrics.due_at = (self.metrics.due_at + INTERVAL).max(now.uptime + INTERVAL / 2);
        self.metrics.times = self.router.take_times();
        let id = TopicId::metrics();
        if self
            .router
            .subscriptions()
            .covering(&id, Incarnation::OPEN)
            .is_empty()
        {
            return;
        }
        let data = Bytes::from(to_wire(self.metrics()).encode_to_vec());
        let mut batch = Batch::new(&data);
        batch.push(
            id.as_bytes(),
            Wishes::default(),
            Message {
                data: &data,
                ..Message::default()
            },
        );
        let origin = Origin {
            publisher: "broker".into(),
            unix_ns: now.unix_ns,
        };
        let source = Source {
            peer: None,
            applied: self.mesh.version(),
        };
        self.router.deliver(
            source,
            &origin,
            &batch,
            &self.catalogue,
            &mut self.mesh,
            now.uptime,
        );
    }
}

/// Metrics in the form that messages on `_metrics` have, whatever protocol carries them.
pub fn to_wire(metrics: Vec<(&'static str, f64)>) -> bus::Metrics {
    bus::Metrics {
        all: metrics
            .into_iter()
            .map(|(name, value)| bus::Metric {
                name: name.to_owned(),
                value,
            })
            .collect(),
    }
}
