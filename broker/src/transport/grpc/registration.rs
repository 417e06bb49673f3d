//! Holding a lease at a directory, and linking to the brokers that it lists.

use std::convert::Infallible;
use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use trefoil_proto::address::Address;
use trefoil_proto::directory::Registration;
use trefoil_proto::directory::directory_client::DirectoryClient;
use trefoil_proto::grpc::Channel;

use super::{Member, STEP_TIMEOUT, convert};
use crate::node::{Node, Stage};

const RENEW_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const LEAVE_TIMEOUT: Duration = Duration::from_millis(500);

type Trouble = Box<dyn Error + Send + Sync>;

struct Lease {
    member: Member,
    directory: Address,
    /// The client, and the two ends of its connection.
    connection: Option<(DirectoryClient<Channel>, IpAddr, IpAddr)>,
}

/// Keeps the broker registered, through the directory's restarts, until the broker stops.
pub async fn stay_registered(member: Member, directory: Address) {
    let hub = member.hub.clone();
    let mut lease = Lease {
        member,
        directory,
        connection: None,
    };
    tokio::select! {
        _ = lease.keep() => {}
        () = hub.reach(|stage| matches!(stage, Stage::Leaving { .. } | Stage::Left)) => {}
    }
    if let Some((mut client, local_ip, _)) = lease.connection.take() {
        // If this fails the lease runs out by itself.
        let _ = timeout(
            LEAVE_TIMEOUT,
            client.leave(registration(&lease.member, local_ip)),
        )
        .await;
    }
}

impl Lease {
    async fn keep(&mut self) -> Infallible {
        let mut was_registered = None;
        loop {
            let renewed = timeout(STEP_TIMEOUT, self.renew())
                .await
                .unwrap_or_else(|_| Err("no answer".into()));
            self.member.hub.visit(Node::directory_tried);
            let is_news = was_registered.replace(renewed.is_ok()) != Some(renewed.is_ok());
            match &renewed {
                Ok(()) if is_news => info!("registered with the directory at {}", self.directory),
                Err(cause) if is_news => warn!(
                    "cannot register with the directory at {} ({:?}); still trying",
                    self.directory,
                    cause.to_string()
                ),
                _ => {}
            }
            if renewed.is_err() {
                self.connection = None;
            }
            sleep(if renewed.is_ok() {
                RENEW_INTERVAL
            } else {
                RETRY_INTERVAL
            })
            .await;
        }
    }

    async fn renew(&mut self) -> Result<(), Trouble> {
        let (client, local_ip, directory_ip) = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let stream = self.directory.connect().await?;
                let (local_ip, directory_ip) =
                    (stream.local_addr()?.ip(), stream.peer_addr()?.ip());
                none.insert((
                    DirectoryClient::new(Channel::open(stream, &self.directory).await?),
                    local_ip,
                    directory_ip,
                ))
            }
        };
        let listed = client
            .register(registration(&self.member, *local_ip))
            .await
            .map_err(|status| match status.code() {
                tonic::Code::Unimplemented => "what listens there is no directory".to_owned(),
                _ => status.message().to_owned(),
            })?;
        let brokers = listed
            .get_ref()
            .all
            .iter()
            .filter_map(|broker| convert::located(broker.id, &broker.address, *directory_ip));
        self.member
            .hub
            .visit(|node| node.mesh.learn(&brokers.collect()));
        Ok(())
    }
}

fn registration(
    Member {
        hub, whereabouts, ..
    }: &Member,
    local_ip: IpAddr,
) -> Registration {
    Registration {
        id: hub.id.0,
        network: hub.config.network.clone(),
        address: whereabouts.address(local_ip).to_string(),
        clients: hub.visit(|node| node.client_count()),
    }
}
