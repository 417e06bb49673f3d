//! This broker's store through its life: dormant, a member, and perhaps out again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};
use trefoil_log::Lock;

use super::folder::Folder;
use super::member::ClusterNode;
use super::roster::{Roster, View};
use super::wire::{self};
use super::{PATIENCE, is_majority, spawn_until, stopping};
use crate::runner::Runner;
use crate::schema::{Charter, Dismissal, Identity, Reply, Request};
use crate::supervisor::Supervisor;
use crate::{Config, Error, Host, Lease, PeerId, Peers, Pieces, consensus, shard};

/// How long a starting broker keeps its clients waiting for the list of topics.
const READY_TIMEOUT: Duration = Duration::from_secs(4);
const JOIN_INTERVAL: Duration = Duration::from_secs(1);
const RETIRED: &str = "this broker has been removed from the storage cluster; \
    empty its data folder and restart it to let it join again";

#[derive(Clone)]
pub enum LocalState {
    Dormant,
    Member(Arc<ClusterNode>),
    /// For the rest of this run, and why.
    Out(String),
}

/// The locked folder. Whoever changes the stage holds this.
pub type LockedFolder = Option<(Lock, Identity)>;

pub struct Local {
    pub(super) config: Config,
    pub(super) opened: Instant,
    pub(super) folder: Folder,
    pub(super) roster: Arc<Roster>,
    pub(super) stage: watch::Sender<LocalState>,
    pub(super) locked: tokio::sync::Mutex<LockedFolder>,
    /// Lets one of many first creates do the founding.
    pub(super) founder: tokio::sync::Mutex<()>,
    pub leaders: watch::Sender<u64>,
    /// Ends every task.
    pub end: CancellationToken,
    supervisor: Supervisor,
    random: Mutex<fastrand::Rng>,
}

/// What the other stores' cards call for.
enum NextStep {
    Join(Charter),
    Abandon,
    Retire,
    Recover(Charter),
    Rejoin(Dismissal),
    YieldTo(Arc<str>),
}

impl Local {
    pub async fn open(config: Config, host: Arc<dyn Host>) -> Result<Arc<Self>, Error> {
        let roster = Arc::new(Roster::new(host));
        let run = roster.me().id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let seed = config.seed.unwrap_or_else(|| fastrand::u64(..)) ^ run;
        let folder = Folder {
            runner: match config.is_inline {
                true => Runner::inline(),
                false => Runner::threads(),
            },
            disk: config.disk.clone(),
            path: std::path::absolute(&config.data_dir).unwrap_or_else(|_| config.data_dir.clone()),
        };
        // In place, since a dormant store is to start no thread, and nobody is served yet.
        let locked = folder.reopen()?;
        let identity = locked.as_ref().map(|(_, identity)| identity.clone());
        if let Some(Identity { store, .. }) = &identity {
            let path = folder.path.display();
            info!("the data folder {path} holds store {store:016x}");
        }
        let local = Arc::new(Self {
            stage: watch::Sender::new(LocalState::Dormant),
            locked: locked.into(),
            founder: ().into(),
            supervisor: Supervisor::current(),
            opened: Instant::now(),
            leaders: watch::Sender::new(0),
            end: CancellationToken::new(),
            random: fastrand::Rng::with_seed(seed).into(),
            config,
            folder,
            roster,
        });
        if let Some(identity) = identity {
            local.roster.edit_card(|card| card.store = identity.store);
            match identity.charter {
                _ if identity.set_aside_at.is_some() => {
                    let mut locked = local.locked.lock().await;
                    local.rejoin(&mut locked, Dismissal::Replaced).await?;
                }
                _ if identity.is_retired => local.stand_down(RETIRED.to_owned()).await,
                Some(charter) => local.take_part(identity.store, charter).await?,
                None => {}
            }
        }
        spawn_until(&local.end, local.roster.clone().keep_in_touch());
        spawn_until(&local.end, local.clone().live());
        local.roster.host.lease_changed(Lease::Awaited);
        spawn_until(&local.end, local.clone().keep_lease());
        Ok(local)
    }

