//! Gives a client of the shared-memory socket its rings.

use std::sync::Arc;

use tokio::net::UnixStream;
use tokio::time::timeout;
use tracing::warn;
use trefoil_adapter::Arrival;
use trefoil_native as native;
use trefoil_proto::shm;

use super::Admission;

pub fn welcome(admission: &Arc<Admission>, socket: UnixStream) {
    admission
        .hub
        .spawn_connection(introduce(admission.clone(), socket));
}

async fn introduce(admission: Arc<Admission>, mut socket: UnixStream) {
    let patience = admission.hub.config.handshake_timeout;
    match timeout(patience, shm::is_asked_for(&mut socket)).await {
        Ok(Ok(true)) => match shm::offer(socket).await {
            Ok(stream) => admission.admit(stream, Arrival::default()),
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
            Err(error) => warn!("cannot share memory with a client: {error}"),
        },
        Ok(Ok(false)) => {
            let cause = "this socket is for shared memory; connect with --shm or Endpoint::shm";
            native::refuse_stray(socket, cause).await;
        }
        Ok(Err(_)) => {}
        Err(_) => native::refuse_silent(socket, patience).await,
    }
}
