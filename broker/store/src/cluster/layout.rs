//! The members of a cluster and the places of its shards.

use std::collections::BTreeSet;

use crate::StoreId;
use crate::schema::{
    Admit, Change, Charter, Layout, MemberRow, Place, Recovery, Replace, Settle, ShardLayout,
};

pub const REPLICAS: usize = 3;

impl MemberRow {
    pub fn new(store: u64, address: &str) -> Self {
        Self {
            store,
            address: address.to_owned(),
            ..Self::default()
        }
    }
}

impl ShardLayout {
    pub fn is_moving(&self) -> bool {
        self.moves != self.settled
    }
}

impl Charter {
    /// Deals the shards and their leaders out evenly.
    pub fn new(cluster: u64, founders: Vec<MemberRow>, shards: u32) -> Self {
        let shard = |number: usize| {
            let round = founders.iter().cycle().skip(number);
            let chosen = round.take(REPLICAS.min(founders.len()));
            let replicas: Vec<_> = chosen.map(|member| member.store).collect();
            ShardLayout {
                holders: replicas.clone(),
                replicas,
                ..ShardLayout::default()
            }
        };
        let layout = Layout {
            shards: (0..shards.max(1) as usize).map(shard).collect(),
            members: founders,
            ..Layout::default()
        };
        Self {
            cluster,
            layout,
            recovery: None,
        }
    }

    /// Orders the charters of one cluster.
    pub fn revision(&self) -> (u32, u64) {
        self.recovery
            .as_ref()
            .map_or((0, 0), |it| (it.number, it.id))
    }

    pub fn has_survivor(&self, store: u64) -> bool {
        self.recovery
            .as_ref()
            .is_some_and(|it| it.survivors.contains(&store))
    }

    pub fn founders(&self) -> Vec<u64> {
        self.layout
            .members
            .iter()
            .map(|member| member.store)
            .collect()
    }
}

impl Layout {
    pub fn member(&self, store: u64) -> Option<&MemberRow> {
        self.members.iter().find(|member| member.store == store)
    }

    /// The members that are not leaving, oldest first.
    pub fn staying(&self) -> Vec<u64> {
        let staying = self.members.iter().filter(|member| !member.is_leaving);
        staying.map(|member| member.store).collect()
    }

    pub fn holds_anything(&self, store: u64) -> bool {
        (self.shards.iter()).any(|shard| shard.holders.contains(&store))
    }

    /// The lost stores leave, and each shard that lacked a majority is led by the replica that was kept.
    pub fn recover(&mut self, recovery: &Recovery) {
        self.recoveries = recovery.number;
        for member in self
            .members
            .iter_mut()
            .filter(|it| !recovery.survivors.contains(&it.store))
        {
            (member.is_leaving, member.is_replaced) = (true, false);
        }
        for (group, shard) in (1..).zip(&mut self.shards) {
            if let Some(kept) = recovery.kept.iter().find(|it| it.group == group) {
                shard
                    .holders
                    .retain(|store| *store != kept.store && recovery.survivors.contains(store));
                shard.holders.insert(0, kept.store);
                shard.replicas = shard.holders.iter().copied().take(REPLICAS).collect();
                shard.moves += 1;
            }
        }
    }
}

pub fn ids(stores: &[u64]) -> BTreeSet<StoreId> {
    stores.iter().copied().map(StoreId).collect()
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

        // The others leave the layout alone.
        _ => {}
    }
    Ok(())
}
