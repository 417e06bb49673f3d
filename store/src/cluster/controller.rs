//! What the metadata's leader does: it admits and retires members, and places the shards.

use std::sync::Arc;

use tokio::time::timeout;
use tracing::info;

use super::layout::ids;
use super::member::Member;
use super::metadata::Change;
use super::plan::{self, Up};
use super::{PATIENCE, ROUND_INTERVAL};
use crate::StoreId;

impl Member {
    pub(super) async fn control(self: Arc<Self>) {
        self.open_election(&self.group, &self.charter.founders())
            .await;
        let mut status = self.group.status();
        let (mut layout, mut view) = (self.layout.subscribe(), self.roster.view.subscribe());
        while status.wait_for(|status| status.leading).await.is_ok() {
            timeout(PATIENCE, self.govern()).await.ok();
            let news = async {
                tokio::select! {
                    biased;
                    _ = layout.changed() => {}
                    _ = view.changed() => {}
                }
            };
            timeout(ROUND_INTERVAL, news).await.ok();
        }
    }

    pub(super) fn up(&self) -> Up {
        let me = (self.id.0, self.roster.me().address);
        let view = self.roster.view();
        let fellows = view.fellows.iter();
        let fellows = fellows.map(|(store, peer)| (store.0, peer.address.clone()));
        fellows.chain([me]).collect()
    }

    async fn govern(&self) -> Option<()> {
        // Whatever the last leader decided counts.
        let applied = *self.group.applied_index().borrow();
        self.reach(applied).await.ok()?;
        while let Some(change) = plan::next(&self.layout(), &self.up()) {
            self.decide(change).await?;
        }

        let (layout, now) = (self.layout(), self.group.status().borrow().voters.clone());
        let voters = plan::voters(&layout, &now, &self.up(), self.id);
        let (needed, done): (Vec<_>, Vec<_>) = (layout.members.iter())
            .partition(|seat| !seat.is_leaving || layout.holds_anything(seat.store));
        let needed: Vec<_> = needed.iter().map(|seat| seat.store).collect();
        self.group.conform(&voters, &ids(&needed)).await?;
        for seat in done {
            self.decide(Change::Retire(seat.store)).await?;
        }
        if !self.roster.view().me.can_lead {
            self.abdicate(&self.group).await;
        }
        Some(())
    }

    async fn decide(&self, change: Change) -> Option<()> {
        self.group.status().borrow().leading.then_some(())?;
        let before = self.layout();
        self.change(change.clone()).await.ok()?;
        match change {
            Change::Admit(admit) if before.seat(admit.seat.store).is_none() => {
                let (store, address) =
                    (StoreId(admit.seat.store), admit.seat.address.escape_debug());
                info!("store {store} at {address} has joined the storage cluster");
            }
            Change::Retire(store) => info!("store {} is retired", StoreId(store)),
            _ => {}
        }
        Some(())
    }
}
