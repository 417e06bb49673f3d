//! Whether all is well: for `trefoil cluster check`, for Prometheus, and for the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use tracing::{error, warn};
use trefoil_core::mesh::DialFailure;
use trefoil_core::mesh::status::PeerStage;
use trefoil_core::model::{Map, Refusal};
use trefoil_proto::admin::{Nothing, Problem, Problems};
use trefoil_store::Health;

use super::{Operations, SESSIONS, encoded};
use crate::engine::Doubt;
use crate::hub::{Service, ready};
use crate::retained::RETAINED_BYTES;

const PROBLEMS: Service<Bytes, Bytes> = Service::new("problems", "that broker");
const USERS_FILE: Service<bool, Option<Bytes>> = Service::new("users file", "that broker");
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// An election takes fewer looks.
const LOOKS_TO_OUTAGE: u32 = 4;
const COMPARE_INTERVAL: Duration = Duration::from_secs(2);
const CERTIFICATE_NOTICE: Duration = Duration::from_secs(14 * DAY_SECONDS);
const DAY_SECONDS: u64 = 24 * 3600;

/// One broker's.
#[derive(Debug, Default)]
pub struct BrokerFigures {
    pub storage: Health,
    /// Each with its use, its value and the flag that sets it, if one does.
    pub limits: Vec<(&'static str, u64, u64, Option<&'static str>)>,
    /// By cause, since the start.
    pub refusals: Vec<(&'static str, u64)>,
    /// MQTT's persistent ones, if this broker is their home.
    pub sessions: u64,
    /// In Unix seconds.
    pub certificate_expiry: Option<u64>,
}

pub(super) fn serve(this: &Arc<Operations>) {
    this.hub.serve(&PROBLEMS, this, |this, _, _| {
        Box::pin(async move {
            Ok(encoded(&Problems {
                all: this.own_problems().await,
            }))
        })
    });
    this.hub
        .serve(&USERS_FILE, this, |this, _, _| ready(Ok(this.users_file())));
    this.hub.spawn(this.clone().log_outages());
    if this.hub.access.has_users() {
        this.hub.spawn(this.clone().log_different_users());
    }
}

fn problem(what: impl Into<String>, remedy: impl Into<String>) -> Problem {
    Problem {
        what: what.into(),
        remedy: remedy.into(),
        brokers: Vec::new(),
    }
}

fn numbers(shards: &[u32]) -> String {
    Vec::from_iter(shards.iter().map(u32::to_string)).join(", ")
}

impl Operations {
    /// What every broker finds wrong. It is empty only if all is well.
    pub async fn check(&self) -> Problems {
        let mut merged = Map::<_, Problem>::default();
        for (broker, answer) in self.ask_all::<Problems>(&PROBLEMS, &Nothing {}).await {
            let silent = |why| {
                vec![problem(
                    format!("the broker at {broker} cannot be checked: {why}"),
                    "look at its log, and restart it if it is stuck",
                )]
            };
            for found in answer.map_or_else(silent, |it| it.all) {
                merged
                    .entry(found.what.clone())
                    .or_insert(found)
                    .brokers
                    .push(broker.clone());
            }
        }
        Problems {
            all: merged.into_values().collect(),
        }
    }

    /// How storage stands here. A broker that has none yet is in trouble if it could not found it.
    pub fn storage(&self) -> Health {
        let mut health = self
            .stored
            .store()
            .map(|it| it.health())
            .unwrap_or_default();
        health.trouble = health.trouble.or_else(|| match self.hub.doubt()? {
            Doubt::Slight => {
                Some("storage cannot be founded: no majority of the known brokers is linked".into())
            }
            Doubt::Passing => None,
            Doubt::Lasting(why) => Some(why.to_string()),
        });
        health
    }

