//! The durable topics of one direction: finding them, and running a [`LogCarrier`] for each.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;
use trefoil::{Client, ErrorCode};
use trefoil_core::model::wildcards;
use trefoil_proto::bus::logs::Log;

use super::Options;
use super::log::LogCarrier;
use super::marks::RelayMarks;
use super::side::{Side, persist};
use super::tally::RelayCounts;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct LogRelay<'a> {
    pub from: &'a Side,
    pub to: &'a Side,
    pub options: &'a Options,
    pub label: String,
    pub known: RefCell<KnownLogs>,
}

#[derive(Default)]
pub struct KnownLogs {
    /// The id of the source's storage.
    pub storage: u64,
    pub by_id: BTreeMap<String, Log>,
    /// The captures that the destination keeps as they are, and does not publish topic by topic.
    pub kept_whole: BTreeSet<String>,
    /// What the others capture.
    captured: Vec<String>,
}

/// The connections of all carriers. They are apart from the live ones, so that neither kind waits for the other.
pub struct CarrierConnections<'a> {
    pub source: Client,
    pub destination: Client,
    pub marks: &'a RelayMarks,
    pub tally: RefCell<RelayCounts>,
}

impl<'a> LogRelay<'a> {
    pub fn new(from: &'a Side, to: &'a Side, options: &'a Options) -> Self {
        Self {
            from,
            to,
            options,
            label: format!("{from} -> {to}, from logs"),
            known: RefCell::default(),
        }
    }

    /// Those by which a message can be lost.
    pub fn live_patterns(&self) -> Vec<String> {
        let known = self.known.borrow();
        let is_safe = |pattern: &str| {
            known.by_id.contains_key(pattern)
                || known
                    .captured
                    .iter()
                    .any(|it| wildcards::covers(it, pattern))
        };
        self.options
            .patterns
            .iter()
            .filter(|it| !is_safe(it))
            .cloned()
            .collect()
    }

    /// Whether the messages of this live topic come by a capture's log.
    pub fn captures(&self, id: &str) -> bool {
        self.known
            .borrow()
            .captured
            .iter()
            .any(|it| wildcards::matches(it, id))
    }

    /// Learns which there are, and answers with the id of the source's storage.
    pub async fn look(&self, source: &Client) -> trefoil::Result<u64> {
        let (mut storage, mut by_id) = (0, BTreeMap::new());
        for pattern in &self.options.patterns {
            let logs = persist(&self.label, async || source.logs(pattern).await).await?;
            storage = logs.cluster;
            by_id.extend(logs.all.into_iter().map(|it| (it.id.clone(), it)));
        }
        let known = &mut *self.known.borrow_mut();
        (known.storage, known.by_id) = (storage, by_id);
        known.note_captures();
        Ok(storage)
    }

    /// Runs until a side refuses the relay. `live` is the other connection to the source.
    pub async fn carry(&self, live: &Client, marks: &RelayMarks) -> anyhow::Error {
        let Err(failure) = self.carry_all(live, marks).await;
        failure
    }

    async fn carry_all(
        &self,
        live: &Client,
        marks: &RelayMarks,
    ) -> Result<std::convert::Infallible> {
        let old = BTreeSet::from_iter(self.known.borrow().by_id.keys().cloned());
        let look_again = async |source: &Client| {
            sleep(LOOK_INTERVAL).await;
            self.look(source)
                .await
                .map_err(|error| self.from.refused(&error))
        };
        while self.known.borrow().by_id.is_empty() {
            look_again(live).await?;
        }
        let ends = CarrierConnections {
            source: self.from.connect(&self.label).await?.0,
            destination: self.to.connect(&self.label).await?.0,
            marks,
            tally: RelayCounts::new(&self.label, "durable", self.options.json).into(),
        };
        let (mut running, mut carriers) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            let ids = Vec::from_iter(self.known.borrow().by_id.keys().cloned());
            for id in ids.into_iter().filter(|it| running.insert(it.clone())) {
                let from_now = self.options.from_now && old.contains(&id);
                carriers.push(LogCarrier::new(self, &ends, id, from_now).run());
            }
            tokio::select! {
                Some(ended) = carriers.next() => { running.remove(&ended?); }
                (looked, ()) = futures_util::future::join(look_again(&ends.source), self.look_at_captures(&ends.destination)) => { looked?; }
            }
        }
    }

    async fn look_at_captures(&self, destination: &Client) {
        let captures = Vec::from_iter(
            self.known
                .borrow()
                .by_id
                .values()
                .filter(|it| !it.capture.is_empty())
                .map(|it| it.id.clone()),
        );
        for id in captures {
            // It must not keep new topics waiting while the destination is away.
            let is_kept_whole =
                match tokio::time::timeout(LOOK_INTERVAL, destination.details(&id)).await {
                    Ok(Ok(details)) => details.topic.capture.is_empty(),
                    Ok(Err(error))
                        if matches!(
                            error.code(),
                            Some(
                                ErrorCode::TopicDoesNotExist
                                    | ErrorCode::BadRequest
                                    | ErrorCode::NotAllowed
                            )
                        ) =>
                    {
                        false
                    }
                    _ => break,
                };
            let known = &mut *self.known.borrow_mut();
            _ = if is_kept_whole {
                known.kept_whole.insert(id)
            } else {
                known.kept_whole.remove(&id)
            };
            known.note_captures();
        }
    }
}

impl KnownLogs {
    fn note_captures(&mut self) {
        let unfolded = self
            .by_id
            .values()
            .filter(|it| !self.kept_whole.contains(&it.id));
        self.captured = unfolded.flat_map(|it| it.capture.iter().cloned()).collect();
    }
}
