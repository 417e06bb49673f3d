//! The gRPC side: brokers register and leave, and tools ask for health and reflection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tracing::debug;
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::directory::directory_server::{Directory, DirectoryServer};
use trefoil_proto::directory::{Brokers, Registration};
use trefoil_proto::grpc;
use trefoil_proto::security::{Security, Socket};

use crate::caller::{HANDSHAKE_LIMIT, SocketEnds};
use crate::leases::{BrokerInfo, Registrations};

const MAX_REQUEST_BYTES: usize = 4096;
const MAX_NETWORK_BYTES: usize = 255;
/// A connection that renews no lease gives up its place after this long.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// What each request knows of its connection.
#[derive(Clone)]
struct Connection {
    caller: SocketEnds,
    renewed: Arc<Notify>,
    /// Whether it may register and leave.
    is_member: bool,
}

/// The directory's service, with health and reflection beside it.
pub(crate) async fn routes(
    leases: Arc<Registrations>,
    security: Arc<Security>,
) -> std::io::Result<Routes> {
    let directory = DirectoryServer::new(DirectoryService { leases, security })
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    trefoil_proto::grpc::routes(directory, []).await
}

/// Serves one gRPC connection until it ends or falls idle.
pub(crate) async fn serve(stream: Socket, caller: SocketEnds, is_member: bool, routes: Routes) {
    let renewed = Arc::new(Notify::new());
    let connection = Connection {
        caller,
        is_member,
        renewed: Arc::clone(&renewed),
    };
    let idle = async { while timeout(IDLE_LIMIT, renewed.notified()).await.is_ok() {} };
    tokio::select! {
        outcome = grpc::serve(stream, HANDSHAKE_LIMIT, routes, connection) => {
            debug!("a gRPC connection from {} ended: {outcome:?}", caller.theirs);
        }
        () = idle => debug!("closed an idle gRPC connection from {}", caller.theirs),
    }
}

struct DirectoryService {
    leases: Arc<Registrations>,
    security: Arc<Security>,
}

#[tonic::async_trait]
impl Directory for DirectoryService {
    async fn register(&self, request: Request<Registration>) -> Result<Response<Brokers>, Status> {
        let connection = self.member_of(&request)?;
        let broker = checked(request.get_ref(), connection.caller)?;
        self.leases
            .register(broker, Instant::now())
            .map_err(|full| Status::resource_exhausted(full.to_string()))?;
        connection.renewed.notify_one();
        Ok(self.listing(&request.get_ref().network, connection.caller))
    }

    async fn leave(&self, request: Request<Registration>) -> Result<Response<Brokers>, Status> {
        let caller = self.member_of(&request)?.caller;
        self.leases.leave(request.get_ref().id);
        Ok(self.listing(&request.get_ref().network, caller))
    }
}

impl DirectoryService {
    /// The request's connection, unless that is a stranger's.
    fn member_of<'a, T>(&self, request: &'a Request<T>) -> Result<&'a Connection, Status> {
        match request.extensions().get::<Connection>() {
            Some(connection) if connection.is_member => Ok(connection),
            Some(stranger) => Err(self.security.refuse_peer(stranger.caller.theirs)),
            None => Err(Status::internal("the request came on no known connection")),
        }
    }

    fn listing(&self, network: &str, caller: SocketEnds) -> Response<Brokers> {
        let brokers = self.leases.of(network, Instant::now()).into_iter();
        let all = brokers.map(|broker| Registration {
            id: broker.id,
            network: broker.network,
            address: caller.needs(broker.address).to_string(),
            clients: broker.clients,
        });
        Response::new(Brokers { all: all.collect() })
    }
}

fn checked(registration: &Registration, caller: SocketEnds) -> Result<BrokerInfo, Status> {
    if registration.network.len() > MAX_NETWORK_BYTES {
        return Err(Status::invalid_argument(format!(
            "a network's name has at most {MAX_NETWORK_BYTES} bytes"
        )));
    }
    let address = (registration.address.parse::<Address>())
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    if address.is_wildcard() {
        return Err(Status::invalid_argument(format!(
            "{address} is a wildcard, which nobody can dial; give the broker --advertise"
        )));
    }
    Ok(BrokerInfo {
        id: registration.id,
        network: registration.network.clone(),
        address: caller.gave(address),
        clients: registration.clients,
    })
}
