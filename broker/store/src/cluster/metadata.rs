//! The state of the metadata group, and the commands that change it. Both are stored, and every
//! replica must come to the same result, so the rules cannot change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use trefoil_proto::bus;
use trefoil_proto::settings::{Partitioner, SettingsChange};

use super::definitions::Definitions;
use super::layout::ids;
use crate::schema::{
    Admit, Alter, Change, Command, Layout, Outcome, Place, Replace, Settle, Snapshot, TopicRow,
};
use crate::{Settings, Topic, TopicKey};

/// The most partitions that a durable topic can have.
pub const MAX_PARTITIONS: u32 = 1024;
/// The most durable topics that a cluster can have.
pub const MAX_TOPICS: usize = 10_000;
const MAX_ALL_PARTITIONS: u64 = 100_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metadata {
    /// The index of the last command.
    pub version: u64,
    pub highest_key: u64,
    pub layout: Layout,
    pub topics: BTreeMap<u64, TopicRow>,
    pub definitions: Definitions,
    keys: BTreeMap<String, u64>,
    partitions: u64,
}

impl TopicRow {
    pub fn wanted(id: &str, settings: Settings, nonce: u64) -> Self {
        let millis = |age: Duration| u64::try_from(age.as_millis()).unwrap_or(u64::MAX);
        Self {
            id: id.to_owned(),
            partitions: settings.partitions,
            retention_ms: settings.retention.map(millis),
            retention_bytes: settings.retention_bytes,
            compact: settings.compact,
            partitioner: settings.partitioner as i32,
            nonce,
            ..Self::default()
        }
    }

    pub fn settings(&self) -> Settings {
        (Settings::default()
            .partitions(self.partitions)
            .compact(self.compact))
        .partitioner(Partitioner::numbered(self.partitioner).unwrap_or_default())
        .retention(self.retention_ms.map(Duration::from_millis))
        .retention_bytes(self.retention_bytes)
    }

    pub fn topic(&self) -> Arc<Topic> {
        Arc::new(Topic {
            id: self.id.as_str().into(),
            key: TopicKey(self.key),
            settings: self.settings(),
            former_partitions: self.former_partitions.clone(),
            capture: self.capture.clone().unwrap_or_default(),
        })
    }

    pub fn check(&self) -> Result<(), String> {
        match self.partitions {
            1..=MAX_PARTITIONS => Ok(()),
            other => Err(format!(
                "a durable topic has from 1 to {MAX_PARTITIONS} partitions, not {other}"
            )),
        }
    }
}

impl Metadata {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            ..Self::default()
        }
    }

    pub fn restore(snapshot: Snapshot) -> Self {
        let mut metadata = Self::new(snapshot.layout);
        (metadata.version, metadata.highest_key) = (snapshot.version, snapshot.highest_key);
        (snapshot.topics.into_iter()).for_each(|row| metadata.insert(row));
        (snapshot.definitions.into_iter()).for_each(|row| metadata.definitions.set(row));
        metadata
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            version: self.version,
            highest_key: self.highest_key,
            layout: self.layout.clone(),
            topics: self.topics.values().cloned().collect(),
            definitions: self.definitions.rows(),
        }
    }

    pub fn apply(&mut self, index: u64, command: Command) -> Outcome {
        self.version = index;
        let result = match command.change {
            Some(Change::Create(row)) => self.create(row).map(Some),
            Some(Change::Alter(alter)) => self.alter(alter),
            Some(Change::Delete(key)) => Ok(self.delete(key)),
            Some(Change::Define(rows)) => {
                let (max_bytes, mut all) = (rows.max_bytes() as usize, rows.all);
                // One whose topic has gone would have ended with it.
                all.retain(|row| row.topic == 0 || self.topics.contains_key(&row.topic));
                self.definitions.edit(all, max_bytes).map(|()| None)
            }
            Some(change) => rearrange(&mut self.layout, change).map(|()| None),
            None => Err("a broker is too old to know this change".to_owned()),
        };
        Outcome {
            refusal: result.as_ref().err().cloned(),
            topic: result.ok().flatten(),
        }
    }

    fn create(&mut self, mut row: TopicRow) -> Result<TopicRow, String> {
        if let Some(holder) = self.keys.get(&row.id).and_then(|key| self.topics.get(key)) {
            return Ok(holder.clone());
        }
        row.check()?;
        if self.topics.len() >= MAX_TOPICS {
            return Err(format!(
                "there are {MAX_TOPICS} durable topics, which is the limit"
            ));
        }
        self.check_room(row.partitions)?;
        // Taking turns spreads both the partitions and the homes.
        row.first_shard = (self.highest_key % self.layout.shards.len().max(1) as u64) as u32;
        self.highest_key += 1;
        row.key = self.highest_key;
        self.insert(row.clone());
        Ok(row)
    }

    fn check_room(&self, partitions: u32) -> Result<(), String> {
        match self.partitions + u64::from(partitions) {
            ..=MAX_ALL_PARTITIONS => Ok(()),
            _ => Err(format!(
                "all durable topics together cannot have more than {MAX_ALL_PARTITIONS} partitions"
            )),
        }
    }

    fn alter(&mut self, alter: Alter) -> Result<Option<TopicRow>, String> {
        let Some(old) = self.topics.get(&alter.key).cloned() else {
            return Ok(None);
        };
        let change = SettingsChange::from(bus::Alter {
            partitions: alter.partitions,
            retention_ms: alter.retention_ms,
            retention_bytes: alter.retention_bytes,
            compact: alter.compact,
            capture: None,
        });
        let mut row = TopicRow {
            key: old.key,
            first_shard: old.first_shard,
            former_partitions: old.former_partitions.clone(),
            capture: alter.capture.or(old.capture.clone()),
            ..TopicRow::wanted(&old.id, change.apply(old.settings()), old.nonce)
        };
        let added = row.partitions.checked_sub(old.partitions).ok_or_else(|| {
            let (id, count) = (&old.id, old.partitions);
            format!("topic {id:?} has {count} partitions, and cannot be given fewer")
        })?;
        row.check().and_then(|()| self.check_room(added))?;
        row.former_partitions
            .extend((added > 0).then_some(old.partitions));
        self.partitions -= u64::from(old.partitions);
        self.insert(row.clone());
        Ok(Some(row))
    }

    fn insert(&mut self, row: TopicRow) {
        self.partitions += u64::from(row.partitions);
        self.keys.insert(row.id.clone(), row.key);
        self.topics.insert(row.key, row);
    }

    fn delete(&mut self, key: u64) -> Option<TopicRow> {
        let row = self.topics.remove(&key)?;
        self.partitions -= u64::from(row.partitions);
        self.keys.remove(&row.id);
        self.definitions.end_with(key);
        Some(row)
    }
}

