//! Several partitions' messages as one list, in the order of their times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use trefoil_adapter::groups::{Position, Reading};

use super::message::StoredMessage;

/// The oldest `limit` messages, and where to read on so that none is skipped.
///
/// The list also ends with the last message of a partition in `unfinished`, whose log has more:
/// those may be older than what the other partitions still offer.
pub fn by_time<'a>(
    reading: &'a Reading,
    limit: usize,
    unfinished: &[u32],
) -> (Vec<StoredMessage<'a>>, Vec<Position>) {
    let mut deliveries = BTreeMap::<_, Vec<_>>::new();
    for delivery in &reading.deliveries {
        let partition = deliveries.entry(delivery.partition).or_default();
        partition.push(delivery);
    }
    let queues = deliveries.into_values();
    let mut queues: Vec<_> = queues
        .map(|all| all.into_iter().flat_map(StoredMessage::all).peekable())
        .collect();
    let fronts = queues.iter_mut().enumerate();
    let mut fronts: BinaryHeap<_> = fronts
        .filter_map(|(index, queue)| Some(Reverse((queue.peek()?.content.timestamp, index))))
        .collect();
    let mut messages = Vec::new();
    while messages.len() < limit
        && let Some(Reverse((_, index))) = fronts.pop()
        && let Some(message) = queues[index].next()
    {
        let partition = message.partition;
        messages.push(message);
        match queues[index].peek() {
            Some(next) => fronts.push(Reverse((next.content.timestamp, index))),
            None if unfinished.contains(&partition) => break,
            None => {}
        }
    }
    let mut next: BTreeMap<_, _> = reading.next.iter().copied().collect();
    for unread in queues.iter_mut().filter_map(Iterator::next) {
        next.insert(unread.partition, unread.offset);
    }
    (messages, next.into_iter().collect())
}
