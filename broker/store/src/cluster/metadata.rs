//! The state of the metadata group, and the commands that change it. Both are stored, and every
//! replica must come to the same result, so the rules cannot change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use trefoil_proto::bus;
use trefoil_proto::settings::{Partitioner, SettingsChange};

use super::definitions::StoredDefinitions;
use super::layout::rearrange;
use crate::schema::{
    AccountRows, Alter, Change, Command, DefinitionRow, Layout, Outcome, Restored, Snapshot,
    TopicRow, Unseal,
};
use crate::{Accounts, Settings, Topic, TopicKey};

/// The most partitions that a durable topic can have.
pub const MAX_PARTITIONS: u32 = 1024;
/// The most durable topics that a cluster can have.
pub const MAX_TOPICS: usize = 10_000;
/// The most partitions that they can have together.
pub const MAX_ALL_PARTITIONS: u64 = 100_000;
/// The most that the accounts can take together.
pub const MAX_ACCOUNT_BYTES: usize = 24 << 20;
/// The seal of a recovery. Any other is a restore's.
pub const RECOVERY_SEAL: Bytes = Bytes::new();
pub const ACCOUNTS_CHANGED: &str = "the users have been changed meanwhile; try again";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metadata {
    /// The index of the last command.
    pub version: u64,
    pub highest_key: u64,
    pub layout: Layout,
    pub topics: BTreeMap<u64, TopicRow>,
    pub definitions: StoredDefinitions,
    /// While it is set, topics and definitions are hidden from clients.
    pub seal: Option<Bytes>,
    pub accounts: StoredDefinitions,
    /// The index of their last change.
    pub accounts_version: u64,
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
        (snapshot.accounts.into_iter()).for_each(|row| metadata.accounts.set(row));
        (metadata.seal, metadata.accounts_version) = (snapshot.seal, snapshot.accounts_version);
        metadata
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            version: self.version,
            highest_key: self.highest_key,
            layout: self.layout.clone(),
            topics: self.topics.values().cloned().collect(),
            definitions: self.definitions.rows(),
            seal: self.seal.clone(),
            accounts: self.accounts.rows(),
            accounts_version: self.accounts_version,
        }
    }

    pub fn apply(&mut self, index: u64, command: Command) -> Outcome {
        self.version = index;
        let result = match command.change {
            Some(Change::Create(_) | Change::Define(_)) if self.seal.is_some() => {
                Err(why_sealed(self.seal.as_ref()).into())
            }
            Some(Change::Create(row)) => self.create(row).map(Some),
            Some(Change::Alter(alter)) => self.alter(alter),
            Some(Change::Delete(key)) => Ok(self.delete(key)),
            Some(Change::Define(rows)) => self
                .define(rows.max_bytes() as usize, rows.all)
                .map(|()| None),
            Some(Change::EditAccounts(rows)) => self.edit_accounts(rows).map(|()| None),
            Some(Change::Seal(seal)) => self.begin_restore(seal).map(|()| None),
            Some(Change::Restore(restored)) => self.add_restored(restored).map(|()| None),
            Some(Change::Unseal(unseal)) => self.unseal(unseal).map(|()| None),
            Some(Change::Recover(recovery)) => {
                if recovery.number > self.layout.recoveries {
                    self.seal.get_or_insert(RECOVERY_SEAL);
                    self.layout.recover(&recovery);
                }
                Ok(None)
            }
            Some(change) => rearrange(&mut self.layout, change).map(|()| None),
            None => Err("a broker is too old to know this change".to_owned()),
        };
        Outcome {
            refusal: result.as_ref().err().cloned(),
            topic: result.ok().flatten(),
        }
    }

    fn define(&mut self, max_bytes: usize, mut all: Vec<DefinitionRow>) -> Result<(), String> {
        // One whose topic has gone would have ended with it.
        all.retain(|row| row.topic == 0 || self.topics.contains_key(&row.topic));
        let too_large = || {
            format!(
                "durable exchanges, queues, bindings and subscriptions cannot take more than {max_bytes} bytes together"
            )
        };
        self.definitions.edit(all, max_bytes).ok_or_else(too_large)
    }

    fn edit_accounts(&mut self, rows: AccountRows) -> Result<(), String> {
        if rows.all.iter().all(|row| self.accounts.has(row)) {
            return Ok(());
        }
        if rows.version.is_some_and(|it| it != self.accounts_version) {
            return Err(ACCOUNTS_CHANGED.into());
        }
        let too_large =
            || format!("the users cannot take more than {MAX_ACCOUNT_BYTES} bytes together");
        self.accounts
            .edit(rows.all, MAX_ACCOUNT_BYTES)
            .ok_or_else(too_large)?;
        self.accounts_version = self.version;
        Ok(())
    }

    /// Another restore that is unfinished makes way, since no client has seen its topics.
    fn begin_restore(&mut self, seal: Bytes) -> Result<(), String> {
        match &self.seal {
            Some(known) if *known == seal => return Ok(()),
            Some(known) if *known == RECOVERY_SEAL => return Err(why_sealed(Some(known)).into()),
            Some(_) => self.clear(),
            None if self.topics.is_empty() && self.definitions.bytes() == 0 => {}
            None => {
                let example = self
                    .keys
                    .keys()
                    .min_by_key(|id| id.starts_with('_'))
                    .map_or("an exchange".into(), |id| format!("topic {id:?}"));
                return Err(format!(
                    "this cluster has data, such as {example}; restore into brokers with empty data folders, before clients connect"
                ));
            }
        }
        self.seal = Some(seal);
        Ok(())
    }

    fn add_restored(&mut self, restored: Restored) -> Result<(), String> {
        self.check_seal(&restored.seal)?;
        restored
            .topics
            .into_iter()
            .try_for_each(|row| self.create(row).map(drop))?;
        self.define(super::definitions::MAX_BYTES, restored.definitions)
    }

    fn unseal(&mut self, unseal: Unseal) -> Result<(), String> {
        // With none, this is a repeat.
        if self.seal.is_some() {
            self.check_seal(&unseal.seal)?;
            self.seal = None;
            if unseal.discards {
                self.clear();
            }
        }
        Ok(())
    }

    fn check_seal(&self, seal: &Bytes) -> Result<(), String> {
        let is_own = self.seal.as_ref() == Some(seal);
        is_own
            .then_some(())
            .ok_or_else(|| "another restore has taken this one's place".into())
    }

    fn clear(&mut self) {
        (self.topics, self.keys, self.partitions, self.definitions) = Default::default();
    }

    pub fn accounts(&self) -> Accounts {
        let rows = self.accounts.rows().into_iter();
        Accounts {
            version: self.accounts_version,
            rows: rows.filter_map(|it| Some((it.name, it.value?))).collect(),
        }
    }

    pub fn partitions(&self) -> u64 {
        self.partitions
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

pub fn why_sealed(seal: Option<&Bytes>) -> &'static str {
    match seal {
        Some(seal) if *seal != RECOVERY_SEAL => {
            "a backup is being restored; if that has stopped, run `trefoil restore` again"
        }
        _ => {
            "storage is being recovered; if that has stopped, run `trefoil cluster recover --yes` again"
        }
    }
}