/// A change that was decided on an outdated layout does nothing, and is decided afresh.
pub fn rearrange(layout: &mut Layout, change: Change) -> Result<(), String> {
    match change {
        Change::Admit(Admit { member, replaces }) if !layout.retired.contains(&member.store) => {
            let mut members = layout.members.iter_mut();
            if let Some(known) = members.find(|known| known.store == member.store) {
                known.address = member.address;
            } else {
                for member in &mut layout.members {
                    member.is_leaving |= replaces.contains(&member.store);
                }
                layout.members.push(member);
            }
        }
        Change::Replace(Replace { member, former }) if !layout.retired.contains(&member.store) => {
            let store = member.store;
            match layout.members.iter_mut().find(|it| it.store == store) {
                Some(known) if known.is_replaced => *known = member,
                Some(_) => return Ok(()),
                None => layout.members.push(member),
            }
            for member in &mut layout.members {
                if Some(member.store) == former && member.store != store && !member.is_leaving {
                    (member.is_leaving, member.is_replaced) = (true, true);
                }
            }
        }
        Change::Leave(store) => {
            if layout.staying() == [store] {
                return Err("the last broker cannot be removed: it has the only copy".to_owned());
            }
            if let Some(member) = layout.members.iter_mut().find(|it| it.store == store) {
                (member.is_leaving, member.is_replaced) = (true, false);
            }
        }
        Change::Retire(store) => {
            let is_leaving = layout.member(store).is_some_and(|member| member.is_leaving);
            if is_leaving && !layout.holds_anything(store) {
                if layout
                    .member(store)
                    .is_some_and(|member| member.is_replaced)
                {
                    layout.replaced.push(store);
                }
                layout.members.retain(|member| member.store != store);
                layout.retired.push(store);
            }
        }
        Change::Place(Place { shard, replicas }) => {
            let are_members = replicas.iter().all(|&store| layout.member(store).is_some());
            let shard = layout.shards.get_mut(shard as usize);
            if let Some(shard) = shard.filter(|_| are_members && !replicas.is_empty()) {
                shard.moves += u64::from(ids(&replicas) != ids(&shard.replicas));
                for &store in &replicas {
                    if !shard.holders.contains(&store) {
                        shard.holders.push(store);
                    }
                }
                shard.replicas = replicas;
            }
        }
        Change::Settle(Settle { shard, moves }) => {
            let shard = layout.shards.get_mut(shard as usize);
            if let Some(shard) = shard.filter(|shard| shard.moves == moves) {
                (shard.settled, shard.holders) = (moves, shard.replicas.clone());
            }
        }
        Change::Admit(_) | Change::Replace(_) => {}
        Change::Create(_) | Change::Alter(_) | Change::Delete(_) | Change::Define(_) => {}
    }
    Ok(())
}
