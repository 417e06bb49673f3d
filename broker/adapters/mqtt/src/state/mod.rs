//! All of MQTT that outlives a connection or spans brokers: takeover, wills, retained messages and
//! persistent sessions.

mod feed;
mod ledger;
mod model;
mod presence;
mod registry;
mod retained;
mod session;
mod subscribing;
mod wills;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
pub use model::{Ack, Event, LAST_QUEUED_ID, Letter, Opening, Queued, Subscription, Will};
use presence::Presence;
pub use retained::RetainedPage;
pub use session::Session;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::sleep;
use tracing::debug;
use trefoil_adapter::Backend;
use trefoil_adapter::Service;
use trefoil_adapter::lock;
use trefoil_adapter::model::{BrokerId, Refusal};
use trefoil_adapter::stored::Pending;
use trefoil_adapter::table::{self, Rows, Table};
use wire::{Action, Request};

const SERVICE: Service = Service {
    name: "mqtt",
    server: "that broker",
};
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// Also long enough for a broker that has just started to link to all that are alive.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// One broker's part in it.
pub struct Sessions {
    backend: Arc<Backend>,
    presence: Mutex<Presence>,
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
        let table = |name, what| Table::new(backend.stored.clone(), SERVICE, name, what);
        let this = Arc::new(Self {
            presence: Mutex::default(),
            introduced: Arc::default(),
            reunions: watch::Sender::new(()),
            room_for_wills: Semaphore::new(wills::ALL_WAITING_BYTES),
            retained: table("mqtt/retained", "retained messages"),
            rows: table("mqtt/sessions", "persistent sessions"),
            backend,
        });
        this.backend.hub.serve(SERVICE, &this, |this, _, request| {
            let action = wire::decode::<Request>(request)
                .ok()
                .and_then(|it| it.action);
            let answer = action.map_or_else(|| done(Err(wire::unreadable())), |it| this.answer(it));
            answer.map(|answer| Ok(vec![answer?])).boxed()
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
                self.presence().testaments.settle(&claim);
                done(Ok(Bytes::new()))
            }
            Action::Retain(it) => retained.submit(Box::new(|rows| retained::put(rows, it))),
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

    fn presence(&self) -> MutexGuard<'_, Presence> {
        lock(&self.presence)
    }

    /// The peers that are not lost.
    fn peers(&self) -> Vec<BrokerId> {
        self.backend.hub.members().peers().collect()
    }

    /// Runs `work` to its end, whether or not anybody waits for it.
    fn detach<T: Send + 'static>(&self, work: Pending<T>) -> Pending<T> {
        let (reply, answer) = oneshot::channel();
        (self.backend.hub).spawn(work.map(|outcome| drop(reply.send(outcome))));
        (answer.map(|answer| answer.unwrap_or(Err(Refusal::ShuttingDown)))).boxed()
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
            if self.retained.is_here() {
                let work = move |rows: &mut Rows| Ok(retained::sweep(rows, start));
                start = (self.retained.submit(Box::new(work)).await).unwrap_or_default();
            }
            if self.rows.is_here()
                && let Err(why) = Box::pin(self.sweep_sessions()).await
            {
                debug!("expired MQTT sessions stay for now: {why}");
            }
        }
    }
}

fn done<T: Send + 'static>(outcome: Result<T, Refusal>) -> Pending<T> {
    std::future::ready(outcome).boxed()
}
