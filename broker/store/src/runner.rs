//! Starts work that outlasts its caller. What blocks runs away from the runtime's thread, or on it
//! in a simulation.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio_util::sync::CancellationToken;

use crate::background::{Background, outcome_of};
use crate::supervisor::Supervisor;
use crate::{Error, Pending};

/// Runs `work` until it ends or `stop` is cancelled, whether or not the answer is polled.
pub fn detach<T: Send + 'static>(
    stop: &CancellationToken,
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
    stopped: fn() -> Error,
) -> Pending<T> {
    let task = tokio::spawn(stop.clone().run_until_cancelled_owned(work));
    Box::pin(async move { task.await.ok().flatten().unwrap_or_else(|| Err(stopped())) })
}

/// Where blocking work runs.
#[derive(Debug, Clone)]
pub struct Runner {
    /// `None` if all work is done inline.
    background: Option<Arc<Background>>,
    supervisor: Supervisor,
}

impl Runner {
    /// Uses the runtime's pool of blocking threads.
    pub fn threads() -> Self {
        Self {
            background: Some(Arc::default()),
            supervisor: Supervisor::current(),
        }
    }

    /// Does the work within the call, so that a simulation needs only one thread.
    pub fn inline() -> Self {
        Self {
            background: None,
            supervisor: Supervisor::current(),
        }
    }

    /// Starts `work`, which goes on whether or not the answer is polled.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let work = self.watched(work);
        if self.background.is_none() {
            return future::ready(work()).boxed();
        }
        outcome_of(tokio::task::spawn_blocking(work))
    }

    /// As [`Self::run`], for work that writers seldom wait for: it gives way to other threads.
    pub fn run_in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        match &self.background {
            Some(background) => outcome_of(background.spawn(self.watched(work))),
            None => self.run(work),
        }
    }

    fn watched<T, F: FnOnce() -> T>(&self, work: F) -> impl FnOnce() -> T + use<T, F> {
        let supervisor = self.supervisor.clone();
        move || supervisor.run(work)
    }
}
