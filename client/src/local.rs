//! The ways to a broker on this machine: a unix socket, and shared memory.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::UnixStream;

use crate::{Connecting, Connector, Endpoint, Stream};

const BACKLOG_PAUSE: Duration = Duration::from_millis(10);

impl Endpoint {
    /// Reaches the broker that was started with `--unix PATH`.
    ///
    /// After a loss the client returns to this path, or to another endpoint that it was given.
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        Self::new(Unix(path.into()))
    }

    /// Reaches the broker that was started with `--shm PATH`, over shared memory. Linux only.
    ///
    /// After a loss the client returns to this path, or to another endpoint that it was given.
    #[cfg(all(feature = "shm", target_os = "linux"))]
    pub fn shm(path: impl Into<PathBuf>) -> Self {
        Self::new(shm::Shm(path.into()))
    }
}

#[derive(derive_more::Display)]
#[display("unix socket {_0:?}")]
struct Unix(PathBuf);

impl Connector for Unix {
    fn connect(&self) -> Connecting<'_> {
        Box::pin(async { Ok(Box::new(dial(&self.0).await?) as Box<dyn Stream>) })
    }
}

/// Where TCP would wait for room in the listener's backlog, a unix socket fails; so this waits.
async fn dial(path: &Path) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(BACKLOG_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

#[cfg(all(feature = "shm", target_os = "linux"))]
mod shm {
    use super::{Connecting, Connector, PathBuf, Stream, dial};

    #[derive(derive_more::Display)]
    #[display("shared memory {_0:?}")]
    pub struct Shm(pub PathBuf);

    impl Connector for Shm {
        fn connect(&self) -> Connecting<'_> {
            Box::pin(async {
                let stream = trefoil_proto::shm::ask(dial(&self.0).await?).await?;
                Ok(Box::new(stream) as Box<dyn Stream>)
            })
        }
    }
}
