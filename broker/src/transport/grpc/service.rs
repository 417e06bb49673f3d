//! The accepting end of a link, beside gRPC's health and reflection services.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_stream::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};
use trefoil_proto::mesh::mesh_server::{Mesh, MeshServer};
use trefoil_proto::mesh::{ControlFrame, OrderedFrame, control_frame};

use super::convert::{self, Sender};
use super::lanes::{Link, Outgoing};
use super::{MAX_FRAME_BYTES, Member, STEP_TIMEOUT};
use crate::model::BrokerId;

/// The connection that a call came on.
#[derive(Clone)]
struct Connection {
    local_ip: IpAddr,
    peer_ip: IpAddr,
    /// Closes it, which ending the call would not do while the peer is mute.
    hang_up: CancellationToken,
}

/// Every gRPC service of a broker.
pub async fn routes(member: Member) -> io::Result<Routes> {
    let mesh = MeshServer::new(member).max_decoding_message_size(MAX_FRAME_BYTES);
    trefoil_proto::grpc::routes(mesh).await
}

/// Serves one accepted connection until it ends.
pub async fn serve(stream: TcpStream, routes: Routes) {
    let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else {
        return;
    };
    let hang_up = CancellationToken::new();
    let connection = Connection {
        local_ip: local.ip(),
        peer_ip: peer.ip(),
        hang_up: hang_up.clone(),
    };
    hang_up
        .run_until_cancelled(trefoil_proto::grpc::serve(stream, routes, connection))
        .await;
}

type Frames<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[tonic::async_trait]
impl Mesh for Member {
    type OrderedStream = Frames<OrderedFrame>;
    type ControlStream = Frames<ControlFrame>;

    async fn ordered(
        &self,
        request: Request<Streaming<OrderedFrame>>,
    ) -> Result<Response<Self::OrderedStream>, Status> {
        let (connection, first, frames) = begin(request).await?;
        let hello = convert::hello_from_wire(first, connection.peer_ip)
            .ok_or_else(|| Status::invalid_argument("the first frame must be a Hello"))?;
        let sender = Sender {
            id: hello.id,
            ip: connection.peer_ip,
        };
        let link = Link::join(&self.hub, sender, |mesh| mesh.greeted(hello));
        // Even an unwanted dialler is told who we are, so that it knows not to insist.
        let ours = convert::hello_to_wire(self.hello(connection.local_ip, 0));
        let answers = Outgoing::after(
            ours,
            std::future::ready(link.as_ref().map(Link::ordered_frames)),
        );
        if let Some(link) = link {
            self.hub.spawn(async move {
                let _hang_up = connection.hang_up.drop_guard();
                link.live_with(link.read_ordered(frames)).await;
            });
        }
        Ok(Response::new(Box::pin(answers.map(Ok))))
    }

    async fn control(
        &self,
        request: Request<Streaming<ControlFrame>>,
    ) -> Result<Response<Self::ControlStream>, Status> {
        let (connection, first, frames) = begin(request).await?;
        let Some(control_frame::Body::Attach(attach)) = first.body else {
            return Err(Status::invalid_argument(
                "the first frame must be an Attach",
            ));
        };
        let sender = Sender {
            id: BrokerId(attach.id),
            ip: connection.peer_ip,
        };
        let link = Link::join(&self.hub, sender, |mesh| {
            mesh.find_link(sender.id, attach.serial)
        });
        let link = link.ok_or_else(|| Status::not_found("there is no such link"))?;
        let answers = link.control_frames();
        self.hub.spawn(async move {
            let _hang_up = connection.hang_up.drop_guard();
            link.live_with(link.read_control(frames)).await;
        });
        Ok(Response::new(Box::pin(answers.map(Ok))))
    }
}

/// A call's connection, its first frame and the others.
async fn begin<T>(request: Request<Streaming<T>>) -> Result<(Connection, T, Streaming<T>), Status> {
    let connection = request.extensions().get::<Connection>().cloned();
    let connection = connection.ok_or_else(|| Status::internal("the call has no connection"))?;
    let mut frames = request.into_inner();
    let first = timeout(STEP_TIMEOUT, frames.message())
        .await
        .map_err(|_| Status::deadline_exceeded("no first frame came"))??;
    Ok((
        connection,
        first.ok_or_else(|| Status::invalid_argument("the call has no frames"))?,
        frames,
    ))
}
