//! Requests to a memory topic's home: served here if this broker is that, and else passed on.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use trefoil_core::model::{BrokerId, Refusal};

use super::wire::{self, Answer, Request};
use super::{Pending, Stored, StoredTopic, memory, ready};
use crate::hub::Service;

pub(super) const SERVICE: Service = Service {
    name: "log",
    server: "the topic's home",
};

impl Stored {
    /// Asks the broker that holds a memory topic.
    pub(super) fn ask_home(&self, topic: &StoredTopic, request: Request) -> Pending<Answer> {
        match self.home(topic) {
            None => ready(Err(Refusal::NoSuchTopic(topic.id.clone()))),
            Some(home) if home == self.hub.id => self.serve(topic.clone(), request),
            Some(home) => {
                let body = vec![wire::put_topic(topic), wire::put_request(request)];
                let answer = self.hub.ask(home, SERVICE, body);
                answer.map(|answer| wire::parse_answer(answer?)).boxed()
            }
        }
    }

    /// Takes the topic off the front of a request to its home.
    pub(crate) fn take_topic(&self, request: &mut Bytes) -> Result<StoredTopic, Refusal> {
        let (id, incarnation) = wire::take_topic(request)?;
        let topic = self.hub.stored_topic(&id);
        (topic.filter(|topic| topic.incarnation == incarnation)).ok_or(Refusal::NoSuchTopic(id))
    }

    pub(super) fn answer_as_home(
        self: Arc<Self>,
        _: BrokerId,
        mut body: Bytes,
    ) -> Pending<Vec<Bytes>> {
        let topic = self.take_topic(&mut body);
        match topic.and_then(|topic| Ok((topic, wire::parse_request(body)?))) {
            Ok((topic, request)) => (self.serve(topic, request))
                .map_ok(|answer| vec![wire::put_answer(answer)])
                .boxed(),
            Err(refusal) => ready(Err(refusal)),
        }
    }

    fn serve(&self, topic: StoredTopic, request: Request) -> Pending<Answer> {
        let hub = self.hub.clone();
        match request {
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
