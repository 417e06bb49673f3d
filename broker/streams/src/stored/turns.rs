//! Keeps the copies of one publisher's appends in order, though the appends end in any.

use std::sync::{Arc, Mutex};

use tokio_util::sync::{CancellationToken, DropGuard};
use trefoil_core::locking::lock;
use trefoil_core::model::{Map, StoredTopic, TopicId};

/// A publisher, and a memory topic. An append there can wait long, and so holds up no other's copies.
type TurnKey = (Arc<str>, Option<TopicId>);

/// For each line, how many are in it, and what is cancelled once the last has had its turn.
#[derive(Default)]
pub struct KeyTurns(Arc<Mutex<Map<TurnKey, (usize, CancellationToken)>>>);

/// The next in the line goes on when this is dropped.
pub struct Turn {
    all: KeyTurns,
    line: TurnKey,
    _done: DropGuard,
}

impl KeyTurns {
    /// The place in the line is taken before this returns.
    pub fn take_turn(
        &self,
        publisher: &Arc<str>,
        topic: &StoredTopic,
    ) -> impl Future<Output = Turn> + use<> {
        let line = (
            publisher.clone(),
            (!topic.is_durable).then(|| topic.id.clone()),
        );
        let (mut all, done) = (lock(&self.0), CancellationToken::new());
        let (count, last) = all.entry(line.clone()).or_default();
        let before = Some(std::mem::replace(last, done.clone())).filter(|_| *count > 0);
        *count += 1;
        let turn = Turn {
            all: Self(self.0.clone()),
            line,
            _done: done.drop_guard(),
        };
        async move {
            if let Some(before) = before {
                before.cancelled().await;
            }
            turn
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut all = lock(&self.all.0);
        all[&self.line].0 -= 1;
        if all[&self.line].0 == 0 {
            all.swap_remove(&self.line);
        }
    }
}
