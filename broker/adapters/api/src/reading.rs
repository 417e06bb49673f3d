//! What the adapters' ways of reading stored topics have in common.

use std::ops::Range;
use std::time::Duration;

use trefoil_core::model::{Group, Refusal};
use trefoil_log::{Limits, Page, Start};
use trefoil_streams::groups::{Delivery, Gap, Position, Reading};
use trefoil_streams::stored::{Stored, StoredTopic};

/// The longest that a read waits for a message.
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// A work queue's, unless it is given another.
pub const ACK_TIMEOUT: Duration = Duration::from_secs(30);
/// With these, a read only finds out where it stands.
pub const NOTHING: Limits = Limits {
    records: 0,
    bytes: 0,
};
const MAX_GROUP_BYTES: usize = 255;

/// Reads without a group, and gives the pages in the form in which a member gets them.
pub fn fetch(
    stored: &Stored,
    topic: &StoredTopic,
    from: Vec<(u32, Start)>,
    limits: Limits,
    wait: Duration,
) -> impl Future<Output = Result<Reading, Refusal>> + use<> {
    let pages = stored.fetch(topic, from.clone(), limits, wait);
    async move { Ok(of_pages(from, pages.await?)) }
}

/// The pages that were read from these starts, with the gaps before them.
pub fn of_pages(from: Vec<(u32, Start)>, pages: Vec<Page>) -> Reading {
    let mut reading = Reading::default();
    for ((partition, start), page) in from.into_iter().zip(pages) {
        let (earliest, latest) = (page.bounds.earliest, page.bounds.latest);
        if let Start::Offset(asked) = start
            && asked < earliest
            && page.batches.first().is_none_or(|it| it.offset > asked)
        {
            reading.gaps.push(Gap {
                partition,
                asked,
                earliest,
                latest,
            });
        }
        reading.next.push((partition, page.next));
        let deliveries = page.batches.into_iter().map(|batch| Delivery {
            partition,
            batch,
            tries: 0,
        });
        reading.deliveries.extend(deliveries);
    }
    reading
}

/// The starts of a read that goes on from these positions.
pub fn going_on(next: &[Position]) -> Vec<(u32, Start)> {
    let starts = next.iter().map(|&(at, offset)| (at, Start::Offset(offset)));
    starts.collect()
}

/// Refuses a partition that the topic lacks.
pub fn check_partition(topic: &StoredTopic, partition: u32) -> Result<u32, Refusal> {
    if partition < topic.partitions {
        return Ok(partition);
    }
    Err(Refusal::Invalid(format!(
        "topic {:?} has no partition {partition}; it has {}, counted from 0",
        topic.id, topic.partitions
    )))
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

/// Refuses a name that is empty or too long, or has a control character.
pub fn group_name(name: &str) -> Result<Group, Refusal> {
    if (1..=MAX_GROUP_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(name.into());
    }
    Err(Refusal::Invalid(format!(
        "{:?} is not a valid group: a name has 1 to 255 bytes, and no control character",
        Refusal::excerpt(name.as_bytes())
    )))
}
