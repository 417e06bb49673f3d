//! What the adapters' ways of reading stored topics have in common.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use trefoil_core::model::Refusal;
use trefoil_log::{Limits, Start};
use trefoil_streams::cursor::Cursor;
use trefoil_streams::groups::{Position, Reading};
use trefoil_streams::stored::{Stored, StoredTopic, check_partition};

/// The longest that a read waits for a message.
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// A work queue's, unless it is given another.
pub const ACK_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads without a group, and gives the pages in the form in which a member gets them.
pub fn fetch(
    stored: &Arc<Stored>,
    topic: &StoredTopic,
    from: Vec<Cursor>,
    limits: Limits,
    wait: Duration,
) -> impl Future<Output = Result<Reading, Refusal>> + use<> {
    let pages = stored.fetch(topic, &from, limits, wait);
    async move { Ok(Reading::of(from, pages.await?)) }
}

/// The cursors of a read that goes on from these positions.
pub fn going_on(next: &[Position]) -> Vec<Cursor> {
    next.iter().copied().map(Cursor::at).collect()
}

/// Those of a read that begins at `start`, in one partition or else in all.
pub fn starting(
    topic: &StoredTopic,
    only: Option<u32>,
    start: Start,
) -> Result<Vec<Cursor>, Refusal> {
    only.map(|it| check_partition(topic, it)).transpose()?;
    let partitions = (0..topic.partitions).filter(|&at| only.is_none_or(|it| it == at));
    Ok(partitions
        .map(|partition| Cursor { partition, start })
        .collect())
}

/// Sorts positions, which must be in the topic and in different partitions.
pub fn check_positions(
    topic: &StoredTopic,
    mut all: Vec<Position>,
) -> Result<Vec<Position>, Refusal> {
    all.sort_unstable();
    let mut last = None;
    for &(partition, _) in &all {
        if last.replace(check_partition(topic, partition)?) == Some(partition) {
            let why = format!("partition {partition} is given twice");
            return Err(Refusal::Invalid(why));
        }
    }
    Ok(all)
}

/// Single messages as runs of consecutive offsets.
pub fn ranges(
    topic: &StoredTopic,
    mut all: Vec<Position>,
) -> Result<Vec<(u32, Range<u64>)>, Refusal> {
    all.sort_unstable();
    let mut ranges = Vec::<(u32, Range<u64>)>::new();
    for (partition, offset) in all {
        let end = offset.saturating_add(1);
        match ranges.last_mut() {
            Some((last, run)) if *last == partition && offset <= run.end => run.end = end,
            _ => ranges.push((check_partition(topic, partition)?, offset..end)),
        }
    }
    Ok(ranges)
}
