//! Going on without a majority's folders, so that no reader passes new messages over.
//!
//! A partition may have lost its last messages while a commit beyond them has survived in another
//! shard. So before clients are let in again, each log is made to end behind all commits in it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use trefoil_core::model::{Refusal, TopicId};
use trefoil_log::{Limits, Page, Start};
use trefoil_proto::admin;
use trefoil_store::{Error, Partition, RECOVERY_SEAL, Store, StoreMember, Topic};

use super::{Operations, refused};
use crate::groups::offsets_in_row;

const TOPICS_AT_ONCE: usize = 32;
const PAGE: Limits = Limits {
    records: 16 * 1024,
    bytes: 1 << 20,
};

impl Operations {
    /// Says what may be lost, and recovers storage if that `is_confirmed`.
    pub async fn recover(self: Arc<Self>, is_confirmed: bool) -> Result<admin::Recovery, Refusal> {
        let store = self.store()?;
        let plan = store.recover(is_confirmed).await.map_err(refused)?;
        if is_confirmed {
            let topics = store.contents().await.map_err(refused)?.topics;
            let skip = |topic| self.skip_lost_offsets(store, topic);
            stream::iter(topics)
                .map(skip)
                .buffer_unordered(TOPICS_AT_ONCE)
                .try_collect::<()>()
                .await
                .map_err(refused)?;
            store.unseal(RECOVERY_SEAL, false).await.map_err(refused)?;
        }
        let addresses = |all: &[StoreMember]| all.iter().map(|it| it.address.to_string()).collect();
        let shards = plan.shards.into_iter().map(|it| admin::ShardLoss {
            shard: it.shard,
            survivor: it.survivor.map(|store| {
                let member = plan.survivors.iter().find(|it| it.id == store);
                member.map_or_else(|| store.to_string(), |it| it.address.to_string())
            }),
            last_write_ns: it.last_write_ns,
            topics: it.topics,
        });
        Ok(admin::Recovery {
            shards: shards.collect(),
            survivors: addresses(&plan.survivors),
            lost: addresses(&plan.lost),
        })
    }

    async fn skip_lost_offsets(&self, store: &Store, topic: Arc<Topic>) -> Result<(), Error> {
        let ends = match *topic.id == *TopicId::mailboxes().as_str() {
            // Only sessions know how far they have come. No log has grown by a thousand records a millisecond.
            true => vec![(self.hub.now().unix_ns / 1000).cast_unsigned()],
            false if topic.settings.partitions > 1 => furthest_commits(store, &topic).await?,
            // Its groups are in the same shard.
            false => Vec::new(),
        };
        for (number, next) in (0..topic.settings.partitions).zip(ends) {
            let partition = Partition {
                topic: topic.key,
                number,
            };
            store
                .restore_page(
                    partition,
                    Page {
                        next,
                        ..Page::default()
                    },
                )
                .await?;
        }
        Ok(())
    }
}

/// By partition.
async fn furthest_commits(store: &Store, topic: &Topic) -> Result<Vec<u64>, Error> {
    let table = Partition::table(topic.key);
    let (mut ends, mut next) = (vec![0; topic.settings.partitions as usize], 0);
    loop {
        let page = store
            .read(table, Start::Offset(next), PAGE, Duration::ZERO)
            .await?;
        for offsets in page
            .messages()
            .filter_map(|(_, row)| offsets_in_row(row.key, row.data))
        {
            ends.iter_mut()
                .zip(offsets)
                .for_each(|(end, offset)| *end = offset.max(*end));
        }
        if std::mem::replace(&mut next, page.next) >= page.next {
            return Ok(ends);
        }
    }
}
