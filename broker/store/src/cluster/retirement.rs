//! Taking a broker out of the cluster at an operator's word.

use std::time::Duration;

use tokio::time::timeout;

use super::is_majority;
use super::layout::rearrange;
use super::local::Local;
use super::plan::{self, Up};
use crate::schema::{Change, Layout, ShardLayout};
use crate::{Error, StoreId};

/// Moving replicas can take hours, and no caller is kept waiting that long.
const RETIRE_TIMEOUT: Duration = Duration::from_secs(30);

impl Local {
    pub async fn retire(&self, store: StoreId) -> Result<(), Error> {
        let member = self.member()?;
        member.catch_up().await?;
        let layout = member.layout();
        if layout.retired.contains(&store.0) {
            return Ok(());
        }
        if !layout
            .member(store.0)
            .is_some_and(|member| member.is_leaving && !member.is_replaced)
        {
            check(layout, &member.up(), store).map_err(Error::Invalid)?;
            member.change(Change::Leave(store.0)).await?;
        }

        let (mut layout, mut view) = (member.layout.subscribe(), self.roster.view.subscribe());
        let retired = async {
            if store == member.id {
                view.wait_for(|view| view.dismissal.is_some()).await.ok();
                return;
            }
            layout
                .wait_for(|it| it.retired.contains(&store.0))
                .await
                .ok();
            if let Ok(index) = member.catch_up().await {
                member.spread(index).await;
            }
        };
        timeout(RETIRE_TIMEOUT, retired).await.map_err(|_| {
            Error::Unavailable(format!(
                "the replicas of store {store} are still being moved, or wait for a broker that \
                 is down; it is retired once they have moved"
            ))
        })
    }
}

/// Plays the retirement through, and refuses one that leaves a group without a majority that is up.
fn check(mut layout: Layout, up: &Up, store: StoreId) -> Result<(), String> {
    if layout.member(store.0).is_none() {
        return Err(format!(
            "store {store} is not a member of the storage cluster"
        ));
    }
    let has_majority = |stores: &[u64]| {
        let count = stores.iter().filter(|store| up.contains_key(store)).count();
        is_majority(count, stores.len())
    };
    let before = layout.shards.clone();
    rearrange(&mut layout, Change::Leave(store.0))?;
    while let Some(change) = plan::next(&layout, up) {
        rearrange(&mut layout, change)?;
    }
    for (number, (before, after)) in before.iter().zip(&layout.shards).enumerate() {
        let is_safe = has_majority(&before.replicas) && has_majority(&after.replicas);
        if before.holders.contains(&store.0) && !is_safe {
            return Err(format!(
                "without store {store}, shard {number} would have no majority of replicas that \
                 are up; start or remove the brokers that are down first"
            ));
        }
    }
    let is_kept = |shard: &ShardLayout| shard.replicas.contains(&store.0);
    if up.contains_key(&store.0) && layout.shards.iter().any(is_kept) {
        return Err(format!(
            "no broker that is up can take the replicas of store {store}; \
             start or remove those that are down first"
        ));
    }
    match has_majority(&layout.staying()) {
        true => Ok(()),
        false => Err(format!(
            "without store {store}, no majority of the brokers would be up; \
             start or remove those that are down first"
        )),
    }
}
