//! Holding a lease at a directory, and linking to the brokers that it lists.

use std::convert::Infallible;
use std::io::{self, ErrorKind::PermissionDenied};
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tonic::Code;
use tracing::{info, warn};
use trefoil_core::mesh::wire as convert;
use trefoil_core::node::{Node, Stage};
use trefoil_proto::address::Address;
use trefoil_proto::directory::Registration;
use trefoil_proto::directory::directory_client::DirectoryClient;
use trefoil_proto::grpc::GrpcChannel;
use trefoil_streams::hub::NodeLock;

use super::{LocalBroker, STEP_TIMEOUT};

const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

struct Registrant {
    member: LocalBroker,
    directory: Address,
    /// The client, and the two ends of its connection.
    connection: Option<(DirectoryClient<GrpcChannel>, IpAddr, IpAddr)>,
}

/// Keeps the broker registered, through the directory's restarts, until the broker stops.
pub async fn stay_registered(member: LocalBroker, directory: Address) {
    let hub = member.hub.clone();
    let mut registrant = Registrant {
        member,
        directory,
        connection: None,
    };
    tokio::select! {
        _ = registrant.keep() => {}
        () = hub.reach(Stage::is_stopping) => {}
    }
    if let Some((mut client, local_ip, _)) = registrant.connection.take() {
        // If this fails the lease runs out by itself.
        let leaving = client.leave(registration(&registrant.member, local_ip));
        let _ = timeout(LEAVE_TIMEOUT, leaving).await;
    }
}

impl Registrant {
    async fn keep(&mut self) -> Infallible {
        let mut last_state = None;
        loop {
            let renewed = timeout(STEP_TIMEOUT, self.renew())
                .await
                .unwrap_or_else(|_| Err(io::Error::other("no answer")));
            self.member.hub.visit(Node::directory_tried);
            let state = (renewed.is_ok(), renewed.as_ref().is_err_and(is_refusal));
            let is_news = last_state.replace(state) != Some(state);
            match &renewed {
                Ok(()) if is_news => info!("registered with the directory at {}", self.directory),
                Err(cause) if is_news => warn!(
                    "cannot register with the directory at {} ({:?}); still trying",
                    self.directory,
                    cause.to_string()
                ),
                _ => {}
            }
            self.connection.take_if(|_| renewed.is_err());
            sleep(renewed.map_or(RETRY_INTERVAL, |()| RENEW_INTERVAL)).await;
        }
    }

    async fn renew(&mut self) -> io::Result<()> {
        let (client, local_ip, directory_ip) = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let stream = self.member.security.dial(&self.directory).await?;
                let (local_ip, directory_ip) = (stream.local().ip(), stream.remote().ip());
                let channel = GrpcChannel::open(stream, &self.directory).await;
                let client = DirectoryClient::new(channel.map_err(io::Error::other)?);
                none.insert((client, local_ip, directory_ip))
            }
        };
        let listed = client.register(registration(&self.member, *local_ip)).await;
        let listed = listed.map_err(|status| match status.code() {
            Code::Unimplemented => io::Error::other("what listens there is no directory"),
            Code::PermissionDenied => io::Error::new(PermissionDenied, status.message()),
            _ => io::Error::other(status.message()),
        })?;
        let locate = |it: &Registration| convert::located(it.id, &it.address, *directory_ip);
        let brokers = listed.get_ref().all.iter().filter_map(locate).collect();
        self.member
            .hub
            .visit(|node| node.mesh_mut().learn(&brokers));
        Ok(())
    }
}

/// Worth a line of its own even after other failures, since waiting will not mend it.
fn is_refusal(error: &io::Error) -> bool {
    error.kind() == PermissionDenied
}

fn registration(member: &LocalBroker, local_ip: IpAddr) -> Registration {
    let (hub, whereabouts) = (&member.hub, &member.whereabouts);
    Registration {
        id: hub.id.0,
        network: hub.config.network.clone(),
        address: whereabouts.address(local_ip).to_string(),
        clients: hub.lock().node.clients().count(),
    }
}
