//! The broker that is asked, and the way in: TLS, and a login or the cluster's secret.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use tonic::{Code, Status};
use trefoil::Stream;
use trefoil_console::{Access, AccessOptions, escaped};
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::grpc::Channel;
use trefoil_proto::mesh::mesh_client::MeshClient;
use trefoil_proto::security::{self, ClusterSecret};
use trefoil_proto::tls::{self, Trust};

#[derive(clap::Args)]
pub struct Credentials {
    #[command(flatten)]
    access: AccessOptions,
    /// Prove the brokers' secret, in place of a login
    #[arg(long, global = true, help_heading = "Security", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

pub struct AdminClient {
    pub address: Address,
    access: Access,
    trust: Option<Trust>,
    secret: Option<ClusterSecret>,
}

impl AdminClient {
    /// It may ask for a password.
    pub fn new(address: Address, credentials: &Credentials) -> Result<Self> {
        let (options, secret) = (&credentials.access, &credentials.cluster_secret_file);
        Ok(Self {
            secret: secret.as_deref().map(ClusterSecret::load).transpose()?,
            trust: match &options.tls_ca {
                Some(path) => Some(Trust::file(path)?),
                None => options.tls.then(Trust::system).transpose()?,
            },
            access: options.resolve([&address])?,
            address,
        })
    }

    /// `None` if what answers does not speak HTTP/2.
    pub async fn client(&self) -> Result<Option<MeshClient<Channel>>> {
        let address = &self.address;
        let socket = match security::dial(address, self.trust.as_ref(), self.secret.as_ref()).await
        {
            Ok(socket) => socket,
            Err(error) => {
                // If that fails too, it tells the cause in a client's terms.
                self.stream().await?;
                bail!("{address} refuses: {}", escaped(&error));
            }
        };
        let channel = Channel::open(socket, address).await.ok();
        Ok(channel.map(|channel| match &self.access.login {
            Some(login) => MeshClient::new(channel.with_login(&login.user, &login.password)),
            None => MeshClient::new(channel),
        }))
    }

    pub async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let late = |_| anyhow!("no answer from {} in {} s", self.address, limit.as_secs());
        tokio::time::timeout(limit, call).await.map_err(late)?
    }

    /// A connection on which nothing has been said.
    pub async fn stream(&self) -> Result<Box<dyn Stream>> {
        let (address, host) = (&self.address, self.address.host());
        let stream =
            (address.connect().await).with_context(|| format!("no broker answers at {address}"))?;
        let Some(trust) = &self.trust else {
            return Ok(Box::new(stream));
        };
        match trust.secure(stream, host).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => bail!("{address}: {}", escaped(&tls::explain(&error, host))),
        }
    }

    /// The broker's reason, if `fault` means that it does not let this in.
    pub fn refusal(&self, fault: &Status) -> Option<Error> {
        let why = match fault.code() {
            Code::Unauthenticated => self.access.advise(fault.message()),
            Code::PermissionDenied if fault.message() == security::USE_TLS => {
                self.access.advise(fault.message())
            }
            Code::PermissionDenied => fault.message().to_owned(),
            _ => return None,
        };
        Some(anyhow!("{} refuses: {}", self.address, escaped(&why)))
    }
}
