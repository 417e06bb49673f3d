//! A broker's gRPC services: its own, and those for health and reflection.

use std::io;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use trefoil_proto::admin::admin_server::AdminServer;
use trefoil_proto::grpc;
use trefoil_proto::mesh::mesh_server::{Mesh, MeshServer};
use trefoil_proto::mesh::{
    InitRequest, NetworkStatus, RetireAnswer, RetireRequest, StatusRequest, StorageStatus,
};
use trefoil_proto::security::Socket;

use super::accept::{self, CallOrigin};
use super::callers::{Caller, Intent};
use super::visitors::Visitors;
use super::{LINK_PATHS, LocalBroker, MAX_FRAME_BYTES};

impl CallOrigin {
    pub(super) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let connection = request.extensions().get().cloned();
        connection.ok_or_else(|| Status::internal("the call has no connection"))
    }
}

/// Every gRPC service of a broker.
#[derive(Clone)]
pub struct Services {
    member: LocalBroker,
    routes: Routes,
    visitors: Arc<Visitors>,
}

impl Services {
    pub async fn new(member: LocalBroker) -> io::Result<Self> {
        Ok(Self {
            routes: grpc::routes(
                MeshServer::new(member.clone()),
                [AdminServer::<LocalBroker>::NAME],
            )
            .await?
            .add_service(AdminServer::new(member.clone())),
            member,
            visitors: Arc::default(),
        })
    }

    /// Serves one accepted connection until it ends.
    pub async fn serve(self, stream: Socket, has_secret: bool) {
        let ip = stream.remote().ip();
        let hang_up = CancellationToken::new();
        let connection = CallOrigin {
            local_ip: stream.local().ip(),
            caller: Caller {
                ip,
                has_secret,
                certificate: stream.certificate(),
            },
            via: None,
            hang_up: hang_up.clone(),
            visit: self.visitors.add(&hang_up),
        };
        let _ended = hang_up.clone().drop_guard();
        let patience = self.member.hub.config.handshake_timeout;
        let (extension, member) = (connection.clone(), self.member);
        let answer =
            move |path, frames| accept::answer(member.clone(), connection.clone(), path, frames);
        let (routes, bulk) = (self.routes, (LINK_PATHS, MAX_FRAME_BYTES));
        let serving = grpc::serve_with_bulk(stream, patience, routes, extension, bulk, answer);
        hang_up.run_until_cancelled(serving).await;
    }
}

#[tonic::async_trait]
impl Mesh for LocalBroker {
    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<NetworkStatus>, Status> {
        let CallOrigin {
            local_ip, caller, ..
        } = CallOrigin::of(&request)?;
        caller.may(Intent::Look, self, request.metadata()).await?;
        Ok(Response::new(super::status::report(self, local_ip)))
    }

    async fn init(&self, request: Request<InitRequest>) -> Result<Response<StorageStatus>, Status> {
        may_change_cluster(self, &request).await?;
        super::storage::init(self).await.map(Response::new)
    }

    async fn retire(
        &self,
        request: Request<RetireRequest>,
    ) -> Result<Response<RetireAnswer>, Status> {
        may_change_cluster(self, &request).await?;
        super::storage::retire(self, request.into_inner().store).await?;
        Ok(Response::new(RetireAnswer {}))
    }
}

async fn may_change_cluster<T>(service: &LocalBroker, request: &Request<T>) -> Result<(), Status> {
    let (caller, intent) = (
        CallOrigin::of(request)?.caller,
        Intent::Administer("change the cluster"),
    );
    caller
        .may(intent, service, request.metadata())
        .await
        .map(drop)
}
