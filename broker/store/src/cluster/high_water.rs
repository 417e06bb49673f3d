//! How far each fellow's write-ahead log is known to have been synced.
//!
//! A store that starts with less than that runs on an older copy of its folder. It has forgotten
//! what it confirmed, so it must not vote.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prost::Message;
use tokio::time::sleep;

use super::folder::Folder;
use super::wire::Card;
use crate::runner::Runner;

const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// These are stored.
#[derive(Clone, PartialEq, Message)]
pub struct Marks {
    #[prost(btree_map = "fixed64, message", tag = "1")]
    by_store: BTreeMap<u64, Mark>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Mark {
    #[prost(uint64, tag = "1")]
    synced: u64,
    /// Of the run that came so far.
    #[prost(int64, tag = "2")]
    started_ns: i64,
}

#[derive(Clone, Default)]
pub struct HighWater(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    marks: Marks,
    is_unsaved: bool,
}

impl HighWater {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, card: &Card, synced: u64) {
        let state = &mut *self.state();
        let mark = state.marks.by_store.entry(card.store).or_default();
        if synced > mark.synced {
            (mark.synced, mark.started_ns) = (synced, card.started_ns);
            state.is_unsaved = true;
        }
    }

    pub fn is_outdated(&self, card: &Card) -> bool {
        let mark = self.state().marks.by_store.get(&card.store).copied();
        mark.is_some_and(|it| it.started_ns != card.started_ns && it.synced > card.opened_at)
    }

    /// The marks are only evidence against others, so a store can start without them.
    pub async fn load(&self, folder: &Folder, runner: &Runner) {
        let folder = folder.clone();
        let marks = runner.run(move || folder.read_marks()).await;
        let marks = marks.inspect_err(|error| tracing::warn!("{error}; it is made anew"));
        self.state().marks = marks.ok().flatten().unwrap_or_default();
    }

    pub async fn save(&self, folder: &Folder, runner: &Runner) {
        let marks = {
            let mut state = self.state();
            std::mem::take(&mut state.is_unsaved).then(|| state.marks.clone())
        };
        if let (Some(marks), folder) = (marks, folder.clone()) {
            let saved = runner.run(move || folder.write_marks(&marks)).await;
            self.state().is_unsaved |= saved.is_err();
        }
    }

    pub async fn keep_saved(self, folder: Folder, runner: Runner) {
        loop {
            sleep(SAVE_INTERVAL).await;
            self.save(&folder, &runner).await;
        }
    }
}
