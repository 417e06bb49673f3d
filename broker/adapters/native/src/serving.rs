//! Serving a client's requests, in order: publishes by the batch, and everything else one by one.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use prost::Message as _;
use trefoil_adapter::model::{
    Batch, Command, MAX_EXTRAS_BYTES, Message, Reply, Wishes, check_sizes,
};
use trefoil_adapter::{Client, Hub};
use trefoil_proto::bus::{self, request, response};
use trefoil_proto::data::Publish;
use trefoil_proto::frame::{PREFIX_BYTES, bodies};

use super::retained::RetainedFirst;
use super::stored::{StoredRequests, StoredServices};
use super::{bad_request, requests, responses};

/// How far one step got.
pub enum RequestStep {
    /// So many bytes of frames were served.
    Served(usize),
    /// So many were, and the next request has to wait until the client is woken.
    Waiting(usize),
    Goodbye,
    Unreadable(bus::Error),
}

pub struct RequestHandler<'a> {
    pub hub: &'a Hub,
    pub client: &'a Client,
    /// Whether the client is still there to be held back.
    pub patient: bool,
    pub services: &'a Arc<StoredServices>,
    pub stored: &'a mut Option<Box<StoredRequests>>,
    pub retained: &'a mut Option<Box<RetainedFirst>>,
    /// For the answers that do not come from the core.
    pub out: &'a mut BytesMut,
}

