//! What the broker does at SIGHUP.

use std::convert::Infallible;
use std::io;

use tokio::task::spawn_blocking;
use tracing::error;
use trefoil_broker::{Broker, Tls};

use crate::users::UsersFile;

/// Catches SIGHUP from now on. The future reloads at each.
#[cfg(unix)]
pub fn at_hangups(
    broker: &Broker,
    users: UsersFile,
    tls: Option<Tls>,
) -> io::Result<impl Future<Output = Infallible>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(async move {
        while hangups.recv().await.is_some() {
            if let Some(tls) = tls.clone() {
                // It logs its own outcome.
                drop(spawn_blocking(move || trefoil::server::reload_certificate(&tls)).await);
            }
            if let Err(error) = reload_users(broker, users.clone()).await {
                error!("the users stay as they were: {error}");
            }
        }
        std::future::pending().await
    })
}

#[cfg(not(unix))]
pub fn at_hangups(
    _: &Broker,
    _: UsersFile,
    _: Option<Tls>,
) -> io::Result<impl Future<Output = Infallible>> {
    Ok(std::future::pending())
}

async fn reload_users(broker: &Broker, file: UsersFile) -> anyhow::Result<()> {
    if let Some(users) = spawn_blocking(move || file.read()).await?? {
        broker.replace_users(&users)?;
    }
    Ok(())
}
