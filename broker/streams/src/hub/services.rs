//! The one registry of calls between brokers. Each part serves its own, under a name.
//!
//! ```text
//! request = name-length(1) name body        answer = 0 body | 1 Refusal
//! ```

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use prost::Message;
use trefoil_core::locking::lock;
use trefoil_core::model::{BrokerId, Map, Refusal};

use super::{Hub, Pending, refusals};
use crate::calls::{Kind, Lane};

const DONE: u8 = 0;
const REFUSED: u8 = 1;

/// Something that brokers ask of each other.
#[derive(Debug, Clone, Copy)]
pub struct Service {
    pub name: &'static str,
    /// Names the broker that is asked, in the refusal for one that cannot be reached.
    pub server: &'static str,
}

type Handler = Arc<dyn Fn(BrokerId, Bytes) -> Pending<Vec<Bytes>> + Send + Sync>;

#[derive(Default)]
pub(super) struct Registry(Mutex<Map<&'static [u8], Handler>>);

impl Hub {
    /// Has `answer` start on each request while `owner` lives, in the order in which its broker asked.
    pub fn serve<T: Send + Sync + 'static>(
        &self,
        service: Service,
        owner: &Arc<T>,
        answer: fn(Arc<T>, BrokerId, Bytes) -> Pending<Vec<Bytes>>,
    ) {
        let owner = Arc::downgrade(owner);
        let handler = move |from, request| match owner.upgrade() {
            Some(owner) => answer(owner, from, request),
            None => ready(Err(Refusal::ShuttingDown)).boxed(),
        };
        lock(&self.services.0).insert(service.name.as_bytes(), Arc::new(handler));
    }

    /// Asks a broker, which may be this one, once. The request is queued before this returns.
    pub fn ask(&self, broker: BrokerId, service: Service, request: Vec<Bytes>) -> Pending<Bytes> {
        self.ask_on(Lane::Data, broker, service, request)
    }

    pub(crate) fn ask_on(
        &self,
        lane: Lane,
        broker: BrokerId,
        service: Service,
        mut request: Vec<Bytes>,
    ) -> Pending<Bytes> {
        let name = service.name.as_bytes();
        if broker == self.id {
            let answer = self.dispatch(name, broker, joined(request));
            return answer.map(|answer| answer.map(joined)).boxed();
        }
        request.insert(0, [&[name.len() as u8], name].concat().into());
        let call = self.call(broker, lane, Kind::Request, request);
        Box::pin(call.map(move |answer| {
            let unreachable =
                || Refusal::Unavailable(format!("{} cannot be reached", service.server));
            let answer = answer.map_err(|_| unreachable())?;
            match answer.split_first() {
                Some((&DONE, _)) => Ok(answer.slice(1..)),
                Some((_, refusal)) => {
                    Err(Message::decode(refusal)
                        .map_or_else(|_| unreachable(), refusals::from_wire))
                }
                None => Err(unreachable()),
            }
        }))
    }

    /// Starts on a peer's request.
    pub fn answer(&self, from: BrokerId, request: Bytes) -> BoxFuture<'static, Vec<Bytes>> {
        let parts = request.split_first();
        let parts = parts.and_then(|(&length, rest)| rest.split_at_checked(length.into()));
        let (name, body) = parts.unwrap_or_default();
        let answer = self.dispatch(name, from, request.slice_ref(body));
        Box::pin(answer.map(|answer| {
            let (tag, mut pieces): (&[u8], _) = match answer {
                Ok(pieces) => (&[DONE], pieces),
                Err(why) => (
                    &[REFUSED],
                    vec![refusals::to_wire(&why).encode_to_vec().into()],
                ),
            };
            pieces.insert(0, Bytes::from_static(tag));
            pieces
        }))
    }

    fn dispatch(&self, name: &[u8], from: BrokerId, request: Bytes) -> Pending<Vec<Bytes>> {
        let handler = lock(&self.services.0).get(name).cloned();
        let Some(handler) = handler else {
            let name = Refusal::excerpt(name);
            let why = format!("that broker is starting, or was built without {name:?}");
            return ready(Err(Refusal::Unavailable(why))).boxed();
        };
        handler(from, request)
    }
}

fn joined(mut pieces: Vec<Bytes>) -> Bytes {
    match pieces.len() {
        1 => pieces.remove(0),
        _ => pieces.concat().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const ECHO: Service = Service {
        name: "echo",
        server: "the echo",
    };

    #[tokio::test]
    async fn a_request_reaches_its_service_while_that_lives() {
        let (hub, owner) = (Hub::start(Config::default()), Arc::new(()));
        let ask = || hub.ask(hub.id, ECHO, vec!["a".into(), "b".into()]);
        assert!(matches!(ask().await, Err(Refusal::Unavailable(_))));
        hub.serve(ECHO, &owner, |_, _, request| {
            ready(Ok(vec![request])).boxed()
        });
        assert_eq!(ask().await.unwrap(), "ab");
        assert_eq!(
            hub.answer(hub.id, "\x04echo!".into()).await.concat(),
            b"\0!"
        );
        for broken in ["", "\x09echo", "\x03echo"] {
            assert_eq!(hub.answer(hub.id, broken.into()).await.concat()[0], REFUSED);
        }
        drop(owner);
        assert_eq!(ask().await, Err(Refusal::ShuttingDown));
        let why = Refusal::Unavailable("the echo cannot be reached".into());
        assert_eq!(hub.ask(BrokerId(1), ECHO, Vec::new()).await, Err(why));
    }
}