impl RequestHandler<'_> {
    /// Serves the front of `frames`, which are whole.
    pub fn step(&mut self, frames: &Bytes) -> RequestStep {
        self.publish(frames).unwrap_or_else(|| {
            let body = bodies(frames).next().unwrap_or_default();
            match bus::Request::decode(frames.slice_ref(body)) {
                Ok(request) => self.request(request, PREFIX_BYTES + body.len()),
                Err(fault) => RequestStep::Unreadable(bad_request(format!(
                    "a frame is not a Request: {fault}"
                ))),
            }
        })
    }

    /// Serves the publishes at the front of `frames`, if there are any.
    fn publish(&mut self, frames: &Bytes) -> Option<RequestStep> {
        let max_data = self.hub.config.max_message_bytes;
        parse(bodies(frames).next()?, max_data)?;
        if self.is_creating() {
            return Some(RequestStep::Waiting(0));
        }
        let mut batch = Batch::new(frames);
        let mut length = 0;
        for body in bodies(frames).take(Batch::MAX_MESSAGES) {
            let Some(Publish {
                request,
                topic,
                data,
                key,
                headers,
                undeclared,
                require_subscriber,
            }) = parse(body, max_data)
            else {
                break;
            };
            if request != 0 {
                batch.asking.push((batch.messages.len(), request));
                // No peer knows of such a publisher, so if this broker died none could tell of the
                // loss. The loss of a request shows in its missing reply.
                batch.awaits_peers |= undeclared && !require_subscriber;
            }
            let wishes = Wishes {
                undeclared,
                require_subscriber,
                promises_storage: false,
                ..Wishes::default()
            };
            let message = Message { data, key, headers };
            batch.retains |= message.asks_retention();
            batch.push(topic, wishes, message);
            length += PREFIX_BYTES + body.len();
        }

        let published = self.client.publish(&batch, self.patient);
        let (count, mut asking) = (published.count, std::mem::take(&mut batch.asking));
        let mut deferred = published.deferred.iter().peekable();
        asking.retain(|(position, _)| {
            while deferred.next_if(|range| range.end <= *position).is_some() {}
            !deferred
                .peek()
                .is_some_and(|range| range.contains(position))
        });
        let mut refused = Vec::new();
        for (positions, refusal) in published.refused {
            for position in positions {
                let asked = asking.binary_search_by_key(&position, |&(position, _)| position);
                let request = asked.map_or(0, |index| std::mem::take(&mut asking[index].1));
                refused.push((request, refusal.clone()));
            }
        }
        if !refused.is_empty() {
            self.client.refuse(refused);
        }
        for (_, request) in asking
            .into_iter()
            .filter(|&(position, request)| position < count && request != 0)
        {
            responses::put_reply(request, Reply::Done, self.out);
        }
        Some(if count == batch.messages.len() {
            RequestStep::Served(length)
        } else {
            let served = bodies(frames).take(count);
            RequestStep::Waiting(served.map(|body| PREFIX_BYTES + body.len()).sum())
        })
    }

    fn request(
        &mut self,
        bus::Request { payload, id }: bus::Request,
        length: usize,
    ) -> RequestStep {
        let done = match payload {
            Some(request::Payload::Command(command)) => {
                let retained = command
                    .retained
                    .then(|| command.key_filter.as_deref().map(Bytes::copy_from_slice));
                requests::command(command).map(|command| {
                    let is_started = self.command(id, &command);
                    if let Some(key) =
                        retained.filter(|_| is_started && matches!(command, Command::Subscribe(..)))
                    {
                        self.retained.get_or_insert_default().expect(id, key);
                    }
                    is_started
                })
            }
            Some(request::Payload::Ping(_)) => {
                Ok(self.stored.as_mut().is_none_or(|it| it.admits_ping())
                    && self.command(id, &Command::Ping))
            }
            Some(request::Payload::Stored(request)) => Ok(self.stored(id, request, length)),
            Some(request::Payload::Data(data)) => self.publish_reencoded(id, &data),
            Some(request::Payload::Heartbeat(_)) => Ok(true),
            Some(request::Payload::Goodbye(_)) => {
                self.client.note_goodbye();
                return RequestStep::Goodbye;
            }
            Some(request::Payload::Handshake(_)) => {
                Err(bad_request("this connection has already had its Handshake"))
            }
            None => Err(bad_request(
                "the request is empty, or of a kind that this broker does not know",
            )),
        };
        match done {
            Ok(false) => return RequestStep::Waiting(0),
            Ok(true) => {}
            Err(error) => responses::put(id, response::Payload::Err(error), self.out),
        }
        RequestStep::Served(length)
    }

    fn stored(&mut self, id: u64, request: bus::StoredRequest, length: usize) -> bool {
        if self.stored.is_none() {
            let principal = self.client.principal();
            *self.stored =
                principal.map(|it| StoredRequests::new(self.services, self.client.id(), it));
        }
        let session = self.stored.as_mut();
        session.is_some_and(|session| session.serve(id, request, length, self.out))
    }

    fn is_creating(&self) -> bool {
        self.stored.as_ref().is_some_and(|it| it.is_creating())
    }

    fn command(&self, id: u64, command: &Command) -> bool {
        !self.is_creating() && self.client.command(id, command)
    }

    /// Serves a publish that the in-place parser declined. Answers whether it did not have to wait.
    fn publish_reencoded(&mut self, request: u64, data: &bus::PubData) -> Result<bool, bus::Error> {
        let publish = Publish {
            request,
            topic: data.topic.as_ref().map_or("", requests::open_id).as_bytes(),
            data: &data.data,
            key: &data.key,
            headers: &data
                .headers
                .as_ref()
                .map(bus::Headers::encode_to_vec)
                .unwrap_or_default(),
            undeclared: data.undeclared,
            require_subscriber: data.require_subscriber,
        };
        let Publish {
            data, key, headers, ..
        } = publish;
        let (message, limit) = (
            Message { data, key, headers },
            self.hub.config.max_message_bytes,
        );
        check_sizes(&message, limit).map_err(|refusal| responses::error_of(&refusal))?;
        let mut frame = BytesMut::new();
        publish.put(&mut frame);
        let step = self
            .publish(&frame.freeze())
            .ok_or_else(|| bad_request("the PubData cannot be read"))?;
        Ok(matches!(step, RequestStep::Served(_)))
    }
}

/// A publish that needs no closer look.
#[inline(always)]
fn parse(body: &[u8], max_data: usize) -> Option<Publish<'_>> {
    let publish = Publish::parse(body)?;
    (publish.data.len() <= max_data
        && publish.key.len() + publish.headers.len() <= MAX_EXTRAS_BYTES)
        .then_some(publish)
}
