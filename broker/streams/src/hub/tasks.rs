//! The broker's tasks, and what a panic in one means.
//!
//! A broker that has lost a task or whose state is half-changed would go on taking messages that it
//! cannot deliver. So it stops, which its clients and peers notice as they would a crash.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::error;
use trefoil_core::locking::Poisoned;
use trefoil_core::model::Refusal;

use super::Hub;

/// Why the broker has stopped by itself, if it has.
pub type StopReason = Arc<OnceLock<String>>;

/// An answer that is on its way. A write goes on whether or not this is polled.
pub type Pending<T> = BoxFuture<'static, Result<T, Refusal>>;

/// An answer that is there already.
pub fn ready<T: Send + 'static>(outcome: Result<T, Refusal>) -> Pending<T> {
    std::future::ready(outcome).boxed()
}

impl Hub {
    /// Runs `work` to its end, whether or not anybody waits for it.
    pub fn detach<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Pending<T> {
        let (reply, answer) = oneshot::channel();
        self.spawn(work.map(|outcome| drop(reply.send(outcome))));
        (answer.map(|answer| answer.unwrap_or(Err(Refusal::ShuttingDown)))).boxed()
    }

    /// Runs `task` until it ends or the broker has stopped. A panic in it stops the broker.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_with(task, true);
    }

    /// Likewise for a client's connection. A panic outside every lock ends only that, so that no
    /// client can stop the broker by a fault in a parser.
    pub fn spawn_connection(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_with(task, false);
    }

    /// For a panic in a task that is not the hub's.
    pub fn stop_after(&self, panic: &(dyn Any + Send)) {
        note(&self.failure, describe(panic));
        self.stopped.cancel();
    }

    fn spawn_with(&self, task: impl Future<Output = ()> + Send + 'static, is_vital: bool) {
        let (stopped, failure) = (self.stopped.clone(), self.failure.clone());
        let task = AssertUnwindSafe(stopped.clone().run_until_cancelled_owned(task));
        // Not an async block, which would hold the task twice.
        tokio::spawn(task.catch_unwind().map(move |outcome| match outcome {
            Err(panic) if is_vital || panic.is::<Poisoned>() => {
                note(&failure, describe(&*panic));
                stopped.cancel();
            }
            _ => {}
        }));
    }
}

fn note(failure: &StopReason, why: String) {
    failure.get_or_init(|| {
        error!("stopping at once, because {why}");
        why
    });
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text =
        (panic.downcast_ref::<String>().map(String::as_str)).or(panic.downcast_ref().copied());
    match text {
        Some(text) => format!("a task has panicked: {text}"),
        None if panic.is::<Poisoned>() => "a task has panicked while it held a lock".into(),
        None => "a task has panicked".into(),
    }
}
