//! The one registry of calls between brokers. Each part serves its own, under a name.
//!
//! A request is the name and then the body, and an answer is a result, in [`trefoil_log::codec`].

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use trefoil_core::locking::lock;
use trefoil_core::model::{BrokerId, Map, Refusal};
use trefoil_log::codec::{Wire, WireReader, WireWriter};

use super::Hub;
use super::tasks::{Pending, ready};
use crate::calls::{Kind, Lane};

/// Something that brokers ask of each other, with a `Q` that is answered by an `A`.
pub struct Service<Q, A> {
    name: &'static str,
    /// Names the broker that is asked, in the refusal for one that cannot be reached.
    server: &'static str,
    types: PhantomData<fn(Q) -> A>,
}

impl<Q, A> Service<Q, A> {
    pub const fn new(name: &'static str, server: &'static str) -> Self {
        let types = PhantomData;
        Self {
            name,
            server,
            types,
        }
    }
}

/// What a call can carry.
pub trait CallBody: Wire + Send + 'static {}

impl<T: Wire + Send + 'static> CallBody for T {}

struct Handler<Q, A>(Box<dyn Fn(BrokerId, Q) -> Pending<A> + Send + Sync>);

trait AnyHandler: Any + Send + Sync {
    fn answer(&self, from: BrokerId, request: WireReader) -> BoxFuture<'static, Vec<Bytes>>;
}

impl<Q: CallBody, A: CallBody> AnyHandler for Handler<Q, A> {
    fn answer(&self, from: BrokerId, request: WireReader) -> BoxFuture<'static, Vec<Bytes>> {
        let answer =
            (request.last()).map_or_else(|| ready(Err(unreadable())), |it| self.0(from, it));
        answer
            .map(|it| WireWriter::default().put(&it).finish())
            .boxed()
    }
}

#[derive(Default)]
pub(super) struct Registry(Mutex<Map<&'static [u8], Arc<dyn AnyHandler>>>);

impl Registry {
    fn get(&self, name: &[u8]) -> Result<Arc<dyn AnyHandler>, Refusal> {
        lock(&self.0).get(name).cloned().ok_or_else(|| {
            let name = Refusal::excerpt(name);
            Refusal::Unavailable(format!(
                "that broker is starting, or was built without {name:?}"
            ))
        })
    }
}

impl Hub {
    /// Has `answer` start on each request while `owner` lives, in the order in which its broker asked.
    pub fn serve<T: Send + Sync + 'static, Q: CallBody, A: CallBody>(
        &self,
        service: &Service<Q, A>,
        owner: &Arc<T>,
        answer: fn(Arc<T>, BrokerId, Q) -> Pending<A>,
    ) {
        let owner = Arc::downgrade(owner);
        let handler = Handler(Box::new(move |from, request| match owner.upgrade() {
            Some(owner) => answer(owner, from, request),
            None => ready(Err(Refusal::ShuttingDown)),
        }));
        lock(&self.services.0).insert(service.name.as_bytes(), Arc::new(handler));
    }

    /// Asks a broker, which may be this one, once. The request is queued before this returns.
    pub fn ask<Q: CallBody, A: CallBody>(
        &self,
        broker: BrokerId,
        service: &Service<Q, A>,
        request: Q,
    ) -> Pending<A> {
        self.ask_on(Lane::Data, broker, service, request)
    }

    pub(crate) fn ask_on<Q: CallBody, A: CallBody>(
        &self,
        lane: Lane,
        broker: BrokerId,
        service: &Service<Q, A>,
        request: Q,
    ) -> Pending<A> {
        let (name, server) = (service.name.as_bytes(), service.server);
        if broker == self.id {
            let started = self.services.get(name).and_then(|handler| {
                let handler = (&*handler as &dyn Any).downcast_ref::<Handler<Q, A>>();
                Ok(handler.ok_or_else(unreadable)?.0(broker, request))
            });
            return started.unwrap_or_else(|why| ready(Err(why)));
        }
        let body = WireWriter::default().blob(name).put(&request).finish();
        Box::pin(
            self.call(broker, lane, Kind::Request, body)
                .map(move |answer| {
                    let answer = answer
                        .map_err(|_| Refusal::Unavailable(format!("{server} cannot be reached")));
                    WireReader::new(answer?).last().ok_or_else(unreadable)?
                }),
        )
    }

    /// Starts on a peer's request.
    pub fn answer(&self, from: BrokerId, request: Bytes) -> BoxFuture<'static, Vec<Bytes>> {
        let mut request = WireReader::new(request);
        match self
            .services
            .get(&request.get::<Bytes>().unwrap_or_default())
        {
            Ok(handler) => handler.answer(from, request),
            Err(why) => std::future::ready(WireWriter::default().put(&why).finish()).boxed(),
        }
    }
}

pub fn unreadable() -> Refusal {
    Refusal::Unavailable("two brokers do not understand each other".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const ECHO: Service<Bytes, Bytes> = Service::new("echo", "the echo");

    #[tokio::test]
    async fn a_request_reaches_its_service_while_that_lives() {
        let (hub, owner) = (Hub::start(Config::default()), Arc::new(()));
        let ask = || hub.ask(hub.id, &ECHO, "ab".into());
        let as_peer = async |request: &'static str| {
            let answer = hub.answer(hub.id, request.into()).await;
            (WireReader::of_pieces(&answer).last::<Result<Bytes, Refusal>>()).unwrap()
        };
        assert!(matches!(ask().await, Err(Refusal::Unavailable(_))));
        hub.serve(&ECHO, &owner, |_, _, request| ready(Ok(request)));
        assert_eq!(ask().await.unwrap(), "ab");
        assert_eq!(as_peer("\x04echo\x01!").await.unwrap(), "!");
        for broken in ["", "\x09echo", "\x03echo", "\x04echo\x02!"] {
            assert!(matches!(
                as_peer(broken).await,
                Err(Refusal::Unavailable(_))
            ));
        }
        drop(owner);
        assert_eq!(ask().await, Err(Refusal::ShuttingDown));
        let why = Refusal::Unavailable(Refusal::ShuttingDown.to_string());
        assert_eq!(as_peer("\x04echo\x00").await, Err(why));
        let why = Refusal::Unavailable("the echo cannot be reached".into());
        assert_eq!(hub.ask(BrokerId(1), &ECHO, Bytes::new()).await, Err(why));
    }
}
