//! The rules at the home of `_mqtt/sessions`, which has one row for each persistent session.

use std::collections::HashSet;

use bytes::Bytes;
use tracing::info;
use trefoil_adapter::model::{BrokerId, Principal, Refusal, TopicId};
use trefoil_adapter::table::Rows;

use super::super::marks::now_ms;
use super::Sessions;
use super::wire::{self, Change, Row, RowHead, SessionHead};

/// Half of what a table may hold, which leaves the sessions room to grow.
const MAX_MIB: usize = 128;
const QUEUE_PREFIX: &str = "mqtt/queue/";
/// One sweep changes so many rows at most.
const SWEEP_ROWS: usize = 4096;

pub fn queue_id(number: u64) -> TopicId {
    TopicId::reserved(&format!("{QUEUE_PREFIX}{number:016x}"))
}

fn queue_number(id: &TopicId) -> Option<u64> {
    let digits = id.as_str().strip_prefix('_')?.strip_prefix(QUEUE_PREFIX)?;
    u64::from_str_radix(digits, 16).ok()
}

fn lease_of(row: &Bytes) -> Option<SessionHead> {
    Some(wire::decode::<RowHead>(row.clone()).ok()?.lease)
}

/// Gives the session to a new connection. The answer is empty if there is none and none is wanted.
pub fn open(rows: &mut Rows, change: Change) -> Result<Bytes, Refusal> {
    let (key, asked) = (change.client_id.as_bytes(), change.row.lease);
    let old = rows.all.get(key).cloned().map(wire::decode::<Row>);
    let row = match old.transpose()? {
        Some(old) if old.lease.owner == asked.owner => old,
        Some(old) if !change.clean_start && !old.lease.has_expired(now_ms()) => Row {
            lease: SessionHead {
                version: old.lease.version.saturating_add(1),
                queue: old.lease.queue,
                ..asked
            },
            ..old
        },
        _ if asked.expiry_s == 0 => return Ok(Bytes::new()),
        None if rows.bytes > MAX_MIB << 20 => return Err(full()),
        _ => change.row,
    };
    let row = wire::encode(&row);
    rows.set(key, Some(row.clone()));
    Ok(row)
}

pub fn save(rows: &mut Rows, Change { client_id, row, .. }: Change) -> Result<Bytes, Refusal> {
    let key = client_id.as_bytes();
    let old = rows.all.get(key).and_then(lease_of);
    let old = (old.filter(|old| old.owner == row.lease.owner)).ok_or(Refusal::Fenced)?;
    if row.lease.version > old.version {
        let row = wire::encode(&row);
        // Beyond this, the store would refuse the whole edit, and others' changes with it.
        if rows.bytes + Rows::cost(key, &row) - rows.cost_of(key) > (MAX_MIB * 3 / 2) << 20 {
            return Err(full());
        }
        rows.set(key, Some(row));
    }
    Ok(Bytes::new())
}

pub fn discard(rows: &mut Rows, change: &Change) -> Bytes {
    let key = change.client_id.as_bytes();
    let old = rows.all.get(key).and_then(lease_of);
    if old.is_some_and(|old| old.owner < change.row.lease.owner) {
        rows.set(key, None);
    }
    Bytes::new()
}

fn full() -> Refusal {
    Refusal::Full {
        what: "MiB of persistent MQTT sessions",
        limit: MAX_MIB,
    }
}

/// Starts the expiry of the sessions of lost brokers, and removes the expired.
/// Answers those of `queues` that no session has, as 8 bytes each.
fn sweep(rows: &mut Rows, alive: &[BrokerId], mut queues: HashSet<u64>) -> Bytes {
    let (now, mut changes) = (now_ms(), Vec::new());
    for (key, row) in &rows.all {
        let Some(lease) = lease_of(row) else {
            continue;
        };
        let has_room = changes.len() < SWEEP_ROWS;
        if has_room && lease.has_expired(now) {
            changes.push((key.clone(), None));
            continue;
        }
        queues.remove(&lease.queue);
        if has_room
            && lease.ended_ms.is_none()
            && !alive.contains(&BrokerId(lease.owner.broker))
            && let Ok(mut row) = wire::decode::<Row>(row.clone())
        {
            row.lease.ended_ms = Some(now);
            changes.push((key.clone(), Some(wire::encode(&row))));
        }
    }
    (changes.into_iter()).for_each(|(key, row)| rows.set(&key, row));
    queues.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl Sessions {
    /// At the home: removes expired sessions, and the queues that have no session, with their bindings.
    pub(super) async fn sweep_sessions(&self) -> Result<(), Refusal> {
        let stored = &self.backend.stored;
        let epoch = self.rows.epoch().ok_or(Refusal::Deposed)?;
        // A row is older than its queue, so the queues are listed first.
        let queues = stored.hub.own_topics(queue_number).into_iter().collect();
        let alive = stored.hub.members().alive();
        let work = move |rows: &mut Rows| Ok(sweep(rows, &alive, queues));
        let unused = self.rows.submit(Box::new(work)).await?;
        let unused = unused.as_chunks().0;
        if unused.is_empty() {
            return Ok(());
        }
        self.rows.prove_home(epoch).await?;
        for number in unused {
            let id = queue_id(u64::from_le_bytes(*number));
            match stored.delete(&Principal::own(), &id).await {
                Ok(()) | Err(Refusal::NoSuchTopic(_) | Refusal::NotStored(_)) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        info!("queues of ended MQTT sessions removed: {}", unused.len());
        Ok(())
    }
}
