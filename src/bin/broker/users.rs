//! The broker's users: their flag, and reading their file.

use std::path::PathBuf;

use tokio::task::spawn_blocking;
use trefoil_broker::{Broker, Users, UsersError};

#[derive(Clone, clap::Args)]
pub struct UsersFile {
    /// Let in only the users of this file, which `trefoil user` keeps; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
}

impl UsersFile {
    pub fn read(&self) -> Result<Option<Users>, UsersError> {
        if let Some(path) = &self.users {
            trefoil_proto::security::warn_if_shared(path);
        }
        self.users.as_ref().map(Users::read).transpose()
    }

    pub async fn reload(self, broker: &Broker) -> anyhow::Result<()> {
        let users = spawn_blocking(move || self.read()).await??;
        Ok(users.map_or(Ok(()), |users| broker.replace_users(&users))?)
    }
}
