//! What the metadata's leader does: it admits and retires members, and places the shards.

use std::sync::Arc;

use tokio::time::timeout;
use tracing::info;

use super::layout::ids;
use super::member::ClusterNode;
use super::plan::{self, Up};
use super::{PATIENCE, ROUND_INTERVAL};
use crate::StoreId;
use crate::schema::{Admit, Change, Command, MemberRow, Replace, Request};

impl ClusterNode {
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
        let members_up = view.members_up.iter();
        let members_up = members_up.map(|(store, peer)| (store.0, peer.address.clone()));
        members_up.chain([me]).collect()
    }

    async fn govern(&self) -> Option<()> {
        // Whatever the last leader decided counts.
        let applied = *self.group.applied_index().borrow();
        self.reach(applied).await.ok()?;
        let next = || {
            let layout = self.layout();
            let recovery = self
                .charter
                .recovery
                .clone()
                .filter(|it| it.number > layout.recoveries);
            recovery
                .map(Change::Recover)
                .or_else(|| plan::next(&layout, &self.up()))
        };
        while next().is_some() {
            // Without a majority a change would lie in the log, and take effect when it is stale.
            self.reach(self.group.read_index().await.ok()?).await.ok()?;
            self.decide(next()?).await?;
        }

        let (layout, now) = (self.layout(), self.group.status().borrow().voters.clone());
        let voters = plan::voters(&layout, &now, &self.up(), self.id);
        let (needed, done): (Vec<_>, Vec<_>) = layout.members.iter().partition(|member| {
            let votes = voters.contains(&StoreId(member.store));
            !member.is_leaving || layout.holds_anything(member.store) || votes
        });
        let needed: Vec<_> = needed.iter().map(|member| member.store).collect();
        self.group.conform(&voters, &ids(&needed)).await?;
        for member in done {
            self.decide(Change::Retire(member.store)).await?;
        }
        if !self.roster.view().me.can_lead {
            self.abdicate(&self.group).await;
        }
        Some(())
    }

    async fn decide(&self, change: Change) -> Option<()> {
        self.group.status().borrow().leading.then_some(())?;
        let before = self.layout();
        // Not by way of the next leader, who knows better by then.
        let command = Command {
            change: Some(change.clone()),
        };
        let reply = self.lead(Request::Propose(command)).await?;
        (reply.disk_fault.is_none() && reply.outcome.refusal.is_none()).then_some(())?;
        self.reach(reply.index).await.ok()?;
        let name = |member: &MemberRow| {
            let (store, address) = (StoreId(member.store), member.address.escape_debug());
            format!("store {store} at {address}")
        };
        match change {
            Change::Admit(Admit { member, .. }) if before.member(member.store).is_none() => {
                info!("{} has joined the storage cluster", name(&member));
            }
            Change::Replace(Replace { member, former }) => {
                match before.member(member.store) {
                    None => info!("{} has joined the storage cluster", name(&member)),
                    Some(_) => info!("{} is back, and stays", name(&member)),
                }
                if let Some(former) = former.map(StoreId) {
                    info!("store {former} is gone from there, and is retired once it is replaced");
                }
            }
            Change::Retire(store) => info!("store {} is retired", StoreId(store)),
            _ => {}
        }
        Some(())
    }
}
