//! The broker that is asked, and the way in: TLS, and a login or the cluster's secret.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use tonic::Response;
use tonic::{Code, Status};
use trefoil::Stream;
use trefoil::server;
use trefoil_console::{AccessOptions, ConsoleAccess, escaped};
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::grpc::GrpcChannel;
use trefoil_proto::mesh::mesh_client::MeshClient;
use trefoil_proto::security::{self, ClusterSecret};
use trefoil_proto::tls::{self, Trust};

use crate::output::{json_line, print};
use crate::remote::default_broker;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

pub type Admin = trefoil_proto::admin::admin_client::AdminClient<GrpcChannel>;

/// What every command for operators takes.
#[derive(clap::Args)]
pub struct AdminOptions {
    /// Any broker of the network [env: TREFOIL_BROKER] [default: 127.0.0.1:7000]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    broker: Option<Address>,

    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    credentials: AdminLogin,
}

/// What a command prints: as text, and as JSON.
pub type Report = (String, serde_json::Value);

impl AdminOptions {
    /// It may ask for a password.
    pub fn connect(&self) -> Result<AdminClient> {
        let broker = self.broker.clone().map_or_else(default_broker, Ok)?;
        AdminClient::new(broker, &self.credentials)
    }

    /// Prints what a command reports, or why it has failed.
    pub fn finish(&self, report: Result<Report>) -> ExitCode {
        let printed =
            report.and_then(|(text, json)| print(&if self.json { json_line(&json) } else { text }));
        server::exit(
            "trefoil",
            printed.map_err(|error| anyhow!(escaped(&format!("{error:#}")))),
        )
    }
}

#[derive(clap::Args)]
pub struct AdminLogin {
    #[command(flatten)]
    access: AccessOptions,
    /// Prove the brokers' secret, in place of a login
    #[arg(long, global = true, help_heading = "Security", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

pub struct AdminClient {
    pub address: Address,
    pub access: ConsoleAccess,
    trust: Option<Trust>,
    secret: Option<ClusterSecret>,
}

impl AdminClient {
    /// It may ask for a password.
    pub fn new(address: Address, credentials: &AdminLogin) -> Result<Self> {
        let (mut options, secret) = (credentials.access.clone(), &credentials.cluster_secret_file);
        // TREFOIL_USER may name the very user whose password is lost.
        options.user.take_if(|_| secret.is_some());
        Ok(Self {
            secret: secret.as_deref().map(ClusterSecret::load).transpose()?,
            trust: options.trust()?.map(|it| it.into_transport()),
            access: options.resolve([&address])?,
            address,
        })
    }

    /// `None` if what answers does not speak HTTP/2.
    pub async fn client(&self) -> Result<Option<MeshClient<GrpcChannel>>> {
        Ok(self.channel().await?.map(MeshClient::new))
    }

    /// Makes one call of the Admin service, however long it takes.
    pub async fn call<T>(
        &self,
        call: impl AsyncFnOnce(Admin) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let admin = self.admin().await?.max_decoding_message_size(usize::MAX);
        call(admin)
            .await
            .map(Response::into_inner)
            .map_err(|fault| self.failure(&fault))
    }

    async fn admin(&self) -> Result<Admin> {
        let channel = self.within(CONNECT_PATIENCE, self.channel()).await?;
        Ok(Admin::new(channel.with_context(|| {
            format!("what answers at {} is not a Trefoil broker", self.address)
        })?))
    }

    /// Why a call has failed.
    pub fn failure(&self, fault: &Status) -> Error {
        let (address, why) = (&self.address, escaped(fault.message()));
        self.refusal(fault).unwrap_or_else(|| match fault.code() {
            Code::Unimplemented => {
                anyhow!("{address} is a directory, or a broker of an earlier release")
            }
            Code::Unknown | Code::Internal | Code::Cancelled => {
                anyhow!("the connection to {address} has failed: {why}")
            }
            _ => anyhow!(why),
        })
    }

    async fn channel(&self) -> Result<Option<GrpcChannel>> {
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
        let channel = GrpcChannel::open(socket, address).await.ok();
        Ok(channel.map(|channel| match &self.access.login {
            Some(login) => channel.with_login(&login.user, &login.password),
            None => channel,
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
