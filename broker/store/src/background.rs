//! Threads of low priority, for disk work that must not hold up the write-ahead log's syncs.

use std::sync::{Arc, OnceLock};

use futures_util::future::{self, BoxFuture};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Each store has its own, so that a disk that hangs holds up no other store in the process.
#[derive(Debug, Default)]
pub struct Background {
    /// Only its blocking threads are used. They are apart from the caller's because a thread that
    /// has lowered its priority cannot raise it again.
    pool: OnceLock<Option<Runtime>>,
}

impl Background {
    /// As with `spawn_blocking`, the work does not outlast the caller's runtime, after which
    /// another store may open the same folder.
    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let Some(pool) = self.pool.get_or_init(new_pool) else {
            return tokio::task::spawn_blocking(work);
        };
        let slot = Arc::new(Mutex::new(Some(work)));
        let held = (Fence(slot.clone()), self.clone());
        let job = pool.spawn_blocking(move || {
            let mut running = slot.lock();
            running.take().map(|work| work())
        });
        tokio::spawn(async move {
            let _held = held;
            match outcome_of(job).await {
                Some(value) => value,
                // Only the end of this task takes the work back.
                None => future::pending().await,
            }
        })
    }
}

/// Passes a task's panic on.
pub fn outcome_of<T: Send + 'static>(task: JoinHandle<T>) -> BoxFuture<'static, T> {
    Box::pin(async move {
        match task.await.map_err(|error| error.try_into_panic()) {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller.
            Err(Err(_)) => future::pending().await,
        }
    })
}

impl Drop for Background {
    fn drop(&mut self) {
        // A plain drop would wait, which a task must not.
        if let Some(pool) = self.pool.take().flatten() {
            pool.shutdown_background();
        }
    }
}

fn new_pool() -> Option<Runtime> {
    // Few, so that a sync seldom queues behind several of their writes.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = Builder::new_current_thread();
    builder.thread_name("background").on_thread_start(give_way);
    builder.max_blocking_threads(cores.div_ceil(2)).build().ok()
}

/// Elsewhere this would apply to the whole process.
#[cfg(target_os = "linux")]
fn give_way() {
    // Leaves about a tenth of a contended core, so the work is never starved.
    const NICENESS: i32 = 10;
    rustix::process::nice(NICENESS).ok();
}

#[cfg(not(target_os = "linux"))]
fn give_way() {}

/// Work, locked while it runs. Dropping this waits for it, or takes it back if it has not begun.
struct Fence<F>(Arc<Mutex<Option<F>>>);

impl<F> Drop for Fence<F> {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn only_background_work_loses_priority() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let (runner, usual) = (crate::runner::Runner::threads(), niceness());
        let lowered = runner.run_in_background(niceness).await;
        assert_eq!(lowered, (usual + 10).min(19));
        assert_eq!(runner.run(niceness).await, usual);
        assert_eq!(niceness(), usual);
    }

    #[test]
    fn no_work_goes_on_after_its_runtime() {
        let runtime = Builder::new_current_thread().build().unwrap();
        let (tell, told) = mpsc::channel();
        let entered = runtime.enter();
        Arc::<Background>::default().spawn(move || {
            tell.send("begun").unwrap();
            std::thread::sleep(Duration::from_millis(100));
            tell.send("ended").unwrap();
        });
        assert_eq!(told.recv(), Ok("begun"));
        drop(entered);
        drop(runtime);
        assert_eq!(told.try_recv(), Ok("ended"));
    }

    #[tokio::test]
    async fn a_store_whose_work_hangs_holds_up_no_other() {
        let (stuck, sound) = <(Arc<Background>, Arc<Background>)>::default();
        let (releases, waits): (Vec<_>, Vec<_>) = (0..256).map(|_| mpsc::channel::<()>()).unzip();
        for wait in waits {
            stuck.spawn(move || wait.recv());
        }
        let answer = tokio::time::timeout(Duration::from_secs(60), sound.spawn(|| 7)).await;
        drop(releases);
        assert_eq!(answer.unwrap().unwrap(), 7);
    }
}
