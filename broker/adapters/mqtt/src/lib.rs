//! MQTT 3.1, 3.1.1 and 5. A topic name is an open topic's id, and a filter is a pattern.

mod awaited;
mod common;
mod connection;
mod deadlines;
mod delivering;
mod dialect;
mod fault;
mod figures;
mod filter;
#[cfg(test)]
mod fuzz;
mod handshake;
mod marks;
mod overlap;
mod properties;
mod publishing;
mod receipts;
mod repeats;
mod requests;
mod schema;
mod state;
mod subscribing;
mod subscriptions;
mod window;
mod wire;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use trefoil_adapter::model::Refusal;
use trefoil_adapter::{Adapter, Arrival, Backend, BoxStream, Inbox, Writer, close};

use self::common::Common;
use self::connection::Connection;
use self::dialect::Dialect;
use self::fault::Fault;
use self::handshake::ConnectRequest;
use self::state::Sessions;

/// How many messages at QoS 1 and 2 a client of version 5 is told that it may have under way.
const RECEIVE_MAXIMUM: u16 = 1024;
const MAX_ALIASES: u16 = 256;
/// What a packet may have besides the largest payload.
const PACKET_SLACK_BYTES: usize = 64 * 1024;
/// Room for a will, its properties and a login. It is read before any budget applies.
const MAX_CONNECT_BYTES: usize = 256 * 1024;
/// How long an ended connection has to write what it still holds.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// One broker's adapter.
pub struct Mqtt {
    backend: Arc<Backend>,
    sessions: Arc<Sessions>,
}

impl Adapter for Mqtt {
    fn serve(self: Arc<Self>, stream: BoxStream, arrival: Arrival) -> BoxFuture<'static, ()> {
        Box::pin(self.run(stream, arrival))
    }

    fn refuse(&self, stream: BoxStream, refusal: Refusal) -> BoxFuture<'static, ()> {
        Box::pin(refuse(stream, refusal))
    }
}

impl Mqtt {
    /// Starts it.
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        let sessions = Sessions::new(backend.clone());
        Arc::new(Self { backend, sessions })
    }

    async fn run(self: Arc<Self>, mut stream: BoxStream, arrival: Arrival) {
        // Boxed, so that an idle connection does not keep the room that its start and end need.
        let writer = match Box::pin(self.accept(&mut stream, arrival)).await {
            Ok(mut connection) => {
                poll_fn(|cx| connection.turn(cx, &mut stream)).await;
                let common = &mut connection.common;
                if let Some(fault) = &connection.fault {
                    common.log("closed the MQTT connection", fault);
                    common.dialect.put_disconnect(fault, common.writer.tail());
                }
                std::mem::take(&mut common.writer)
            }
            Err(writer) => writer,
        };
        Box::pin(finish(stream, writer)).await;
    }

    fn max_packet_bytes(&self) -> usize {
        self.backend.hub.config.max_message_bytes + PACKET_SLACK_BYTES
    }

    /// Reads CONNECT. An error holds the refusal, if the client gets one.
    async fn accept(
        &self,
        stream: &mut BoxStream,
        arrival: Arrival,
    ) -> Result<Box<Connection<'_>>, Writer> {
        let (config, mut inbox) = (&self.backend.hub.config, Inbox::default());
        let share = self.backend.hub.strangers_inbound.share();
        let reading = inbox.reader.frame(stream, Some(share), |input| {
            let measured = wire::measure(input, MAX_CONNECT_BYTES);
            measured.map_err(|fault| (fault, handshake::dialect_of(input)))
        });
        let read = tokio::select! {
            read = timeout(config.handshake_timeout, reading) => read.unwrap_or(Ok(None)),
            () = self.backend.stopping() => Ok(None),
        };
        let refusal = |name: Option<&str>, fault: Fault, dialect: Dialect| {
            (self.backend.hub).log_closing(
                "refused the MQTT connection",
                name,
                arrival.remote,
                &fault.reason,
            );
            let mut writer = Writer::default();
            dialect.put_connect_refusal(&fault, writer.tail());
            writer
        };
        let frame = read
            .map_err(|(fault, dialect)| refusal(None, fault, dialect))?
            .ok_or_else(Writer::default)?;
        let mut dialect = handshake::dialect_of(&frame);
        let hello = handshake::read(&frame, config.max_message_bytes, &mut dialect);
        let hello = hello.map_err(|fault| refusal(handshake::client_id(&frame), fault, dialect))?;
        // Opening a session can take a while, and a crowd must not hold a block each meanwhile.
        drop(frame);
        inbox.reader.park();
        let name = hello.opening.client_id.clone();
        let opened = self.open(hello, dialect, inbox, &arrival).await;
        opened.map_err(|why| refusal(Some(&name), why.into(), dialect))
    }

    async fn open(
        &self,
        mut hello: ConnectRequest,
        dialect: Dialect,
        inbox: Inbox,
        arrival: &Arrival,
    ) -> Result<Box<Connection<'_>>, Refusal> {
        (hello.log_in(&self.backend.hub.access, arrival)).await?;
        let mut opening = hello.opening;
        let who = (opening.client_id.clone(), arrival.remote);
        let assigned_id = opening.is_assigned.then(|| opening.client_id.clone());
        opening.client_id = (opening.principal.namespace() + &opening.client_id).into();
        let client = self
            .backend
            .client(opening.principal.clone(), arrival.lossy)
            .await?;
        client.introduce("mqtt", arrival.remote, Some(who.0.clone()));
        let mut common = Common {
            mqtt: self,
            client,
            who,
            origin: marks::origin_of(&opening.client_id),
            has_expiry: opening.expiry_s > 0,
            session: tokio::select! {
                opened = self.sessions.open(opening) => opened?,
                () = self.backend.stopping() => return Err(Refusal::ShuttingDown),
            },
            dialect,
            writer: Writer::default(),
            subscriptions: Default::default(),
        };
        if let Err(refusal) = subscribing::restore(&mut common).await {
            common.session.disconnect(false, None);
            return Err(refusal);
        }
        let (is_present, limit) = (common.session.is_present(), self.max_packet_bytes());
        let out = common.writer.tail();
        handshake::put_welcome(&dialect, is_present, assigned_id.as_deref(), limit, out);
        let connection = Connection::new(common, inbox, hello.keep_alive_s, hello.receive_maximum);
        Ok(Box::new(connection))
    }
}

async fn finish(mut stream: BoxStream, mut writer: Writer) {
    if let Ok(Ok(())) = timeout(DRAIN_TIME, writer.drain(&mut stream)).await {
        close(stream, Bytes::new()).await;
    }
}

/// Tells a client that there is no room for it.
async fn refuse(mut stream: BoxStream, refusal: Refusal) {
    // The shortest CONNECT has so many bytes, and every one has its version within them.
    let mut start = [0; 14];
    if stream.read_exact(&mut start).await.is_ok() {
        let mut out = BytesMut::new();
        handshake::dialect_of(&start).put_connect_refusal(&refusal.into(), &mut out);
        close(stream, out.freeze()).await;
    }
}
