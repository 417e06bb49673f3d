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
    /// Subscribers and publishers per topic, as of a generation of the catalogue.
    fans: (u64, Spread, Spread),
}

impl Node {
    pub fn metrics(&mut self) -> Vec<(&'static str, f64)> {
        if self.metrics.fans.0 != self.catalogue.generation() {
            let (mut out, mut into) = <(Spread, Spread)>::default();
            for (subscribers, publishers) in self.catalogue.fans() {
                out.add(subscribers.into(), 1);
                into.add(publishers.into(), 1);
            }
            self.metrics.fans = (self.catalogue.generation(), out, into);
        }
        let Metrics {
            times,
            fans: (_, out, into),
            ..
        } = self.metrics;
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
