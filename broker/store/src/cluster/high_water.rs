//! How far each member's write-ahead log is known to have been synced.
//!
//! A store that starts with less than that runs on an older copy of its folder. It has forgotten
//! what it confirmed, so it must not vote.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::folder::Folder;
use crate::schema::{Card, Marks};

const SAVE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct HighWater(Arc<Mutex<HighWaterState>>);

#[derive(Default)]
struct HighWaterState {
    marks: Marks,
    is_unsaved: bool,
}

impl HighWater {
    pub fn note(&self, card: &Card, synced: u64) {
        let state = &mut *self.0.lock();
        let mark = state.marks.by_store.entry(card.store).or_default();
        if synced > mark.synced {
            (mark.synced, mark.started_ns) = (synced, card.started_ns);
            state.is_unsaved = true;
        }
    }

    pub fn is_outdated(&self, card: &Card) -> bool {
        let mark = self.0.lock().marks.by_store.get(&card.store).copied();
        mark.is_some_and(|it| it.started_ns != card.started_ns && it.synced > card.opened_at)
    }

    /// The marks are only evidence against others, so a store can start without them.
    pub async fn load(&self, folder: &Folder) {
        let marks = folder.run(Folder::read_marks).await;
        let marks = marks.inspect_err(|error| tracing::warn!("{error}; it is made anew"));
        self.0.lock().marks = marks.ok().flatten().unwrap_or_default();
    }

    pub async fn save(&self, folder: &Folder) {
        let marks = {
            let mut state = self.0.lock();
            std::mem::take(&mut state.is_unsaved).then(|| state.marks.clone())
        };
        if let Some(marks) = marks {
            let saved = folder.run(move |it| it.write_marks(&marks)).await;
            self.0.lock().is_unsaved |= saved.is_err();
        }
    }

    pub async fn keep_saved(self, folder: Folder) {
        loop {
            sleep(SAVE_INTERVAL).await;
            self.save(&folder).await;
        }
    }
}
