//! The accepting end of a link, beside gRPC's health and reflection services.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::timeout;
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};
use trefoil_proto::grpc::{self, bulk};
use trefoil_proto::mesh::mesh_server::{Mesh, MeshServer};
use trefoil_proto::mesh::{
    Attach, ControlFrame, InitRequest, NetworkStatus, RetireAnswer, RetireRequest, StatusRequest,
    StorageStatus, control_frame,
};
use trefoil_proto::security::Socket;

use super::callers::{Caller, Errand};
use super::convert::{self, Sender};
use super::lanes::{Link, Outgoing};
use super::ordered::{self, Load};
use super::visitors::Visitors;
use super::{CALLS_PATH, MAX_FRAME_BYTES, Member, ORDERED_PATH, STEP_TIMEOUT, calls};
use crate::calls::Lane;
use crate::model::BrokerId;

/// The connection that a call came on.
#[derive(Clone)]
struct Connection {
    local_ip: IpAddr,
    caller: Caller,
    /// Closes it, which ending the call would not do while the peer is mute.
    hang_up: CancellationToken,
    /// Cancelled once it is part of a link.
    visit: CancellationToken,
}

impl Connection {
    fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let connection = request.extensions().get().cloned();
        connection.ok_or_else(|| Status::internal("the call has no connection"))
    }
}

/// Every gRPC service of a broker.
#[derive(Clone)]
pub struct Services {
    member: Member,
    routes: Routes,
    visitors: Arc<Visitors>,
}

impl Services {
    pub async fn new(member: Member) -> io::Result<Self> {
        Ok(Self {
            routes: grpc::routes(MeshServer::new(member.clone())).await?,
            member,
            visitors: Arc::default(),
        })
    }

    /// Serves one accepted connection until it ends.
    pub async fn serve(self, stream: Socket, has_secret: bool) {
        let ip = stream.remote().ip();
        let hang_up = CancellationToken::new();
        let connection = Connection {
            local_ip: stream.local().ip(),
            caller: Caller { ip, has_secret },
            hang_up: hang_up.clone(),
            visit: self.visitors.add(&hang_up),
        };
        let _ended = hang_up.clone().drop_guard();
        let patience = self.member.hub.config.handshake_timeout;
        let (extension, member) = (connection.clone(), self.member);
        let answer = move |path, frames| {
            let (member, connection) = (member.clone(), connection.clone());
            match path {
                CALLS_PATH => accept_calls(member, connection, frames).left_future(),
                _ => accept_ordered(member, connection, frames).right_future(),
            }
        };
        hang_up
            .run_until_cancelled(grpc::serve_with_bulk(
                stream,
                patience,
                self.routes,
                extension,
                (&[ORDERED_PATH, CALLS_PATH], MAX_FRAME_BYTES),
                answer,
            ))
            .await;
    }
}

async fn accept_ordered(
    member: Member,
    connection: Connection,
    mut frames: bulk::Messages,
) -> Result<bulk::Source, Status> {
    connection.caller.may_link(&member)?;
    let first = timeout(STEP_TIMEOUT, ordered::read(&mut frames))
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let hello = convert::hello_from_wire(first.clone(), connection.caller.ip);
    let hello = hello.ok_or_else(|| Status::invalid_argument("the first frame must be a Hello"))?;
    let sender = Sender {
        id: hello.id,
        ip: connection.caller.ip,
    };
    let link = Link::join(&member.hub, sender, |mesh| mesh.greeted(hello));
    // Even an unwanted dialler is told who we are, so that it knows not to insist.
    let ours = Load::of(&convert::hello_to_wire(
        member.hello(connection.local_ip, 0),
    ));
    let Outgoing(answers) = Outgoing::after(
        ours,
        std::future::ready(link.as_ref().map(Link::ordered_frames)),
    );
    if let Some(link) = link {
        link.heed_features(&first);
        connection.visit.cancel();
        member.hub.spawn(async move {
            let _hang_up = connection.hang_up.drop_guard();
            link.live_with(link.read_ordered(frames)).await;
        });
    }
    Ok(answers)
}

async fn accept_calls(
    member: Member,
    connection: Connection,
    mut frames: bulk::Messages,
) -> Result<bulk::Source, Status> {
    connection.caller.may_link(&member)?;
    let first = timeout(STEP_TIMEOUT, calls::read(&mut frames)).await;
    let first = first.ok().flatten().unwrap_or_default();
    let (Some(attach), Ok(lane)) = (first.attach, Lane::try_from(first.lane)) else {
        return Err(Status::invalid_argument(
            "the first frame must name a link and a lane",
        ));
    };
    let link = attach_to(&member, &connection, attach)?;
    let answers = calls::frames_of(link.line(lane).clone());
    member.hub.spawn(async move {
        let _hang_up = connection.hang_up.drop_guard();
        link.live_with(calls::serve(&link, &member.stored, lane, frames))
            .await;
    });
    Ok(answers)
}

/// Makes a further connection part of its link.
fn attach_to(member: &Member, connection: &Connection, attach: Attach) -> Result<Link, Status> {
    let sender = Sender {
        id: BrokerId(attach.id),
        ip: connection.caller.ip,
    };
    let link = Link::join(&member.hub, sender, |mesh| {
        mesh.find_link(sender.id, attach.serial)
    });
    let link = link.ok_or_else(|| Status::not_found("there is no such link"))?;
    connection.visit.cancel();
    Ok(link)
}

#[tonic::async_trait]
impl Mesh for Member {
    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<NetworkStatus>, Status> {
        let Connection {
            local_ip, caller, ..
        } = Connection::of(&request)?;
        caller.may(Errand::Look, self, &request).await?;
        Ok(Response::new(super::status::report(self, local_ip)))
    }

    async fn init(&self, request: Request<InitRequest>) -> Result<Response<StorageStatus>, Status> {
        let caller = Connection::of(&request)?.caller;
        caller.may(Errand::Change, self, &request).await?;
        super::storage::init(self).await.map(Response::new)
    }

    async fn retire(
        &self,
        request: Request<RetireRequest>,
    ) -> Result<Response<RetireAnswer>, Status> {
        let caller = Connection::of(&request)?.caller;
        caller.may(Errand::Change, self, &request).await?;
        super::storage::retire(self, request.into_inner().store).await?;
        Ok(Response::new(RetireAnswer {}))
    }

    async fn control(
        &self,
        request: Request<Streaming<ControlFrame>>,
    ) -> Result<Response<BoxStream<ControlFrame>>, Status> {
        let connection = Connection::of(&request)?;
        connection.caller.may_link(self)?;
        let mut frames = request.into_inner();
        let first = timeout(STEP_TIMEOUT, frames.message())
            .await
            .unwrap_or(Ok(None))?;
        let Some(control_frame::Body::Attach(attach)) = first.and_then(|frame| frame.body) else {
            return Err(Status::invalid_argument(
                "the first frame must be an Attach",
            ));
        };
        let link = attach_to(self, &connection, attach)?;
        // Only the link's dialler is known to be able to dial.
        let ask = |lane: Lane| {
            let wanted = link.line(lane).wanted.clone().cancelled_owned();
            let body = Some(control_frame::Body::Dial(lane.into()));
            wanted.map(|()| ControlFrame { body }).into_stream()
        };
        let asking = ask(Lane::Urgent).merge(ask(Lane::Data));
        let answers = link.control_frames().merge(asking);
        self.hub.spawn(async move {
            let _hang_up = connection.hang_up.drop_guard();
            link.live_with(link.read_control(frames)).await;
        });
        Ok(Response::new(Box::pin(answers.map(Ok))))
    }
}