    /// Never 0.
    pub(super) fn random_id(&self) -> u64 {
        self.random.lock().u64(1..)
    }

    pub fn member(&self) -> Result<Arc<ClusterNode>, Error> {
        match &*self.stage.borrow() {
            LocalState::Member(member) => Ok(member.clone()),
            LocalState::Dormant => Err(Error::Unavailable("storage has not been founded".into())),
            LocalState::Out(reason) => Err(Error::Unavailable(reason.clone())),
        }
    }

    pub fn reachable(&self) -> Vec<(crate::StoreId, crate::RunningStore)> {
        self.roster.reachable()
    }

    pub fn is_dormant(&self) -> bool {
        matches!(*self.stage.borrow(), LocalState::Dormant)
    }

    /// Waits while the store is about to join.
    async fn joined(&self) -> Option<Arc<ClusterNode>> {
        let mut view = self.roster.view.subscribe();
        let is_decided =
            |it: &Arc<View>| it.me.charter.is_some() || it.me.fault.is_some() || it.me.is_out;
        view.wait_for(is_decided).await.ok()?;
        self.member().ok()
    }

    pub async fn ready(self: Arc<Self>) {
        let catch_up = async {
            self.roster.greet_all(false).await;
            if self.is_dormant() && self.roster.view().invitation().is_none() {
                return None;
            }
            let member = self.joined().await?;
            let voters = member.group.status().borrow().voters.clone();
            let up = voters.intersection(&self.roster.view().up()).count();
            // One that has just joined does not know the voters yet.
            if !voters.is_empty() && !is_majority(up, voters.len()) {
                return None;
            }
            member.catch_up().await.ok()
        };
        timeout(READY_TIMEOUT, catch_up).await.ok();
    }

