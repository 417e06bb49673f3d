//! Listening on a unix socket, whose connections carry frames or lead to shared memory.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::net::{UnixListener, UnixStream};
use trefoil_adapter::Arrival;

use super::socket_file::{self, SocketFile};
use super::{Admission, descriptors};

/// What becomes of each accepted connection.
pub type Welcome = fn(&Arc<Admission>, UnixStream);

/// Listens at `path` until the broker begins to stop.
pub async fn listen(
    admission: &Arc<Admission>,
    path: &Path,
    welcome: Welcome,
) -> io::Result<SocketFile> {
    let (file, socket) = socket_file::bind(path).await?;
    let listener = Listener {
        _file: file.clone(),
        socket,
    };
    admission.keep_open(listener.accept(admission.clone(), welcome));
    Ok(file)
}

/// Serves a client whose frames travel on the socket itself.
pub fn welcome(admission: &Arc<Admission>, stream: UnixStream) {
    admission.admit(stream, Arrival::default());
}

struct Listener {
    /// Dropped before the socket, while no other broker can have taken the path over.
    _file: SocketFile,
    socket: UnixListener,
}

impl Listener {
    async fn accept(self, admission: Arc<Admission>, welcome: Welcome) {
        loop {
            let (stream, _) = trefoil_proto::listen::next(|| self.socket.accept()).await;
            match descriptors::check(&stream) {
                Ok(()) => welcome(&admission, stream),
                Err(refusal) => admission.refuse(stream, None, refusal),
            }
        }
    }
}
