//! The lease by which a broker can show that it knows every topic and definition.
//!
//! A member asks the metadata's leader how far the log is committed, and catches up with that. It
//! then holds a lease, counted from when it asked. A change is answered only once every store that
//! may hold an older lease has applied it, or that lease has run out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::founding::REDIAL_TIME;
use super::grants::{DURATION, WAITED_OUT};
use super::is_majority;
use super::local::{Local, LocalState};
use super::member::ClusterNode;
use crate::Lease;
use crate::schema::{Holder, Reply, Request};

pub(super) const RIVAL: &str =
    "this broker's data folder belongs to another storage cluster than its peers' do";
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);

impl Local {
    /// Keeps the host told of its lease.
    pub(super) async fn keep_lease(self: Arc<Self>) {
        let (mut stage, host) = (self.stage.subscribe(), &self.roster.host);
        loop {
            let now = stage.borrow_and_update().clone();
            let keeping = async {
                match now {
                    LocalState::Dormant => self.do_without_lease().await,
                    LocalState::Member(member) => member.keep_renewing().await,
                    LocalState::Out(why) => host.lease_changed(Lease::Denied(why)),
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = stage.changed() => host.lease_changed(Lease::Awaited),
                () = keeping => {}
            }
        }
    }

    /// While nobody is known to have founded storage, there is nothing to know.
    async fn do_without_lease(&self) {
        let (mut view, host) = (self.roster.view.subscribe(), &self.roster.host);
        let (mut was_linked, mut end) = (false, Instant::now() + DURATION);
        let mut has_met_peer = false;
        loop {
            let count = || {
                let peers = self.roster.peers.borrow();
                (peers.linked.len() + 1, peers.known)
            };
            // The others may have founded it while this broker stood still.
            if Instant::now() >= end && count().1 > 1 {
                sleep(REDIAL_TIME).await;
                was_linked = false;
            }
            let (linked, known) = count();
            let may_be_called = known == 1 && self.opened.elapsed() < REDIAL_TIME;
            let is_linked = is_majority(linked, known) && !may_be_called;
            if is_linked && !was_linked {
                self.roster.greet_all(false).await;
            }
            (was_linked, end) = (is_linked, Instant::now() + DURATION);
            let lease = {
                let view = view.borrow_and_update();
                match (view.invitation(), &view.me.fault) {
                    (Some(_), Some(fault)) => Lease::Denied(fault.clone()),
                    (Some(_), None) => Lease::Awaited,
                    (None, _) if may_be_called => Lease::Awaited,
                    (None, _) if is_linked => Lease::Held(end),
                    (None, _) => Lease::Presumed(end),
                }
            };
            // Any member of a cluster would have invited this broker.
            has_met_peer |= linked > 1;
            let is_invited = view.borrow().invitation().is_some();
            host.accounts_awaited(is_invited || (known > 1 && !has_met_peer));
            host.lease_changed(lease);
            (timeout_at(Instant::now() + RENEWAL_INTERVAL, view.changed()).await).ok();
        }
    }
}

impl ClusterNode {
    async fn keep_renewing(&self) {
        let mut view = self.roster.view.subscribe();
        loop {
            tokio::select! {
                biased;
                _ = view.wait_for(|view| view.has_rival()).map(drop) => {}
                () = self.renew_for_ever() => {}
            }
            // Its durable subscriptions are not known here, and this may be the wrong folder.
            self.tell_host(Lease::Denied(RIVAL.to_owned()));
            view.wait_for(|view| !view.has_rival()).await.ok();
            self.tell_host(Lease::Awaited);
        }
    }

    async fn renew_for_ever(&self) {
        loop {
            let asked = Instant::now();
            let is_wanted = !*self.leases.is_released.lock();
            if is_wanted && self.consult(Request::Lease(self.id.0)).await.is_ok() {
                self.shards.note_current(asked + DURATION);
                self.tell_host(Lease::Held(asked + DURATION));
            }
            sleep_until(asked + RENEWAL_INTERVAL).await;
        }
    }

    pub(super) fn tell_host(&self, lease: Lease) {
        let is_released = self.leases.is_released.lock();
        let lease = self
            .sealed
            .lock()
            .map_or(lease, |why| Lease::Denied(why.into()));
        if !*is_released {
            self.roster.host.lease_changed(lease);
        }
    }

    /// Gives the lease up for good, so that no change waits for a broker that has stopped in order.
    pub(super) async fn release_lease(&self) {
        *self.leases.is_released.lock() = true;
        self.roster.host.lease_changed(Lease::Awaited);
        // Otherwise it runs out.
        let _ = timeout(RELEASE_TIMEOUT, self.consult(Request::Release(self.id.0))).await;
    }

    pub(super) fn forget_lease(&self, store: u64) {
        self.with_grants(|ends| ends.remove(&store));
    }

    /// As the leader, notes a lease that starts with the next read index. Only members get one.
    pub(super) fn grant_lease(&self, store: u64) -> Option<()> {
        self.layout.borrow().member(store)?;
        self.with_grants(|ends| ends.insert(store, Instant::now() + WAITED_OUT));
        Some(())
    }

    /// As the leader: the leases that have not run out.
    pub(super) fn lease_holders(&self) -> Vec<Holder> {
        let now = Instant::now();
        self.with_grants(|ends| {
            ends.retain(|_, end| *end > now);
            let holder = |(&store, &end): (&u64, &Instant)| Holder {
                store,
                left_ms: (end - now).as_millis() as u64,
            };
            ends.iter().map(holder).collect()
        })
    }

    /// A new leader does not know what the last one granted, and so assumes the most.
    fn with_grants<T>(&self, act: impl FnOnce(&mut BTreeMap<u64, Instant>) -> T) -> T {
        let term = self.group.status().borrow().term;
        let holders = self.possible_holders();
        let mut granted = self.leases.granted.lock();
        if granted.term != term {
            let end = Instant::now() + WAITED_OUT;
            let ends = holders.into_iter().map(|store| (store, end));
            (granted.term, granted.ends) = (term, ends.collect());
        }
        act(&mut granted.ends)
    }

    fn possible_holders(&self) -> Vec<u64> {
        let layout = self.layout.borrow();
        let is_recent = self.leases.granted.lock().retired_end > Some(Instant::now());
        let members = layout.members.iter().map(|member| member.store);
        let retired = layout.retired.iter().copied().filter(|_| is_recent);
        members.chain(retired).collect()
    }

    /// Waits until every linked broker has come as far as `index`, and no other has a lease.
    pub(super) async fn enforce(&self, index: u64) {
        let latest_end = Instant::now() + WAITED_OUT;
        let mut told: BTreeSet<_> = self.spread(index).await;
        told.insert(self.id.0);
        if !self.possible_holders().iter().all(|it| told.contains(it)) {
            let end = match timeout_at(latest_end, self.consult(Request::Holders(()))).await {
                Ok(Ok(Reply { holders, .. })) => {
                    let others = holders.iter().filter(|it| !told.contains(&it.store));
                    let left_ms = others.map(|it| it.left_ms).max().unwrap_or(0);
                    Instant::now() + Duration::from_millis(left_ms)
                }
                _ => latest_end,
            };
            sleep_until(end.min(latest_end)).await;
        }
        self.leases.floor.fetch_max(index, Relaxed);
    }

    /// As [`Self::enforce`], for all that the host has been told of.
    pub async fn enforce_known(&self) {
        let version = self.version();
        if self.leases.floor.load(Relaxed) < version {
            self.enforce(version).await;
        }
    }
}
