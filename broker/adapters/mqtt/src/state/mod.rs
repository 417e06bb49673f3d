//! All of MQTT that outlives a connection or spans brokers: takeover, wills, retained messages and
//! persistent sessions.

mod bindings;
mod feed;
mod model;
mod peer_wills;
mod presence;
mod registry;
mod retained;
mod saver;
mod session;
mod subscribing;
mod wills;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
pub use model::{Ack, Event, LAST_QUEUED_ID, Opening, Publication, Queued, Subscription, Will};
use presence::ClientSlots;
pub use retained::RetainedPage;
pub use session::Session;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tracing::debug;
use trefoil_adapter::model::BrokerId;
use trefoil_adapter::stored::{Pending, after, ready};
use trefoil_adapter::table::{self, Rows, Table};
use trefoil_adapter::{Backend, Service, lock};
use wire::{Action, Request};

const SERVICE: Service<Bytes, Bytes> = Service::new("mqtt", "that broker");
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// Also long enough for a broker that has just started to link to all that are alive.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// One broker's part in it.
pub struct Sessions {
    backend: Arc<Backend>,
    presence: Mutex<ClientSlots>,
    /// The peers that know of every connection here.
    introduced: Arc<Mutex<Vec<BrokerId>>>,
    /// Changes when a peer is met, which may be the end of a split.
    reunions: watch::Sender<()>,
    room_for_wills: Semaphore,
    retained: Table,
    rows: Table,
}

impl Sessions {
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        let table = |name, what| Table::new(backend.stored.clone(), &SERVICE, name, what);
        let this = Arc::new(Self {
            presence: Mutex::default(),
            introduced: Arc::default(),
            reunions: watch::Sender::new(()),
            room_for_wills: Semaphore::new(wills::ALL_WAITING_BYTES),
            retained: table("mqtt/retained", "retained messages"),
            rows: table("mqtt/sessions", "persistent sessions"),
            backend,
        });
        this.backend.hub.serve(&SERVICE, &this, |this, _, request| {
            let action = wire::decode(request)
                .and_then(|it: Request| it.action.ok_or_else(wire::unreadable));
            after(action, |it| this.answer(it))
        });
        this.backend.hub.spawn(this.clone().watch_peers());
        this.backend.hub.spawn(this.clone().sweep());
        this
    }

    fn answer(&self, action: Action) -> Pending<Bytes> {
        let (retained, sessions) = (&self.retained, &self.rows);
        match action {
            Action::Claim(claims) => self.hear_claims(claims),
            Action::Settle(claim) => {
                self.presence().peer_wills.settle(&claim);
                ready(Ok(Bytes::new()))
            }
            Action::Retain(it) => {
                let limit = self.backend.hub.config.total_retained_bytes;
                retained.submit(Box::new(move |rows| retained::put(rows, it, limit)))
            }
            Action::Scan(it) => {
                retained.submit(Box::new(move |rows| Ok(retained::scan(rows, &it))))
            }
            Action::Open(it) => sessions.submit(Box::new(|rows| registry::open(rows, it))),
            Action::Save(it) => sessions.submit(Box::new(|rows| registry::save(rows, it))),
            Action::Discard(it) => {
                sessions.submit(Box::new(move |rows| Ok(registry::discard(rows, &it))))
            }
        }
    }

    fn presence(&self) -> MutexGuard<'_, ClientSlots> {
        lock(&self.presence)
    }

    /// The peers that are not lost.
    fn peers(&self) -> Vec<BrokerId> {
        self.backend.hub.members().peers().collect()
    }

    async fn watch_peers(self: Arc<Self>) {
        loop {
            sleep(WATCH_INTERVAL).await;
            let members = self.backend.hub.members();
            lock(&self.introduced).retain(|&id| members.peers().any(|peer| peer == id));
            for peer in members.serving() {
                if !lock(&self.introduced).contains(&peer) {
                    lock(&self.introduced).push(peer);
                    self.introduce(peer, true);
                }
            }
            self.inherit_wills();
        }
    }

    /// Removes what has expired from the tables whose home is here.
    async fn sweep(self: Arc<Self>) {
        let mut start = Bytes::new();
        loop {
            sleep(SWEEP_INTERVAL).await;
            if self.retained.epoch().is_some() {
                let work = move |rows: &mut Rows| Ok(retained::sweep(rows, start));
                start = (self.retained.submit(Box::new(work)).await).unwrap_or_default();
            }
            if self.rows.epoch().is_some()
                && let Err(why) = Box::pin(self.sweep_sessions()).await
            {
                debug!("expired MQTT sessions stay for now: {why}");
            }
        }
    }
}
