//! All of MQTT that outlives a connection or spans brokers: takeover, wills, persistent sessions and
//! shared subscriptions.

mod feed;
mod flights;
mod model;
mod peer_wills;
mod presence;
mod registry;
mod reservation;
mod rows;
mod saver;
mod session;
mod shares;
mod subscribing;
mod survey;
mod sweeping;
mod will_delivery;
mod wills;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
pub use model::{
    Ack, Flow, Opening, Publication, QUEUED_IDS, Queued, SHARED_IDS, SessionEvent, Subscription,
    Will,
};
use presence::ClientSlots;
use rows::SweepNotes;
pub use session::Session;
pub use subscribing::Granted;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use trefoil_adapter::mailboxes::Mailboxes;
use trefoil_adapter::model::{BrokerId, Refusal};
use trefoil_adapter::stored::{Pending, after, ready};
use trefoil_adapter::table::{KeyedTable, Rows};
use trefoil_adapter::{Backend, Service, lock};
use wire::{Action, Request};

const SERVICE: Service<Bytes, Bytes> = Service::new("mqtt", "that broker");
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// One broker's part in it.
pub struct Sessions {
    backend: Arc<Backend>,
    presence: Mutex<ClientSlots>,
    /// The peers that know of every connection here.
    introduced: Arc<Mutex<Vec<BrokerId>>>,
    /// Changes when a peer is met, which may be the end of a split.
    reunions: watch::Sender<()>,
    room_for_wills: Semaphore,
    /// Whether storage is known to be founded.
    founded: watch::Sender<bool>,
    mailboxes: Arc<Mailboxes>,
    rows: KeyedTable,
    notes: Arc<Mutex<SweepNotes>>,
}

impl Sessions {
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        let this = Arc::new(Self {
            presence: Mutex::default(),
            introduced: Arc::default(),
            reunions: watch::Sender::new(()),
            room_for_wills: Semaphore::new(wills::ALL_WAITING_BYTES),
            founded: watch::Sender::new(false),
            mailboxes: Mailboxes::new(backend.stored.clone()),
            rows: KeyedTable::new(
                backend.stored.clone(),
                &SERVICE,
                "mqtt/sessions",
                "persistent sessions",
            ),
            notes: Arc::default(),
            backend,
        });
        this.backend.hub.serve(&SERVICE, &this, |this, _, request| {
            let action = wire::decode(request)
                .and_then(|it: Request| it.action.ok_or_else(wire::unreadable));
            after(action, |it| this.answer(it))
        });
        this.backend.hub.spawn(this.clone().watch_peers());
        this.backend.hub.spawn(this.clone().keep_sweeping());
        this
    }

    fn answer(&self, action: Action) -> Pending<Bytes> {
        match action {
            Action::Claim(claims) => self.hear_claims(claims),
            Action::Settle(claim) => {
                self.presence().peer_wills.settle(&claim);
                ready(Ok(Bytes::new()))
            }
            Action::Open(it) => self.submit(|rows, notes| registry::open(rows, notes, it)),
            Action::Save(it) => self.submit(|rows, _| registry::save(rows, it)),
            Action::Discard(it) => {
                self.submit(move |rows, notes| Ok(registry::discard(rows, notes, &it)))
            }
            Action::Edit(it) => self.submit(|rows, notes| registry::edit(rows, notes, it)),
            Action::KeepWill(it) => self.submit(move |rows, _| registry::keep_will(rows, &it)),
            Action::FindWill(it) => self.submit(move |rows, _| Ok(registry::find_will(rows, &it))),
            Action::ForgetWill(it) => {
                self.submit(move |rows, _| Ok(registry::forget_will(rows, &it)))
            }
        }
    }

    fn submit(
        &self,
        work: impl FnOnce(&mut Rows, &mut SweepNotes) -> Result<Bytes, Refusal> + Send + 'static,
    ) -> Pending<Bytes> {
        let notes = self.notes.clone();
        self.rows
            .submit(Box::new(move |rows| work(rows, &mut lock(&notes))))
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
            if !*self.founded.borrow() && self.backend.stored.is_founded() {
                self.founded.send_replace(true);
            }
        }
    }
}
