//! How storage stands, as far as this store can tell without asking another.

use super::definitions;
use super::is_majority;
use super::local::{Local, LocalState};
use super::member::ClusterNode;
use super::metadata::{MAX_ACCOUNT_BYTES, MAX_ALL_PARTITIONS, MAX_TOPICS};
use crate::schema::Room;
use crate::{Health, ShardStatus};

impl Local {
    pub fn health(&self) -> Health {
        let stage = self.stage.borrow().clone();
        let trouble = match stage {
            LocalState::Member(member) => return member.health(),
            LocalState::Dormant => self.roster.view().me.fault.clone(),
            LocalState::Out(why) => Some(why),
        };
        Health {
            trouble,
            ..Health::default()
        }
    }
}

impl ClusterNode {
    /// The shards for which `test` holds, given how many of their replicas are up.
    fn shards_that(&self, test: impl Fn(&ShardStatus, usize) -> bool) -> Vec<u32> {
        let up = self.roster.view().up();
        let count =
            |shard: &ShardStatus| shard.replicas.iter().filter(|it| up.contains(it)).count();
        let all = (0..).zip(self.status().shards);
        all.filter(|(_, shard)| test(shard, count(shard)))
            .map(|(number, _)| number)
            .collect()
    }

    /// A leader that is cut off takes itself for the leader still, so its followers are counted.
    pub(super) fn leaderless(&self) -> Vec<u32> {
        let mut all = self.shards_that(|shard, _| shard.leader.is_none());
        let up = self.roster.view().up();
        for number in 0..self.charter.layout.shards.len() as u32 {
            let voters = self
                .shards
                .group(number)
                .map(|it| it.status().borrow().voters.clone());
            let is_cut_off = voters.is_some_and(|it| {
                !it.is_empty() && !is_majority(it.intersection(&up).count(), it.len())
            });
            if is_cut_off && !all.contains(&number) {
                all.push(number);
            }
        }
        all.sort_unstable();
        all
    }

    pub fn led_topics(&self) -> Vec<(String, u64)> {
        let (sizes, metadata) = (self.shards.led_bytes(), self.metadata.borrow());
        sizes
            .into_iter()
            .filter_map(|(key, bytes)| Some((metadata.topics.get(&key.0)?.id.clone(), bytes)))
            .collect()
    }

    fn health(&self) -> Health {
        let leaderless = self.leaderless();
        let trouble = match self.check_current() {
            Err(why) => Some(why),
            Ok(()) if !leaderless.is_empty() => Some(self.no_majority()),
            Ok(()) => self.shards.check_room().err(),
        };
        let rival = || {
            self.roster
                .view()
                .has_rival()
                .then(|| super::lease::RIVAL.to_owned())
        };
        let limits = {
            let metadata = self.metadata.borrow();
            vec![
                (
                    "durable_topics",
                    metadata.topics.len() as u64,
                    MAX_TOPICS as u64,
                ),
                ("partitions", metadata.partitions(), MAX_ALL_PARTITIONS),
                (
                    "definition_bytes",
                    metadata.definitions.bytes() as u64,
                    definitions::MAX_BYTES as u64,
                ),
                (
                    "user_bytes",
                    metadata.accounts.bytes() as u64,
                    MAX_ACCOUNT_BYTES as u64,
                ),
            ]
        };
        Health {
            trouble: trouble.map(|it| it.to_string()).or_else(rival),
            disk_trouble: self.consensus.disk_trouble(),
            is_short_of_room: self.shards.room() != Room::Plenty,
            leaderless,
            under_replicated: self
                .shards_that(|shard, up| shard.is_moving || up < shard.replicas.len()),
            disk: self.shards.disk(),
            syncs: self.consensus.syncs(),
            limits,
        }
    }
}
