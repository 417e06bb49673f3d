//! The calls that `trefoil` makes for an operator.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use tonic::{Request, Response, Status, Streaming};
use trefoil_adapter::Stage;
use trefoil_proto::admin::admin_server::Admin;
use trefoil_proto::admin::{
    BackupRequest, Chunk, Client, ClientQuery, Clients, EditedUsers, KickRequest, Nothing,
    Problems, RecoverRequest, Recovery, Summary, UserEdits, Users,
};

use super::LocalBroker;
use super::accept::CallOrigin;
use super::callers::{Intent, status_of};

type GrpcResult<T> = Result<Response<T>, Status>;

impl LocalBroker {
    /// Checks the caller, once the broker has joined and so knows the network and its users.
    async fn admit<T>(&self, intent: Intent, request: Request<T>) -> Result<T, Status> {
        let connection = CallOrigin::of(&request)?;
        let (metadata, _, body) = request.into_parts();
        self.hub
            .reach(|stage| !matches!(stage, Stage::Joining { .. }))
            .await;
        connection.caller.may(intent, self, &metadata).await?;
        if intent != Intent::Look {
            // It may take hours, and must not be closed to make room for a health check.
            connection.visit.cancel();
        }
        Ok(body)
    }
}

fn answer<T>(outcome: Result<T, trefoil_adapter::model::Refusal>) -> GrpcResult<T> {
    outcome.map(Response::new).map_err(status_of)
}

#[tonic::async_trait]
impl Admin for LocalBroker {
    async fn check(&self, request: Request<Nothing>) -> GrpcResult<Problems> {
        self.admit(Intent::Look, request).await?;
        Ok(Response::new(self.operations.check().await))
    }

    async fn list_clients(&self, request: Request<ClientQuery>) -> GrpcResult<Clients> {
        let query = self
            .admit(Intent::Administer("list the clients"), request)
            .await?;
        Ok(Response::new(self.operations.clients(&query).await))
    }

    async fn kick(&self, request: Request<KickRequest>) -> GrpcResult<Client> {
        let request = self
            .admit(Intent::Administer("kick a client"), request)
            .await?;
        answer(self.operations.kick(&request.id).await)
    }

    async fn list_users(&self, request: Request<Nothing>) -> GrpcResult<Users> {
        self.admit(Intent::Administer("list the users"), request)
            .await?;
        answer(self.operations.users())
    }

    async fn edit_users(&self, request: Request<UserEdits>) -> GrpcResult<EditedUsers> {
        let edits = self
            .admit(Intent::Administer("change the users"), request)
            .await?;
        answer(self.operations.edit_users(&edits).await)
    }

    async fn backup(
        &self,
        request: Request<BackupRequest>,
    ) -> GrpcResult<BoxStream<'static, Result<Chunk, Status>>> {
        let request = self
            .admit(Intent::Administer("take a backup"), request)
            .await?;
        let mut chunks = self
            .operations
            .backup(&request.patterns)
            .map_err(status_of)?;
        let chunks = stream::poll_fn(move |cx| chunks.poll_recv(cx));
        Ok(Response::new(
            chunks.map(|it| it.map_err(status_of)).boxed(),
        ))
    }

    async fn restore(&self, request: Request<Streaming<Chunk>>) -> GrpcResult<Summary> {
        let chunks = self
            .admit(Intent::Administer("restore a backup"), request)
            .await?;
        let chunks = chunks.scan((), |(), chunk| std::future::ready(chunk.ok()));
        answer(self.operations.restore(chunks).await)
    }

    async fn recover(&self, request: Request<RecoverRequest>) -> GrpcResult<Recovery> {
        let request = self
            .admit(Intent::Administer("recover the cluster"), request)
            .await?;
        // It goes on if the caller hangs up.
        answer(
            self.hub
                .detach(self.operations.clone().recover(request.is_confirmed))
                .await,
        )
    }
}
