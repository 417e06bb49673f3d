//! `GET /metrics`: the broker's figures as Prometheus reads them.

use std::fmt;

use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::EncodeGaugeValue;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::encoding::{EncodeCounterValue, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use trefoil_adapter::Hub;
use trefoil_adapter::operations;
use trefoil_adapter::peers::PeerStage::{self, Joining, Leaving, Relinking, Serving};

use super::failure::{Failure, HttpResult};
use super::lag::{self, Lag};
use crate::extract::Actor;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each with its name among the core's figures, and its help.
const COUNTERS: [(&str, &str, &str); 3] = [
    ("messages_received", "num_msgs.received", RECEIVED),
    ("messages_sent", "num_msgs.sent", SENT),
    ("drops", "drops", "Deliveries that were skipped."),
];
/// Likewise those that have a least, a greatest and a mean value.
const SPREADS: [(&str, &str, &str); 3] = [
    ("e2e_time_seconds", "e2e_time", E2E_TIME),
    ("fanout", "fanout", "Subscribers per topic, in the network."),
    ("fanin", "fanin", "Publishers per topic, in the network."),
];
const RECEIVED: &str = "Messages taken from clients.";
const SENT: &str = "Messages queued for clients.";
const E2E_TIME: &str = "From arrival to the last write, in the last second.";

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "monitoring", operation_id = "metrics", responses(
    (status = 200, description = "OpenMetrics if that is accepted, and else the plain format",
        content((String = "text/plain"), (String = "application/openmetrics-text"))),
))]
pub async fn scrape(Actor(api, principal): Actor, headers: HeaderMap) -> HttpResult<Response> {
    let mut accepted = headers.get_all(ACCEPT).iter().flat_map(|it| it.to_str());
    let is_open_metrics = accepted.any(|types| types.contains("application/openmetrics-text"));
    let mut registry = Registry::with_prefix("trefoil");
    let metrics = api.inspector.metrics(&principal).await?;
    let figures = MetricsSnapshot {
        lags: lag::at_home(&api, &principal).await,
        operations: api.operations.figures(),
        ..MetricsSnapshot::of(&api.hub, metrics, is_open_metrics)
    };
    registry.register_collector(Box::new(figures));
    let mut body = String::new();
    let (content_type, written) = match is_open_metrics {
        true => (OPEN_METRICS, text::encode(&mut body, &registry)),
        false => (PLAIN, text::encode_registry(&mut body, &registry)),
    };
    written.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(CONTENT_TYPE, content_type)], body).into_response())
}

