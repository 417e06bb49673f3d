//! What the adapters' ways of reading stored topics have in common.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryFutureExt};
use trefoil_core::model::Refusal;
use trefoil_log::{Limits, Page, Start};
use trefoil_streams::cursor::Cursor;
use trefoil_streams::groups::{Position, Reading};
use trefoil_streams::stored::{
    Pending, RecordSelection, Stored, StoredTopic, Watch, check_partition, chosen_partitions,
};

/// The longest that a read waits for a message.
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// A work queue's, unless it is given another.
pub const ACK_TIMEOUT: Duration = Duration::from_secs(30);

/// A reader without a group.
#[derive(Debug, Clone)]
pub struct LoneReader {
    topic: StoredTopic,
    /// Where it reads next.
    pub from: Vec<Cursor>,
    /// Whether it has asked for single partitions, and so gets none that the topic gains.
    is_narrowed: bool,
    /// Set if it wants each key's present value, and then the changes.
    pub watch: Option<Watch>,
    selection: RecordSelection,
}

impl LoneReader {
    /// One that begins at these cursors.
    pub fn new(topic: &StoredTopic, from: Vec<Cursor>, is_narrowed: bool) -> Self {
        Self {
            topic: topic.clone(),
            from,
            is_narrowed,
            watch: None,
            selection: RecordSelection::default(),
        }
    }

    /// One that begins at `start`, in one partition or else in all.
    pub fn starting(topic: &StoredTopic, only: Option<u32>, start: Start) -> Result<Self, Refusal> {
        let from = chosen_partitions(topic, only)?.map(|partition| Cursor { partition, start });
        Ok(Self::new(topic, from.collect(), only.is_some()))
    }

    /// Has it read only these messages, and so only the partitions that can have any.
    pub fn select(mut self, selection: RecordSelection) -> Self {
        if let Some(key) = selection.key.as_ref().filter(|_| !self.is_narrowed) {
            (self.from).retain(|cursor| {
                self.topic
                    .partitions_of(key)
                    .any(|it| it == cursor.partition)
            });
        }
        Self { selection, ..self }
    }

    /// Reads, and gives the pages in the form in which a member gets them.
    pub fn read(&self, stored: &Arc<Stored>, limits: Limits, wait: Duration) -> Pending<Reading> {
        let pages = self.pages(stored, limits, wait);
        pages
            .map_ok(|(from, pages)| Reading::of(from, pages))
            .boxed()
    }

    /// Reads a page for each cursor, among which are those of new partitions.
    pub fn pages(
        &self,
        stored: &Arc<Stored>,
        limits: Limits,
        wait: Duration,
    ) -> Pending<(Vec<Cursor>, Vec<Page>)> {
        let Self {
            mut topic,
            mut from,
            is_narrowed,
            watch,
            selection,
        } = self.clone();
        stored.refresh(&mut topic);
        // A growth may have given the key another partition.
        for partition in selection
            .key
            .iter()
            .filter(|_| !is_narrowed)
            .flat_map(|key| topic.partitions_of(key))
        {
            if let Err(place) = from.binary_search_by_key(&partition, |it| it.partition) {
                from.insert(
                    place,
                    Cursor {
                        partition,
                        start: Start::Earliest,
                    },
                );
            }
        }
        let read = match is_narrowed {
            _ if selection != RecordSelection::default() => stored
                .scan(&topic, from.clone(), selection, (limits, wait))
                .map_ok(|pages| (from, pages))
                .boxed(),
            true => stored
                .fetch(&topic, &from, limits, wait)
                .map_ok(|pages| (from, pages))
                .boxed(),
            false => stored.fetch_growing(&topic, from, limits, wait),
        };
        let Some(watch) = watch else {
            return read;
        };
        let stored = stored.clone();
        Box::pin(async move {
            let (from, mut pages) = read.await?;
            stored.refresh(&mut topic);
            let all = from.iter().map(|it| it.partition).zip(&mut pages);
            try_join_all(
                all.map(|page| stored.keep_watched(&topic, &watch, page))
                    .collect::<Vec<_>>(),
            )
            .await?;
            Ok((from, pages))
        })
    }

    /// Moves it behind a reading.
    pub fn go_on(&mut self, next: &[Position]) {
        self.from = going_on(next);
    }
}

/// The cursors of a read that goes on from these positions.
pub fn going_on(next: &[Position]) -> Vec<Cursor> {
    next.iter().copied().map(Cursor::at).collect()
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
