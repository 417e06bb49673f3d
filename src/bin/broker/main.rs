//! The `broker` command.

mod arguments;
mod limits;
mod moderation;
mod users;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;

use arguments::Arguments;
use moderation::Moderator;
use tokio::runtime::Builder;
use tracing::{Level, error, info};
use trefoil::server;
use trefoil_broker::{Broker, ListenError};

/// Tasks here do a whole batch in one poll, so sockets are checked after only a few of them.
const POLLS_BETWEEN_EVENTS: u32 = 13;
/// More threads than this only queue for the router.
const MAX_DEFAULT_THREADS: usize = 8;

fn main() -> ExitCode {
    let arguments: Arguments = server::settings();
    server::start_logging(Level::INFO);
    server::raise_descriptor_limit();
    keep_freed_memory();
    let moderator = Arc::<Moderator>::default();
    let mut runtime = runtime(arguments.threads, moderator.clone());
    let outcome = server::block_on(&mut runtime, run(arguments, &moderator));
    server::exit("broker", outcome.unwrap_or_else(|error| Err(error.into())))
}

/// glibc hands freed memory back to the kernel beyond twice the largest block that it has seen
/// freed, so it would do that between any two batches. Freeing one large block raises that mark.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));
}

fn runtime(threads: Option<NonZeroUsize>, moderator: Arc<Moderator>) -> Builder {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    // The kernel's half of the work needs cores too.
    let threads = threads.map_or((cores / 2).clamp(1, MAX_DEFAULT_THREADS), NonZeroUsize::get);
    let mut builder = if threads == 1 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    (builder.worker_threads(threads)).event_interval(POLLS_BETWEEN_EVENTS);
    builder.on_thread_park(move || moderator.end_turn());
    builder
}

async fn run(mut arguments: Arguments, moderator: &Moderator) -> anyhow::Result<()> {
    let stop = server::stop_signal()?;
    let (unix, shm) = (arguments.unix.take(), arguments.shm.take());
    let data_dir = std::path::absolute(arguments.data_dir())?;
    let tls = arguments.users.secure(arguments.security.tls()?)?;
    let cluster_secret = arguments.security.cluster_secret()?;
    let users = arguments.users.clone();
    let (mut config, listen) = arguments.into_settings();
    config.users = users.read()?;
    // Listening would refuse this too, but only once the data folder has been opened.
    if config.users.is_some() && listen.is_some() && cluster_secret.is_none() {
        return Err(ListenError::NoClusterSecret.into());
    }
    let broker = Broker::start(config);
    moderator.watch(broker.activity());
    let reloading = server::at_hangups(tls.clone(), async || {
        if let Err(error) = users.clone().reload(&broker).await {
            error!("the users stay as they were: {error}");
        }
    })?;
    broker.store_in(&data_dir).await?;
    // The port comes first, so that local clients too wait until the network is joined.
    if let Some(mut listen) = listen {
        (listen.tls, listen.cluster_secret) = (tls, cluster_secret);
        broker.listen(listen).await?;
    }
    if let Some(path) = unix {
        broker.listen_unix(path).await?;
    }
    match shm {
        #[cfg(target_os = "linux")]
        Some(path) => broker.listen_shm(path).await?,
        #[cfg(not(target_os = "linux"))]
        Some(_) => anyhow::bail!("shared memory needs Linux"),
        None => {}
    }
    info!("the data folder is {}", data_dir.display());
    tokio::select! {
        () = stop => {}
        failure = broker.failed() => return Err(failure.into()),
        never = reloading => match never {},
    }
    info!("stopping");
    let stop_now = server::stop_signal()?;
    tokio::select! {
        () = broker.shutdown() => info!("stopped"),
        () = stop_now => info!("stopped at once, by a second signal"),
    }
    Ok(())
}
