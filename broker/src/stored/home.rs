//! Requests to a topic's home: served here if this broker is that, and else passed on.

use std::sync::PoisonError;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use super::wire::{self, Answer, Request};
use super::{Pending, Stored, StoredTopic, memory, ready};
use crate::calls::{Kind, Lane};
use crate::model::{BrokerId, Incarnation, Refusal, TopicId};

fn is_for_own_service(id: &TopicId, incarnation: Incarnation) -> bool {
    id.is_reserved() && incarnation == Incarnation::OPEN
}

impl Stored {
    /// Asks the broker that holds a memory topic.
    pub(super) fn ask_home(&self, topic: &StoredTopic, request: Request) -> Pending<Answer> {
        match self.home(topic) {
            Some(home) => self.ask(home, topic, request),
            None => ready(Err(Refusal::NoSuchTopic(topic.id.clone()))),
        }
    }

    pub(super) fn ask(
        &self,
        home: BrokerId,
        topic: &StoredTopic,
        request: Request,
    ) -> Pending<Answer> {
        if home == self.hub.id {
            return self.serve(topic.clone(), request);
        }
        let body = wire::put_request(topic, request);
        let (call, id) = (
            self.hub.call(home, Lane::Data, Kind::Home, body),
            topic.id.clone(),
        );
        Box::pin(async move {
            let answer = call.await.map_err(|_| {
                Refusal::Unavailable(match id.is_reserved() {
                    true => "that broker cannot be reached".into(),
                    false => format!("the home of topic {id:?} cannot be reached"),
                })
            });
            wire::parse_answer(answer?)
        })
    }

    /// Passes `request` to a broker's [`OwnService`](super::OwnService), once. Queued before this returns.
    #[cfg(feature = "network")]
    pub fn call_own(&self, broker: BrokerId, id: TopicId, request: Bytes) -> Pending<Bytes> {
        let topic = StoredTopic {
            id,
            incarnation: Incarnation::OPEN,
            partitions: 0,
            is_durable: false,
        };
        self.call_home(broker, &topic, request)
    }

    #[cfg(feature = "network")]
    pub fn serve_own(&self, prefix: &'static str, service: super::OwnService) {
        let services = self.own_services.write();
        (services.unwrap_or_else(PoisonError::into_inner)).push((prefix, service));
    }

    fn serve_as_own(&self, id: &TopicId, request: Bytes) -> Pending<Answer> {
        let services = (self.own_services.read()).unwrap_or_else(PoisonError::into_inner);
        let found = services.iter().find(|it| id.as_str().starts_with(it.0));
        let Some((_, service)) = found else {
            return ready(Err(Refusal::Unavailable("the broker is starting".into())));
        };
        (service(request).map_ok(|answer| Answer::Groups(vec![answer]))).boxed()
    }

    pub(super) fn answer_as_home(&self, body: Bytes) -> BoxFuture<'static, Vec<Bytes>> {
        let start = || {
            let (id, incarnation, request) = wire::parse_request(body)?;
            if let Request::Define(statements) = request {
                return Ok(self.keep(statements));
            }
            if let Request::Groups(request) = &request
                && is_for_own_service(&id, incarnation)
            {
                return Ok(self.serve_as_own(&id, request.clone()));
            }
            let topic = self.hub.lock().node.catalogue().stored(&id);
            let topic = topic.filter(|topic| topic.incarnation == incarnation);
            Ok(self.serve(topic.ok_or(Refusal::NoSuchTopic(id))?, request))
        };
        let answer = start().unwrap_or_else(|refusal| ready(Err(refusal)));
        answer.map(wire::put_answer).boxed()
    }

    fn serve(&self, topic: StoredTopic, request: Request) -> Pending<Answer> {
        let hub = self.hub.clone();
        match request {
            Request::Groups(request) if is_for_own_service(&topic.id, topic.incarnation) => {
                self.serve_as_own(&topic.id, request)
            }
            Request::Groups(request) => match self.home_service.get() {
                Some(service) => service(topic, request).map_ok(Answer::Groups).boxed(),
                None => ready(Err(Refusal::Unavailable(
                    "the topic's home is starting".into(),
                ))),
            },
            Request::Append(append) => (self
                .parked
                .append(hub, topic, append)
                .map_ok(Answer::Offset))
            .boxed(),
            Request::Read(start, limits, wait) => {
                (memory::read(hub, topic, start, limits, wait).map_ok(Answer::Page)).boxed()
            }
            Request::Trim(offset) => {
                let trimmed = hub.visit(|node| node.trim_log(&topic, offset, hub.uptime()));
                ready(trimmed.map(|()| Answer::Done))
            }
            Request::Define(statements) => self.keep(statements),
            Request::Delete => {
                let deleted = hub.visit(|node| node.delete_log(&topic, hub.uptime()));
                Box::pin(async move {
                    deleted?;
                    hub.confirm().await.map(|()| Answer::Done)
                })
            }
        }
    }
}
