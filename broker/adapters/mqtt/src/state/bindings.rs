//! The bindings that fill a persistent session's queue.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_adapter::model::{
    Binding, Definition, Edit, Filter, Principal, Refusal, StoredTopic, Subject, TopicId,
};
use trefoil_adapter::stored::Stored;

use super::feed::is_queued;
use super::registry::queue_id;
use super::saver::RowSaver;
use super::table;

/// Beyond this a queue drops its oldest messages.
const QUEUE_BYTES: u64 = 64 << 20;

/// Makes the bindings agree with the row, and answers the queue if there is one.
pub async fn bind(
    stored: &Stored,
    saver: &RowSaver,
    maker: Option<Arc<str>>,
) -> Result<Option<StoredTopic>, Refusal> {
    let (target, mut wanted) = {
        let row = saver.row();
        let queued = row.subscriptions.iter().filter(|it| is_queued(it));
        let sources = queued.map(|it| TopicId::or_pattern(it.filter.as_bytes()));
        let sources: BTreeSet<_> = sources.collect::<Result<_, _>>()?;
        (queue_id(row.lease.queue), sources)
    };
    let find = || stored.hub.stored_topic(&target);
    if find().is_none() {
        if wanted.is_empty() {
            return Ok(None);
        }
        table::create(stored, &target, Some(QUEUE_BYTES)).await?;
    }
    let mut removals = Vec::new();
    for bound in stored.bindings_to(&target) {
        if !(bound.binding()).is_some_and(|it| it.maker == maker && wanted.remove(&it.source)) {
            removals.push(Edit::Remove(bound.subject));
        }
    }
    let additions = Vec::from_iter(wanted.into_iter().map(|source| {
        let binding = Binding {
            target: target.clone(),
            source,
            filter: Filter::All,
            label: Bytes::new(),
            maker: maker.clone(),
        };
        Edit::Set(Definition {
            subject: Subject::Binding(Arc::new(binding)),
            value: Bytes::new(),
            is_durable: true,
        })
    }));
    // In this order, so that there is no gap where a binding only gets its maker.
    for edits in [additions, removals] {
        if !edits.is_empty() {
            stored.define(&Principal::own(), edits).await?;
        }
    }
    let unknown =
        || Refusal::Unavailable("this broker has not heard of the session's queue".into());
    find().map(Some).ok_or_else(unknown)
}
