//! Keeps every linked broker told of who this store is.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use trefoil_proto::backoff::Backoff;

use super::roster::{Roster, View};
use super::wire::{self};
use super::{CALL_TIMEOUT, RETRY_INTERVAL, spawn_until};
use crate::schema::{Reply, Request};
use crate::{Lane, PeerId, RunningStore};

impl Roster {
    /// Calls a linked broker, whether or not it is a member.
    pub async fn ask(&self, peer: PeerId, request: Request) -> Option<Reply> {
        let answer = self.host.call(peer, Lane::Urgent, request.into_pieces());
        Reply::parse(wire::accepted(answer.await).ok()?)
    }

    /// Exchanges cards with every linked broker that answers.
    pub async fn greet_all(&self, enrol: bool) {
        let linked = self.peers.borrow().linked.clone();
        join_all(linked.iter().map(|peer| self.greet(peer, enrol))).await;
    }

    async fn greet(&self, peer: &RunningStore, enrol: bool) -> Option<()> {
        let mut greeting = self.greeting_for(peer);
        greeting.enrol = enrol;
        let reply = timeout(CALL_TIMEOUT, self.ask(peer.id, Request::Greet(greeting))).await;
        let greeting = reply.ok()??.greeting?;
        self.hear(&self.linked(peer.id)?, greeting);
        Some(())
    }

    /// Follows the links for ever.
    pub async fn keep_in_touch(self: Arc<Self>) {
        let (mut peers, mut tasks) = (self.peers.clone(), BTreeMap::new());
        loop {
            let linked = peers.borrow_and_update().linked.clone();
            self.forget_unlinked();
            tasks.retain(|id, _| linked.iter().any(|peer| peer.id == *id));
            for peer in linked {
                tasks.entry(peer.id).or_insert_with(|| {
                    let end = CancellationToken::new();
                    spawn_until(&end, self.clone().keep_greeting(peer));
                    end.drop_guard()
                });
            }
            if peers.changed().await.is_err() {
                return;
            }
        }
    }

    /// A store that has nothing to tell makes no call and sets no timer.
    async fn keep_greeting(self: Arc<Self>, peer: RunningStore) {
        let mut view = self.view.subscribe();
        let afresh = || Backoff::new(RETRY_INTERVAL, CALL_TIMEOUT / 2);
        let (mut told, mut backoff) = (0, afresh());
        loop {
            let has_news = |view: &Arc<View>| {
                view.me.serial != told || (told > 0 && view.card_of(peer.id).is_none())
            };
            let Ok(serial) = view.wait_for(has_news).await.map(|view| view.me.serial) else {
                return;
            };
            if self.greet(&peer, false).await.is_some() {
                (told, backoff) = (serial, afresh());
            } else {
                sleep(backoff.pause()).await;
            }
        }
    }
}
