//! Brokers that start with another folder than the one that the cluster counts on.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{error, warn};

use super::local::{Local, LockedFolder};
use super::member::ClusterNode;
use super::{is_majority, plan, stopping};
use crate::schema::{Dismissal, Identity};
use crate::{Error, StoreId};

/// A hindrance is told once it has lasted this long, since links come up one by one.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

impl Local {
    /// Sets the folder's store aside, and joins as a new one. After a failure it goes on from there.
    pub(super) async fn rejoin(
        &self,
        locked: &mut LockedFolder,
        why: Dismissal,
    ) -> Result<(), Error> {
        let identity =
            |locked: &LockedFolder| locked.as_ref().map(|it| it.1.clone()).ok_or_else(stopping);
        let old = identity(locked)?;
        if old.store == self.roster.view().me.store {
            let why = match why {
                Dismissal::Outdated => "is an older copy of itself",
                Dismissal::Replaced | Dismissal::Removed => "has been replaced by another",
            };
            let (store, path) = (StoreId(old.store), self.folder.path.display());
            let why = format!("store {store} in the data folder {path} {why}");
            self.step_out(format!("{why}, so this broker is joining afresh"))
                .await;
            let now = self.roster.host.unix_ns() / 1_000_000_000;
            self.record(locked, |it| _ = it.set_aside_at.get_or_insert(now))
                .await?;
            let old = identity(locked)?;
            let aside = self.folder.run(move |it| it.set_aside(&old)).await?;
            let (store, later) = (
                self.random_id(),
                self.roster.view().later_charter().cloned(),
            );
            let renew = |identity: &mut Identity| {
                *identity = Identity {
                    store,
                    charter: later.or(identity.charter.take()),
                    ..Identity::default()
                }
            };
            self.record(locked, renew).await?;
            warn!(
                "{why}; this broker joins afresh, and has set the old files aside in {}, \
                 which you may delete once `trefoil cluster` shows all well",
                aside.display()
            );
        }
        let new = identity(locked)?;
        self.take_part(new.store, new.charter.ok_or_else(stopping)?)
            .await
    }
}

impl ClusterNode {
    /// Says why brokers with empty folders are kept waiting: at the members, and at those brokers.
    pub(super) async fn report_waiting(self: Arc<Self>) {
        let mut last = None;
        loop {
            sleep(LOOK_INTERVAL).await;
            let is_admitted = self.layout.borrow().member(self.id.0).is_some();
            let now = match is_admitted {
                true => self.find_hindrance(),
                false => {
                    let view = self.roster.view();
                    let mut cards = view.members_up.values().flat_map(|it| view.card_of(it.id));
                    cards.find_map(|card| card.hindrance.clone())
                }
            };
            if std::mem::replace(&mut last, now.clone()) != now {
                continue;
            }
            if self.hindrance.send_replace(now.clone()) != now {
                now.iter().for_each(|hindrance| error!("{hindrance}"));
            }
            (self.roster).edit_card(|card| card.hindrance = now.filter(|_| is_admitted));
        }
    }

    fn find_hindrance(&self) -> Option<String> {
        let (layout, up) = (self.layout(), self.up());
        let voters = self.group.status().borrow().voters.clone();
        let present = voters.iter().filter(|it| up.contains_key(&it.0)).count();
        let displaced = plan::displaced(&layout, &up);
        let can_go_on = is_majority(present, voters.len()) && plan::may_replace(&layout, &up);
        if displaced.is_empty() || can_go_on {
            return None;
        }
        let mut names = Vec::from_iter(
            displaced
                .into_iter()
                .map(|it| (it.address.escape_debug(), StoreId(it.store)))
                .map(|(address, store)| format!("{address} (store {store})")),
        );
        names.sort();
        Some(format!(
            "brokers have started without their stores, and wait: {}. A store is replaced only \
             while all others are up, and are a majority. Restart each broker with the data folder \
             that it had before (see its working folder and --data-dir); if that is lost for good, \
             run `trefoil cluster remove STORE`, or without a majority `trefoil cluster recover`",
            names.join(", ")
        ))
    }
}
