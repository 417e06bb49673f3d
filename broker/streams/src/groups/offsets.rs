//! Looks up offsets before a request goes to its topic's home, which so never waits for a partition.

use trefoil_core::model::Refusal;
use trefoil_log::{Page, Start};
use trefoil_proto::groups as pb;

use super::{Position, wire};
use crate::cursor::Cursor;
use crate::stored::{Stored, StoredTopic};

async fn locate(
    stored: &Stored,
    topic: &StoredTopic,
    partitions: &[u32],
    start: Start,
) -> Result<Vec<Page>, Refusal> {
    let read = |&partition: &u32| stored.locate(topic, Cursor { partition, start });
    futures_util::future::try_join_all(partitions.iter().map(read)).await
}

/// What each partition holds.
pub async fn bounds(stored: &Stored, topic: &StoredTopic) -> Result<Vec<pb::Span>, Refusal> {
    let all: Vec<_> = (0..topic.partitions).collect();
    let pages = locate(stored, topic, &all, Start::Latest).await?;
    let kept = pages.iter().map(|it| it.bounds.earliest..it.bounds.latest);
    Ok((0..).zip(kept).map(wire::span).collect())
}

/// Where `start` is in each of these partitions. An offset that is not kept gives the nearest that is.
pub async fn resolve(
    stored: &Stored,
    topic: &StoredTopic,
    partitions: &[u32],
    start: Start,
) -> Result<Vec<u64>, Refusal> {
    let (asked, wanted) = match start {
        Start::Offset(offset) => (Start::Latest, offset),
        other => (other, u64::MAX),
    };
    let pages = locate(stored, topic, partitions, asked).await?;
    let nearest = |page: &Page| page.next.min(wanted).max(page.bounds.earliest);
    Ok(pages.iter().map(nearest).collect())
}

/// Refuses positions that lie past the end of their partitions.
pub async fn check_reached(
    stored: &Stored,
    topic: &StoredTopic,
    positions: &[Position],
) -> Result<(), Refusal> {
    let mut partitions: Vec<_> = positions.iter().map(|position| position.0).collect();
    partitions.sort_unstable();
    partitions.dedup();
    let pages = locate(stored, topic, &partitions, Start::Latest).await?;
    for &(partition, offset) in positions {
        let index = partitions.binary_search(&partition).ok();
        let end = index.and_then(|it| pages.get(it)).map_or(0, |it| it.next);
        if offset > end {
            return Err(Refusal::Invalid(format!(
                "offset {offset} is past the end of partition {partition} of topic {:?}, which is {end}",
                topic.id
            )));
        }
    }
    Ok(())
}
