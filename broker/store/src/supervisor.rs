//! Ends all of a store's tasks once one of them has panicked, and tells the host.
//!
//! A store without one of its tasks would stall unannounced, and a checkpoint of what a panic has
//! left half-changed would outlast a restart.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::Host;

tokio::task_local! {
    static CURRENT: Supervisor;
}

/// One store's. Tasks inherit it from the task that starts them.
#[derive(Clone, Default)]
pub struct Supervisor(Option<Arc<SupervisorState>>);

struct SupervisorState {
    host: Arc<dyn Host>,
    has_failed: AtomicBool,
}

impl Supervisor {
    pub fn new(host: Arc<dyn Host>) -> Self {
        let has_failed = AtomicBool::new(false);
        Self(Some(Arc::new(SupervisorState { host, has_failed })))
    }

    /// That of the running task, to keep for work that the host or Raft starts.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Once anything that is watched has panicked, this unwinds instead of doing `work`.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let Some(inner) = &self.0 else {
            return work();
        };
        if inner.has_failed.load(Relaxed) {
            resume_unwind(Box::new(()));
        }
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            if !inner.has_failed.swap(true, Relaxed) {
                inner.host.panicked(&*panic);
            }
            resume_unwind(panic)
        })
    }

    /// Likewise for each step of a future.
    pub fn watch<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let (this, mut work) = (self.clone(), Box::pin(work));
        let watched = poll_fn(move |task| this.run(|| work.as_mut().poll(task)));
        CURRENT.scope(self.clone(), watched)
    }
}

impl std::fmt::Debug for Supervisor {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Supervisor")
    }
}

/// Starts a task of the same store as the running one.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(Supervisor::current().watch(task))
}

/// Likewise, until `end` is cancelled.
pub fn spawn_until(end: &CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
    spawn(end.clone().run_until_cancelled_owned(task));
}

#[cfg(test)]
mod tests {
    use std::any::Any;
    use std::time::Duration;

    use bytes::Bytes;
    use futures_util::future::BoxFuture;
    use tokio::sync::{Notify, watch};
    use tokio::time::{sleep, timeout};
    use trefoil_log::SimDisk;

    use super::*;
    use crate::{
        Config, Lane, PeerId, Peers, Pieces, RunningStore, Settings, Store, Topic, Unreachable,
    };

    /// A broker on its own, whose clock can be made to panic.
    struct Alone {
        peers: watch::Sender<Peers>,
        is_broken: AtomicBool,
        told: Notify,
    }

    impl Host for Alone {
        fn peers(&self) -> watch::Receiver<Peers> {
            self.peers.subscribe()
        }

        fn call(
            &self,
            _: PeerId,
            _: Lane,
            _: Pieces,
        ) -> BoxFuture<'static, Result<Bytes, Unreachable>> {
            Box::pin(async { Err(Unreachable) })
        }

        fn claim_founding(&self) -> BoxFuture<'static, Option<Box<dyn Send>>> {
            Box::pin(async { Some(Box::new(()) as Box<dyn Send>) })
        }

        fn topics_changed(&self, _: &[Arc<Topic>], _: &[Arc<Topic>]) {}

        fn panicked(&self, _: &(dyn Any + Send)) {
            self.told.notify_one();
        }

        fn unix_ns(&self) -> i64 {
            assert!(!self.is_broken.swap(false, Relaxed), "the clock is broken");
            1
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_in_a_task_is_told_and_nothing_touches_the_disk_after_it() {
        let me = RunningStore {
            id: PeerId(1),
            address: "here".into(),
        };
        let (linked, known) = (Vec::new(), 1);
        let host = Arc::new(Alone {
            peers: watch::Sender::new(Peers { me, linked, known }),
            is_broken: false.into(),
            told: Notify::new(),
        });
        let (disk, mut config) = (SimDisk::new(1), Config::new("/data".into()));
        (config.disk, config.is_inline) = (disk.handle(), true);
        let store = Store::open(config, host.clone()).await.unwrap();
        let settings = Settings::default().partitions(1);
        store.create("t", settings).await.unwrap();

        host.is_broken.store(true, Relaxed);
        let minute = Duration::from_secs(60);
        timeout(minute, host.told.notified()).await.unwrap();
        sleep(Duration::from_millis(1)).await;
        let operations = disk.operations();
        assert!(store.create("u", settings).await.is_err());
        drop(timeout(minute, store.shutdown()).await);
        assert_eq!(disk.operations(), operations);
    }
}
