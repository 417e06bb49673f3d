//! The broker's users: their flag, and reading their file.

use std::path::PathBuf;

use tokio::task::spawn_blocking;
use trefoil_broker::{Broker, Users, UsersError};
use trefoil_proto::security::Tls;

#[derive(Clone, clap::Args)]
pub struct UsersFile {
    /// Let in only the users of this file, which `trefoil user` keeps; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,

    /// Let the certificates of this authority log users in
    #[arg(long, value_name = "PEM")]
    tls_client_ca: Option<PathBuf>,
}

impl UsersFile {
    pub fn read(&self) -> Result<Option<Users>, UsersError> {
        if let Some(path) = &self.users {
            trefoil_proto::security::warn_if_shared(path);
        }
        self.users.as_ref().map(Users::read).transpose()
    }

    /// Has `tls` ask clients for certificates, if they are to log users in.
    pub fn secure(&self, tls: Option<Tls>) -> anyhow::Result<Option<Tls>> {
        match (&self.tls_client_ca, tls) {
            (None, tls) => Ok(tls),
            (Some(authority), Some(tls)) if self.users.is_some() => {
                Ok(Some(tls.with_client_authority(authority)?))
            }
            _ => anyhow::bail!("--tls-client-ca needs --tls-cert, --tls-key and --users"),
        }
    }

    pub async fn reload(self, broker: &Broker) -> anyhow::Result<()> {
        let users = spawn_blocking(move || self.read()).await??;
        Ok(users.map_or(Ok(()), |users| broker.replace_users(&users))?)
    }
}