/// What the core had counted at one moment. Nothing is counted twice for the sake of a scrape.
#[derive(Debug)]
struct MetricsSnapshot {
    is_open_metrics: bool,
    metrics: Vec<(&'static str, f64)>,
    peers: Vec<PeerStage>,
    lags: Vec<Lag>,
    operations: operations::BrokerFigures,
    /// Each with its help.
    gauges: Vec<(&'static str, f64, &'static str)>,
}

impl MetricsSnapshot {
    fn of(hub: &Hub, metrics: Vec<(&'static str, f64)>, is_open_metrics: bool) -> Self {
        let (status, topics) = (hub.status(), hub.topic_count());
        let peers = status.peers.iter().map(|(peer, _)| peer);
        let backlog: usize = peers.clone().map(|peer| peer.backlog_bytes).sum();
        let detours = peers.clone().filter(|peer| peer.via.is_some()).count();
        let is_ready = status.state == Serving;
        let (subscriptions, unreachable) =
            (status.table.subscriptions, status.unreachable.len() as f64);
        let uptime = hub.uptime().as_secs_f64();
        Self {
            is_open_metrics,
            metrics,
            peers: peers.map(|peer| peer.state).collect(),
            lags: Vec::new(),
            operations: Default::default(),
            gauges: vec![
                ("ready", is_ready.into(), "1 while clients are served."),
                ("uptime_seconds", uptime, "Time since the start."),
                ("clients", status.clients.into(), "Connected clients."),
                ("subscriptions", subscriptions as f64, "Subscriptions here."),
                ("topics", topics as f64, "Topics in the network."),
                ("unreachable_brokers", unreachable, "Known, and not linked."),
                ("detours", detours as f64, "Links through another broker."),
                ("peer_backlog_bytes", backlog as f64, "Waiting for peers."),
            ],
        }
    }

    fn metric(&self, name: &str) -> Result<f64, fmt::Error> {
        let found = self.metrics.iter().find(|(other, _)| *other == name);
        found.map(|(_, value)| *value).ok_or(fmt::Error)
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn gauges<'a, V: EncodeGaugeValue>(
    out: &mut DescriptorEncoder,
    (name, help): (&str, &str),
    all: impl IntoIterator<Item = (Labels<'a>, V)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    all.into_iter()
        .try_for_each(|(labels, value)| match labels.is_empty() {
            true => family.encode_gauge(&value),
            false => family.encode_family(&labels)?.encode_gauge(&value),
        })
}

impl MetricsSnapshot {
    fn counters<'a, V>(
        &self,
        out: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        all: impl IntoIterator<Item = (Labels<'a>, V)>,
    ) -> fmt::Result
    where
        V: EncodeGaugeValue + EncodeCounterValue,
    {
        // The plain format has the suffix in the description too.
        let name = if self.is_open_metrics {
            name.into()
        } else {
            format!("{name}_total")
        };
        let mut family = out.encode_descriptor(&name, help, None, MetricType::Counter)?;
        let encode = |series: &mut MetricEncoder, value| match self.is_open_metrics {
            true => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
            false => series.encode_gauge(&value),
        };
        all.into_iter()
            .try_for_each(|(labels, value)| match labels.is_empty() {
                true => encode(&mut family, value),
                false => encode(&mut family.encode_family(&labels)?, value),
            })
    }

    fn encode_storage(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let (storage, alone) = (&self.operations.storage, |value: u64| (Vec::new(), value));
        for (name, help, value) in [
            (
                "storage_writable",
                "1 while all durable topics take writes through this broker.",
                Some(storage.trouble.is_none().into()),
            ),
            (
                "shards_leaderless",
                "Shards without a leader that a majority follows.",
                Some(storage.leaderless.len() as u64),
            ),
            (
                "shards_under_replicated",
                "Shards with a replica that is down or being filled.",
                Some(storage.under_replicated.len() as u64),
            ),
            (
                "disk_failing",
                "1 while the data folder cannot be written.",
                Some(storage.disk_trouble.is_some().into()),
            ),
            (
                "disk_free_bytes",
                "Of the disk that has the data folder.",
                storage.disk.map(|(free, _)| free),
            ),
            (
                "disk_size_bytes",
                "Of the disk that has the data folder.",
                storage.disk.map(|(_, total)| total),
            ),
            (
                "sessions",
                "Persistent MQTT sessions, at the broker that is their home.",
                Some(self.operations.sessions),
            ),
            (
                "certificate_expiry_timestamp_seconds",
                "When this broker's certificate expires.",
                self.operations.certificate_expiry,
            ),
        ] {
            value.map_or(Ok(()), |it| gauges(out, (name, help), [alone(it)]))?;
        }
        let (syncs, time) = storage.syncs;
        self.counters(
            out,
            ("disk_syncs", "Synced writes of the write-ahead log."),
            [alone(syncs)],
        )?;
        self.counters(
            out,
            ("disk_sync_seconds", "The time that they took."),
            [(Vec::new(), time.as_secs_f64())],
        )
    }

    fn encode_limits(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let limits = self.operations.limits.iter();
        gauges(
            out,
            ("limit", "The value of each limit."),
            limits.clone().map(|it| (vec![("limit", it.0)], it.2)),
        )?;
        gauges(
            out,
            ("limit_used", "How much of each limit is used."),
            limits.map(|it| (vec![("limit", it.0)], it.1)),
        )?;
        let refusals = self
            .operations
            .refusals
            .iter()
            .map(|(cause, count)| (vec![("cause", *cause)], *count));
        self.counters(
            out,
            (
                "refusals",
                "Messages, requests and connections that were refused.",
            ),
            refusals,
        )
    }

    fn encode_lags(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let all = self.lags.iter().map(|it| {
            (
                vec![("topic", it.topic.as_str()), ("group", &*it.group)],
                it,
            )
        });
        let queues = all
            .clone()
            .filter_map(|(labels, it)| Some((labels, it.depth.as_ref()?)));
        gauges(
            out,
            ("group_lag", "Messages that a group has yet to finish."),
            all.map(|(labels, it)| (labels, it.lag)),
        )?;
        gauges(
            out,
            ("queue_depth", "Messages that wait in a queue."),
            queues.clone().map(|(labels, it)| (labels, it.ready)),
        )?;
        let unacknowledged = queues
            .clone()
            .map(|(labels, it)| (labels, it.unacknowledged));
        gauges(
            out,
            (
                "queue_unacknowledged",
                "Messages that a queue's consumers hold.",
            ),
            unacknowledged,
        )?;
        let ages = queues.map(|(labels, it)| (labels, it.oldest_seconds));
        gauges(
            out,
            (
                "queue_oldest_message_age_seconds",
                "Of the oldest message that is not settled.",
            ),
            ages,
        )
    }
}

impl Collector for MetricsSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut encoder;
        for (name, source, help) in COUNTERS {
            self.counters(
                out,
                (name, help),
                [(Vec::new(), self.metric(source)? as u64)],
            )?;
        }
        for (name, value, help) in &self.gauges {
            gauges(out, (name, help), [(Vec::new(), *value)])?;
        }
        for (name, source, help) in SPREADS {
            let stat = |stat| {
                Ok((
                    vec![("stat", stat)],
                    self.metric(&format!("{source}.{stat}"))?,
                ))
            };
            gauges(
                out,
                (name, help),
                ["min", "max", "mean"]
                    .map(stat)
                    .into_iter()
                    .collect::<Result<Vec<_>, _>>()?,
            )?;
        }
        let count = |state: PeerStage| {
            (
                vec![("state", state.name())],
                self.peers.iter().filter(|peer| **peer == state).count() as u64,
            )
        };
        gauges(
            out,
            ("peers", "Linked brokers."),
            [Serving, Joining, Relinking, Leaving].map(count),
        )?;
        self.encode_storage(out)?;
        self.encode_limits(out)?;
        self.encode_lags(out)?;
        gauges(
            out,
            ("build_info", "The broker's release."),
            [(vec![("version", env!("CARGO_PKG_VERSION"))], 1_u64)],
        )
    }
}
