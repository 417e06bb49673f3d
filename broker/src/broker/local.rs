//! Listening for the programs of this machine.

use std::path::Path;
use std::sync::Mutex;

use tracing::info;
use trefoil_core::locking::lock;

use super::{Broker, ListenError};
use crate::transport::socket_file::SocketFile;
use crate::transport::unix::{self, Welcome};

/// Held by the broker as well as by its listeners, which may never run again once it is dropped.
pub type SocketFiles = Mutex<Vec<SocketFile>>;

impl Broker {
    /// Serves clients on a unix socket, for [`Endpoint::unix`](trefoil_client::Endpoint::unix).
    ///
    /// A socket on which nobody listens is replaced, and anything else at `path` is an error. The
    /// file is removed when the broker stops.
    pub async fn listen_unix(&self, path: impl AsRef<Path>) -> Result<(), ListenError> {
        self.listen_at("unix socket", path.as_ref(), unix::welcome)
            .await
    }

    /// Serves clients over shared memory, for [`Endpoint::shm`](trefoil_client::Endpoint::shm).
    /// Linux only.
    ///
    /// They find the broker at the socket `path`, which is treated as by [`Broker::listen_unix`].
    #[cfg(all(feature = "shm", target_os = "linux"))]
    pub async fn listen_shm(&self, path: impl AsRef<Path>) -> Result<(), ListenError> {
        use crate::transport::shm::welcome;
        self.listen_at("shared memory", path.as_ref(), welcome)
            .await
    }

    async fn listen_at(
        &self,
        kind: &str,
        path: &Path,
        welcome: Welcome,
    ) -> Result<(), ListenError> {
        let address = format!("{kind} {path:?}");
        let file = match unix::listen(&self.admission, path, welcome).await {
            Ok(file) => file,
            Err(cause) => return Err(ListenError::Bind { address, cause }),
        };
        lock(&self.socket_files).push(file);
        info!("listening on {address}");
        Ok(())
    }
}