    pub fn figures(&self) -> BrokerFigures {
        let (hub, config, storage) = (&self.hub, &self.hub.config, self.storage());
        let state = hub.lock();
        let connections = config
            .max_connections
            .min(tokio::sync::Semaphore::MAX_PERMITS)
            - hub.permits.available_permits();
        let own = [
            (
                "connections",
                connections,
                config.max_connections,
                "--max-connections",
            ),
            (
                "topics",
                state.node.catalogue().id_count(),
                config.max_topics,
                "--max-topics",
            ),
            (
                "subscriptions",
                state.node.status().table.subscriptions as usize,
                config.max_subscriptions,
                "--max-subscriptions",
            ),
            (
                "inbound_bytes",
                hub.inbound.used_bytes(),
                config.total_inbound_bytes,
                "--max-inbound-total",
            ),
            (
                "outbound_bytes",
                state.node.sinks().total_backlog(),
                config.total_outbound_bytes,
                "--max-outbound-total",
            ),
            (
                "memory_topic_bytes",
                state.logs.reserved_bytes,
                config.total_memory_topic_bytes,
                "--max-memory-topics",
            ),
            (
                RETAINED_BYTES,
                hub.gauge(RETAINED_BYTES) as usize,
                config.total_retained_bytes,
                "--max-retained",
            ),
        ];
        let own =
            own.map(|(name, used, limit, flag)| (name, used as u64, limit as u64, Some(flag)));
        let fixed = storage
            .limits
            .iter()
            .map(|&(name, used, limit)| (name, used, limit, None));
        let refusals = Refusal::CAUSES.map(|cause| {
            let logins = if cause == "login" {
                hub.access.failed_logins.load(Relaxed)
            } else {
                0
            };
            (
                cause,
                logins + state.node.sinks().refusals.get(cause).unwrap_or(&0),
            )
        });
        BrokerFigures {
            limits: own.into_iter().chain(fixed).collect(),
            refusals: refusals.into(),
            sessions: hub.gauge(SESSIONS),
            certificate_expiry: hub.certificate_expiry.get().and_then(|it| it()),
            storage,
        }
    }

    async fn own_problems(&self) -> Vec<Problem> {
        let (figures, me) = (self.figures(), self.address_of(self.hub.id));
        let mut all = self.storage_problems(&figures.storage, &me);
        all.extend(self.link_problems());
        for (name, used, limit, flag) in figures.limits {
            if used >= limit - limit / 10 && used > 0 {
                let remedy = flag.map_or("remove what is no longer needed".into(), |it| {
                    format!("find out who uses them, or raise {it}")
                });
                all.push(problem(
                    format!(
                        "{} are at {used} of a limit of {limit}",
                        name.replace('_', " ")
                    ),
                    remedy,
                ));
            }
        }
        let now = (self.hub.now().unix_ns / 1_000_000_000).cast_unsigned();
        if let Some(end) = figures
            .certificate_expiry
            .filter(|it| *it < now + CERTIFICATE_NOTICE.as_secs())
        {
            let when = end.checked_sub(now).map_or("has expired".into(), |it| {
                format!("expires within {} days", it / DAY_SECONDS + 1)
            });
            all.push(problem(
                format!("the certificate of {me} {when}"),
                "make a new one with `trefoil cert`, and send the broker SIGHUP",
            ));
        }
        for other in self.with_other_users().await {
            let [first, second] = if me < other {
                [&me, &other]
            } else {
                [&other, &me]
            };
            all.push(problem(
                format!("the users files of {first} and {second} differ"),
                "copy one file to every broker, and send each SIGHUP",
            ));
        }
        all
    }

