//! What should change next in a cluster's layout. These are plain functions of what is known.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::layout::{Layout, REPLICAS, Seat, Shard, ids};
use super::metadata::{Admit, Change, Place};
use crate::StoreId;

/// From this size on, the metadata outlasts two failures.
const MANY_VOTERS: usize = 5;

/// The stores that can be reached, and their addresses.
pub type Up = BTreeMap<u64, Arc<str>>;

pub fn next(layout: &Layout, up: &Up) -> Option<Change> {
    let place = || {
        let found = repair(layout, up).or_else(|| spread_replicas(layout, up));
        found.or_else(|| spread_leaders(layout))
    };
    (admit(layout, up).map(Change::Admit)).or_else(|| place().map(Change::Place))
}

/// A new store at the address of a member that is gone is that broker with an empty folder.
fn admit(layout: &Layout, up: &Up) -> Option<Admit> {
    let is_news = |&(&store, address): &(&u64, &Arc<str>)| {
        let is_known = layout
            .seat(store)
            .is_some_and(|seat| *seat.address == **address);
        !is_known && !layout.retired.contains(&store)
    };
    let (&store, address) = up.iter().find(is_news)?;
    let is_former_self = |seat: &&Seat| *seat.address == **address && !up.contains_key(&seat.store);
    let former_selves = layout.members.iter().filter(is_former_self);
    Some(Admit {
        seat: Seat {
            store,
            address: address.to_string(),
            is_leaving: false,
        },
        replaces: former_selves.map(|seat| seat.store).collect(),
    })
}

fn load(layout: &Layout, store: u64) -> usize {
    let held = |shard: &&Shard| shard.replicas.contains(&store);
    layout.shards.iter().filter(held).count()
}

fn staying_and_up(layout: &Layout, up: &Up) -> Vec<u64> {
    let mut staying = layout.staying();
    staying.retain(|store| up.contains_key(store));
    staying
}

/// Takes replicas off those that leave, and makes up the number. One that is only down keeps its own.
fn repair(layout: &Layout, up: &Up) -> Option<Place> {
    let staying = layout.staying();
    (0..).zip(&layout.shards).find_map(|(number, shard)| {
        let mut replicas = shard.replicas.clone();
        replicas.retain(|store| staying.contains(store));
        let mut spare = staying_and_up(layout, up);
        spare.retain(|store| !replicas.contains(store));
        spare.sort_by_key(|&store| load(layout, store));
        spare.truncate(REPLICAS.saturating_sub(replicas.len()));
        replicas.extend(spare);
        (!replicas.is_empty() && replicas != shard.replicas).then_some(Place {
            shard: number,
            replicas,
        })
    })
}

/// Moves one replica at a time, and only of a shard that has all of its own.
fn spread_replicas(layout: &Layout, up: &Up) -> Option<Place> {
    if layout.shards.iter().any(Shard::is_moving) {
        return None;
    }
    let stores = staying_and_up(layout, up);
    let &taker = stores.iter().min_by_key(|&&store| load(layout, store))?;
    let &giver = stores.iter().max_by_key(|&&store| load(layout, store))?;
    if load(layout, giver) <= load(layout, taker) + 1 {
        return None;
    }
    let movable = (0..)
        .zip(&layout.shards)
        .filter(|(_, Shard { replicas, .. })| {
            let is_whole = replicas.iter().all(|store| up.contains_key(store));
            is_whole && replicas.contains(&giver) && !replicas.contains(&taker)
        });
    let (number, shard) =
        movable.min_by_key(|(_, shard)| shard.replicas.first() == Some(&giver))?;
    let kept = shard
        .replicas
        .iter()
        .copied()
        .filter(|&store| store != giver);
    Some(Place {
        shard: number,
        replicas: kept.chain([taker]).collect(),
    })
}

/// Who is up does not count here, so a broker that returns gets its own shards back.
fn spread_leaders(layout: &Layout) -> Option<Place> {
    let levels: BTreeSet<_> = layout
        .staying()
        .iter()
        .map(|&store| led(layout, store))
        .collect();
    (levels.into_iter()).find_map(|level| raise(layout, level))
}

fn led(layout: &Layout, store: u64) -> usize {
    let is_led = |shard: &&Shard| shard.replicas.first() == Some(&store);
    layout.shards.iter().filter(is_led).count()
}

/// Finds the shortest chain of handovers to a store that leads `level` shards from one that leads
/// two more, and gives its last link. The two need not share a shard.
fn raise(layout: &Layout, level: usize) -> Option<Place> {
    let mut reached = layout.staying();
    reached.retain(|&store| led(layout, store) == level);
    let mut takers: VecDeque<_> = reached.iter().map(|&store| (store, None)).collect();
    while let Some((taker, last_link)) = takers.pop_front() {
        for (number, shard) in (0..).zip(&layout.shards) {
            let &giver = shard.replicas.first()?;
            if !shard.replicas.contains(&taker)
                || reached.contains(&giver)
                || led(layout, giver) < level
            {
                continue;
            }
            let mut replicas = shard.replicas.clone();
            replicas.sort_by_key(|&store| store != taker);
            let last_link = last_link.clone().or(Some(Place {
                shard: number,
                replicas,
            }));
            if led(layout, giver) > level + 1 {
                return last_link;
            }
            reached.push(giver);
            takers.push_back((giver, last_link));
        }
    }
    None
}

/// Who should vote on the metadata, given who does.
pub fn voters(layout: &Layout, now: &BTreeSet<StoreId>, up: &Up, me: StoreId) -> BTreeSet<StoreId> {
    let mut stores = layout.staying();
    let wanted = match stores.len() {
        MANY_VOTERS.. => MANY_VOTERS,
        _ => REPLICAS,
    };
    let votes = |store: u64| now.contains(&StoreId(store));
    stores.retain(|&store| votes(store) || up.contains_key(&store));
    stores.sort_by_key(|&store| (!votes(store), !up.contains_key(&store), store != me.0));
    stores.truncate(wanted);
    ids(&stores)
}
