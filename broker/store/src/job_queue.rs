//! Short blocking jobs that share a few threads, so that a crowd of them does not wake a thread each.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::runner::Runner;

type Job = Box<dyn FnOnce() + Send>;

pub struct JobQueue(Arc<Mutex<QueuedJobs>>);

struct QueuedJobs {
    jobs: VecDeque<Job>,
    idle_threads: usize,
}

impl JobQueue {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Mutex::new(QueuedJobs {
            jobs: VecDeque::new(),
            idle_threads: threads,
        })))
    }

    /// The work is left undone if the caller has gone before its turn.
    pub async fn run<T: Send + 'static>(
        &self,
        runner: &Runner,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (answer, answered) = oneshot::channel();
        let job = move || {
            if !answer.is_closed() {
                let _ = answer.send(work());
            }
        };
        if self.push(Box::new(job)) {
            let queued = self.0.clone();
            drop(runner.run(move || std::iter::from_fn(|| next(&queued)).for_each(|job| job())));
        }
        match answered.await {
            Ok(value) => value,
            // The job has panicked, which ends all of the store's tasks.
            Err(_) => std::future::pending().await,
        }
    }

    /// Answers whether it needs one more thread.
    fn push(&self, job: Job) -> bool {
        let mut queued = self.0.lock();
        queued.jobs.push_back(job);
        let has_thread = queued.idle_threads > 0;
        queued.idle_threads -= usize::from(has_thread);
        has_thread
    }
}

fn next(queued: &Mutex<QueuedJobs>) -> Option<Job> {
    let mut queued = queued.lock();
    let job = queued.jobs.pop_front();
    queued.idle_threads += usize::from(job.is_none());
    job
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn every_job_is_answered_and_few_run_at_once() {
        let (queue, runner) = (JobQueue::new(2), Runner::threads());
        let running = Arc::new(AtomicUsize::new(0));
        for _ in 0..3 {
            let jobs = (0..200).map(|number| {
                let running = running.clone();
                queue.run(&runner, move || {
                    let others = running.fetch_add(1, SeqCst);
                    std::thread::yield_now();
                    running.fetch_sub(1, SeqCst);
                    (others < 2).then_some(number)
                })
            });
            assert_eq!(join_all(jobs).await, Vec::from_iter((0..200).map(Some)));
        }
    }
}
