//! What should change next in a cluster's layout. These are plain functions of what is known.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::layout::{REPLICAS, ids};
use crate::StoreId;
use crate::schema::{Admit, Change, Layout, MemberRow, Place, Replace, ShardLayout};

/// From this size on, the metadata outlasts two failures.
const MANY_VOTERS: usize = 5;

/// The stores that can be reached, and their addresses.
pub type Up = BTreeMap<u64, Arc<str>>;

pub fn next(layout: &Layout, up: &Up) -> Option<Change> {
    let place = || {
        let found = repair(layout, up).or_else(|| spread_replicas(layout, up));
        found.or_else(|| spread_leaders(layout))
    };
    (take_back(layout, up).or_else(|| admit(layout, up))).or_else(|| place().map(Change::Place))
}

/// The members that are to stay, were last at `address`, and are gone.
fn gone_from<'a>(
    layout: &'a Layout,
    up: &Up,
    address: &str,
) -> impl Iterator<Item = &'a MemberRow> {
    let staying = layout.members.iter().filter(|it| !it.is_leaving);
    staying.filter(move |it| it.address == address && !up.contains_key(&it.store))
}

fn is_new(layout: &Layout, store: u64) -> bool {
    layout.member(store).is_none() && !layout.retired.contains(&store)
}

/// The members whose brokers have come back with another folder.
pub fn displaced<'a>(layout: &'a Layout, up: &Up) -> Vec<&'a MemberRow> {
    let newcomers = up.iter().filter(|(store, _)| is_new(layout, **store));
    let gone = newcomers.flat_map(|(_, address)| gone_from(layout, up, address));
    gone.collect()
}

/// Disks fail one at a time, so a store is replaced only while all others are there. Several empty
/// folders are a mistake, and would be given votes just before they are left again.
pub fn may_replace(layout: &Layout, up: &Up) -> bool {
    let [former] = displaced(layout, up)[..] else {
        return false;
    };
    layout
        .members
        .iter()
        .all(|member| match member.is_replaced {
            true => member.address == former.address,
            false => member == former || member.is_leaving || up.contains_key(&member.store),
        })
}

/// A store that returns while it is being replaced stays, and its replacement leaves.
fn take_back(layout: &Layout, up: &Up) -> Option<Change> {
    let mut replaced = layout.members.iter().filter(|it| it.is_replaced);
    let (&store, address) = replaced.find_map(|it| up.get_key_value(&it.store))?;
    Some(Change::Replace(Replace {
        member: MemberRow::new(store, address),
        former: gone_from(layout, up, address).next().map(|it| it.store),
    }))
}

/// A new store at the address of a member that is gone is that broker with an empty folder.
fn admit(layout: &Layout, up: &Up) -> Option<Change> {
    up.iter().find_map(|(&store, address)| {
        let is_known = (layout.member(store)).is_some_and(|it| *it.address == **address);
        if is_known || layout.retired.contains(&store) {
            return None;
        }
        let member = MemberRow::new(store, address);
        match gone_from(layout, up, address).next() {
            Some(former) if is_new(layout, store) => {
                let former = Some(former.store);
                may_replace(layout, up).then_some(Change::Replace(Replace { member, former }))
            }
            _ => Some(Change::Admit(Admit {
                member,
                replaces: Vec::new(),
            })),
        }
    })
}

fn load(layout: &Layout, store: u64) -> usize {
    let held = |shard: &&ShardLayout| shard.replicas.contains(&store);
    layout.shards.iter().filter(held).count()
}

fn staying_and_up(layout: &Layout, up: &Up) -> Vec<u64> {
    let mut staying = layout.staying();
    staying.retain(|store| up.contains_key(store));
    staying
}

/// Makes up the number of replicas. One that is only down keeps its own, and so does one that is
/// leaving, until another can take it or there are too few brokers for it.
fn repair(layout: &Layout, up: &Up) -> Option<Place> {
    let staying = layout.staying();
    (0..).zip(&layout.shards).find_map(|(number, shard)| {
        let (mut replicas, mut leaving): (Vec<_>, Vec<_>) =
            (shard.replicas.iter()).partition(|store| staying.contains(store));
        leaving.sort_by_key(|store| !up.contains_key(store));
        let mut spare = staying_and_up(layout, up);
        spare.retain(|store| !replicas.contains(store));
        spare.sort_by_key(|&store| load(layout, store));
        let missing = REPLICAS.min(staying.len()).saturating_sub(replicas.len());
        replicas.extend(spare.into_iter().chain(leaving).take(missing));
        (!replicas.is_empty() && replicas != shard.replicas).then_some(Place {
            shard: number,
            replicas,
        })
    })
}

/// Moves one replica at a time, and only of a shard that has all of its own.
fn spread_replicas(layout: &Layout, up: &Up) -> Option<Place> {
    if layout.shards.iter().any(ShardLayout::is_moving) {
        return None;
    }
    let stores = staying_and_up(layout, up);
    let &taker = stores.iter().min_by_key(|&&store| load(layout, store))?;
    let &giver = stores.iter().max_by_key(|&&store| load(layout, store))?;
    if load(layout, giver) <= load(layout, taker) + 1 {
        return None;
    }
    let movable = (0..).zip(&layout.shards).filter(|(_, it)| {
        let is_whole = it.replicas.iter().all(|store| up.contains_key(store));
        is_whole && it.replicas.contains(&giver) && !it.replicas.contains(&taker)
    });
    let (shard, from) = movable.min_by_key(|(_, it)| it.replicas.first() == Some(&giver))?;
    let kept = from.replicas.iter().filter(|&&store| store != giver);
    let replicas = kept.copied().chain([taker]).collect();
    Some(Place { shard, replicas })
}

/// Who is up does not count here, so a broker that returns gets its own shards back.
fn spread_leaders(layout: &Layout) -> Option<Place> {
    let levels = BTreeSet::from_iter(layout.staying().iter().map(|&store| led(layout, store)));
    (levels.into_iter()).find_map(|level| raise(layout, level))
}

fn led(layout: &Layout, store: u64) -> usize {
    let is_led = |shard: &&ShardLayout| shard.replicas.first() == Some(&store);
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
    let staying = layout.staying();
    let wanted = match staying.len() {
        MANY_VOTERS.. => MANY_VOTERS,
        fewer => fewer.min(REPLICAS),
    };
    let votes = |store: u64| now.contains(&StoreId(store));
    let leaving = (layout.members.iter()).filter(|it| it.is_leaving && votes(it.store));
    // Until its data has been copied, a store that is being replaced may yet be the one that stays.
    let (awaited, others): (Vec<_>, Vec<_>) =
        leaving.partition(|it| it.is_replaced && layout.holds_anything(it.store));
    let mut ready = staying;
    ready.retain(|&store| votes(store) || up.contains_key(&store));
    ready.sort_by_key(|&store| (!votes(store), !up.contains_key(&store), store != me.0));
    let mut stores: Vec<_> = awaited.iter().map(|it| it.store).chain(ready).collect();
    let vacant = wanted.min(now.len()).saturating_sub(stores.len());
    stores.extend(others.iter().map(|it| it.store).take(vacant));
    stores.truncate(wanted);
    ids(&stores)
}