    pub fn answer(
        self: &Arc<Self>,
        from: PeerId,
        mut request: Bytes,
    ) -> BoxFuture<'static, Pieces> {
        // No snapshot, or the stamp could be noted after the store's next run was measured.
        let is_member = (self.roster.view.borrow()).vouch(from, wire::unstamp(&mut request));
        let member = is_member.then(|| self.member().ok()).flatten();
        let (answer, member) = match (request.first(), member) {
            (Some(&consensus::CALL), Some(member)) => (member.consensus.answer(request), member),
            (Some(&shard::CALL), Some(member)) => (member.shards.answer(request), member),
            (_, member) => {
                let local = self.clone();
                return Box::pin(async move {
                    let reply = timeout(PATIENCE, local.reply(from, &request, member)).await;
                    let pieces = |reply: Reply| wire::accept(vec![reply.encode_to_vec().into()]);
                    reply.ok().flatten().map(pieces).unwrap_or_default()
                });
            }
        };
        let synced = member.consensus.synced();
        Box::pin(async move {
            let answer = answer.await;
            wire::accept(wire::stamp(synced.get(), answer))
        })
    }

    /// `member` is given if the caller is a member.
    async fn reply(
        self: Arc<Self>,
        from: PeerId,
        request: &[u8],
        member: Option<Arc<ClusterNode>>,
    ) -> Option<Reply> {
        match Request::parse(request)? {
            Request::Greet(greeting) => {
                if greeting.enrol {
                    // A fault goes back on the card.
                    let local = self.clone();
                    self.detach(async move { local.enrol().await }).await.ok();
                }
                // The caller may have learned of the link first.
                let mut peers = self.roster.peers.clone();
                let is_linked = |peers: &Peers| peers.linked.iter().any(|peer| peer.id == from);
                peers.wait_for(is_linked).await.ok()?;
                let peer = self.roster.linked(from)?;
                self.roster.hear(&peer, greeting);
                Some(Reply {
                    greeting: Some(self.roster.greeting_for(&peer)),
                    ..Reply::default()
                })
            }
            Request::Reach(position) => {
                let member = self.joined().await;
                if let Some(member) = member.filter(|it| it.charter.cluster == position.cluster) {
                    member.reach(position.index).await.ok()?;
                }
                Some(Reply::default())
            }
            request => member?.lead(request).await,
        }
    }

    /// Runs `work` to its end, whether or not the answer is awaited.
    pub fn detach<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> crate::Pending<T> {
        crate::runner::detach(&self.end, self.supervisor.watch(work), stopping)
    }

    async fn live(self: Arc<Self>) {
        let mut view = self.roster.view.subscribe();
        loop {
            let turn = self.next_turn(&view.borrow_and_update());
            match turn {
                Some(turn) => {
                    if self.take(turn).await.is_err() {
                        sleep(JOIN_INTERVAL).await;
                    }
                }
                None if view.changed().await.is_ok() => {}
                None => return,
            }
        }
    }

    fn next_turn(&self, view: &View) -> Option<NextStep> {
        let me = self.roster.peers.borrow().me.id;
        match &view.me.charter {
            _ if view.dismissal > Some(Dismissal::Removed) => view.dismissal.map(NextStep::Rejoin),
            _ if view.me.is_out => None,
            None => view.invitation().cloned().map(NextStep::Join),
            Some(_) if view.later_charter().is_some() => {
                view.later_charter().cloned().map(NextStep::Recover)
            }
            Some(_) if view.dismissal.is_some() => Some(NextStep::Retire),
            Some(charter) if view.never_had_majority(charter) => Some(NextStep::Abandon),
            Some(_) => (view.original(me)).map(|peer| NextStep::YieldTo(peer.address.clone())),
        }
    }

    async fn take(&self, turn: NextStep) -> Result<(), Error> {
        if let NextStep::Join(charter) = turn {
            return self.join(charter).await;
        }
        let mut locked = self.locked.lock().await;
        match turn {
            NextStep::Abandon => {
                self.record(&mut locked, |identity| identity.charter = None)
                    .await?;
                warn!("the founding of storage was cut short, and others have done it since");
                self.roster.edit_card(|card| card.charter = None);
                self.leave(LocalState::Dormant).await;
            }
            NextStep::Retire => {
                self.stand_down(RETIRED.to_owned()).await;
                self.record(&mut locked, |identity| identity.is_retired = true)
                    .await?;
            }
            NextStep::Rejoin(why) => {
                let rejoined = self.rejoin(&mut locked, why).await;
                rejoined.inspect_err(|fault| self.report(fault))?;
            }
            NextStep::YieldTo(address) => {
                let reason = format!(
                    "this broker's data folder is a copy of that of the broker at {}; \
                     empty it and restart this broker to let it join",
                    address.escape_debug()
                );
                self.stand_down(reason).await;
            }
            NextStep::Recover(charter) => self.adopt(&mut locked, charter).await?,
            NextStep::Join(_) => {}
        }
        Ok(())
    }

    async fn stand_down(&self, reason: String) {
        error!("{reason}");
        self.step_out(reason).await;
    }

    pub(super) async fn step_out(&self, reason: String) {
        self.roster.edit_card(|card| card.is_out = true);
        self.leave(LocalState::Out(reason)).await;
    }

    pub(super) async fn leave(&self, next: LocalState) {
        if let LocalState::Member(member) = self.stage.send_replace(next.clone()) {
            member.stop().await;
            // Ahead of the topics, so that the host does not take them for deleted.
            if let LocalState::Out(why) = next {
                self.roster.host.lease_changed(Lease::Denied(why));
            }
            member.withdraw_topics();
            self.leaders.send_modify(|count| *count += 1);
        }
    }

    pub async fn shutdown(&self) {
        let mut locked = self.locked.lock().await;
        if let Ok(member) = self.member() {
            member.hand_over().await;
            member.release_lease().await;
            self.stage
                .send_replace(LocalState::Out(stopping().to_string()));
            member.stop().await;
            let high_water = self.roster.view().high_water.clone();
            high_water.save(&self.folder).await;
        }
        self.stage
            .send_replace(LocalState::Out(stopping().to_string()));
        self.end.cancel();
        *locked = None;
    }
}