    fn storage_problems(&self, health: &Health, me: &str) -> Vec<Problem> {
        const MAJORITY: &str = "start the brokers that are down, with their data folders; if those of a majority are lost for good, run `trefoil cluster recover`";
        let mut all = Vec::new();
        all.extend(health.trouble.iter().map(|why| {
            let remedy = if health.leaderless.is_empty() {
                "see that broker's log, and the runbook's entry for this message"
            } else {
                MAJORITY
            };
            problem(format!("storage takes no writes: {why}"), remedy)
        }));
        if !health.leaderless.is_empty() {
            all.push(problem(
                format!(
                    "these shards have no leader: {}",
                    numbers(&health.leaderless)
                ),
                MAJORITY,
            ));
        }
        let members = self
            .stored
            .store()
            .and_then(|it| it.cluster())
            .map_or_else(Vec::new, |it| it.members);
        let has_majority = 2 * members.iter().filter(|it| it.is_up).count() > members.len();
        all.extend(members.iter().filter(|it| !it.is_up).map(|it| {
            let remedy = match has_majority {
                true => format!(
                    "start that broker; if it is gone for good, run `trefoil cluster remove {}`",
                    it.id
                ),
                false => MAJORITY.into(),
            };
            problem(format!("store {} at {} is down", it.id, it.address), remedy)
        }));
        if !health.under_replicated.is_empty() {
            let what = format!(
                "these shards lack a replica: {}",
                numbers(&health.under_replicated)
            );
            all.push(problem(what, "bring back any broker that is down, and wait until `trefoil cluster` shows no shard being moved"));
        }
        all.extend(health.disk_trouble.iter().map(|why| {
            problem(
                format!("at {me}, {why}"),
                "make room on that disk, or replace it",
            )
        }));
        if let Some((free, _)) = health
            .disk
            .filter(|(free, total)| health.is_short_of_room || *free < total / 20)
        {
            let what = format!("the disk of {me} has only {} MiB free", free >> 20);
            all.push(problem(
                what,
                "shorten a retention, trim or delete a topic, or enlarge the disk",
            ));
        }
        all
    }

    fn link_problems(&self) -> Vec<Problem> {
        let status = self.hub.status();
        let unreachable = status.unreachable.iter().map(|(address, failure)| {
            let what = format!("the broker at {address} cannot be reached: {}", failure.cause());
            let remedy = match failure {
                DialFailure::Foreign(_) => "give every broker the same --network",
                DialFailure::Untrusted(_) => "give every broker the same cluster secret and authority, and restart it",
                _ => "start it or mend the network; if it is gone for good, take it out of the others' -b",
            };
            problem(what, remedy)
        });
        let unsound = status
            .peers
            .iter()
            .filter_map(|(peer, _)| match (peer.state, peer.via) {
                (PeerStage::Serving, None) => None,
                (PeerStage::Serving, Some(_)) => Some(problem(
                    format!("the link to {} passes through another broker", peer.address),
                    "mend the network between the two",
                )),
                (state, _) => Some(problem(
                    format!("the broker at {} is {}", peer.address, state.name()),
                    "check again in a few seconds",
                )),
            });
        unreachable.chain(unsound).collect()
    }

    fn users_file(&self) -> Option<Bytes> {
        Some(self.hub.access.gate()?.accounts.sources().file_digest)
    }

    /// The peers whose users files differ from this broker's.
    async fn with_other_users(&self) -> Vec<String> {
        let own = self.users_file();
        let ask = async |peer| {
            let theirs =
                tokio::time::timeout(COMPARE_INTERVAL, self.hub.ask(peer, &USERS_FILE, true))
                    .await
                    .ok()?
                    .ok()?;
            (theirs != own).then(|| self.address_of(peer))
        };
        futures_util::future::join_all(self.hub.members().serving().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn log_different_users(self: Arc<Self>) {
        let mut known = Vec::new();
        loop {
            sleep(COMPARE_INTERVAL).await;
            let others = self.with_other_users().await;
            for other in others.iter().filter(|it| !known.contains(*it)) {
                warn!(
                    "the users file of the broker at {} differs from this one's; copy one to all, and send SIGHUP",
                    other.escape_debug()
                );
            }
            known = others;
        }
    }

    async fn log_outages(self: Arc<Self>) {
        let mut bad_looks = 0_u32;
        loop {
            sleep(LOOK_INTERVAL).await;
            let trouble = self
                .stored
                .is_founded()
                .then(|| self.storage().trouble)
                .flatten();
            match (trouble, bad_looks) {
                _ if self.hub.stage().is_stopping() => return,
                (Some(why), _) => {
                    bad_looks = bad_looks.saturating_add(1);
                    if bad_looks == LOOKS_TO_OUTAGE {
                        error!(
                            "storage takes no writes: {why}; `trefoil cluster check` says what to do"
                        );
                    }
                }
                (None, LOOKS_TO_OUTAGE..) if !self.stored.is_founded() => {}
                (None, before) => {
                    if before >= LOOKS_TO_OUTAGE {
                        // At the level of the outage, so that whoever filters for that sees its end too.
                        error!("storage takes writes again");
                    }
                    bad_looks = 0;
                }
            }
        }
    }
}
