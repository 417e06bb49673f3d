//! `GET /metrics`: the broker's figures as Prometheus reads them.

use std::fmt;

use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use trefoil_adapter::Hub;
use trefoil_adapter::peers::State::{self as PeerState, Joining, Leaving, Relinking, Serving};

use super::failure::{Answer, Failure};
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
pub async fn scrape(Actor(api, principal): Actor, headers: HeaderMap) -> Answer<Response> {
    let mut accepted = headers.get_all(ACCEPT).iter().flat_map(|it| it.to_str());
    let is_open_metrics = accepted.any(|types| types.contains("application/openmetrics-text"));
    let mut registry = Registry::with_prefix("trefoil");
    let metrics = api.inspector.metrics(&principal).await?;
    let figures = Figures {
        lags: lag::at_home(&api, &principal).await,
        ..Figures::of(&api.hub, metrics, is_open_metrics)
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
struct Figures {
    is_open_metrics: bool,
    metrics: Vec<(&'static str, f64)>,
    peers: Vec<PeerState>,
    lags: Vec<Lag>,
    /// Each with its help.
    gauges: Vec<(&'static str, f64, &'static str)>,
}

impl Figures {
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

impl Collector for Figures {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, source, help) in COUNTERS {
            let value = self.metric(source)? as u64;
            if self.is_open_metrics {
                let mut counter =
                    encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
                counter.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
            } else {
                // The plain format has the suffix in the description too.
                let name = format!("{name}_total");
                let counter = encoder.encode_descriptor(&name, help, None, MetricType::Counter);
                counter?.encode_gauge(&value)?;
            }
        }
        for (name, value, help) in &self.gauges {
            let gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge);
            gauge?.encode_gauge(value)?;
        }
        for (name, source, help) in SPREADS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for stat in ["min", "max", "mean"] {
                let value = self.metric(&format!("{source}.{stat}"))?;
                (family.encode_family(&[("stat", stat)])?).encode_gauge(&value)?;
            }
        }
        let help = "Linked brokers.";
        let mut family = encoder.encode_descriptor("peers", help, None, MetricType::Gauge)?;
        for state in [Serving, Joining, Relinking, Leaving] {
            let count = self.peers.iter().filter(|peer| **peer == state).count() as u64;
            (family.encode_family(&[("state", state.name())])?).encode_gauge(&count)?;
        }
        let help = "Messages that a group has yet to finish.";
        let mut family = encoder.encode_descriptor("group_lag", help, None, MetricType::Gauge)?;
        for (topic, group, lag) in &self.lags {
            let labels = [("topic", topic.as_str()), ("group", group)];
            family.encode_family(&labels)?.encode_gauge(lag)?;
        }
        let help = "The broker's release.";
        let mut family = encoder.encode_descriptor("build_info", help, None, MetricType::Gauge)?;
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        family.encode_family(&version)?.encode_gauge(&1_u64)
    }
}
