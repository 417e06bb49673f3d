//! As fast as the slowest subscriber allows, with a bounded window in flight.
//!
//! Each subscriber has a thread. Nothing spins: on a small machine that would starve the servers.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};

use anyhow::{Result, ensure};

use super::{Clients, Subscriber};
use crate::cli::RunArgs;
use crate::connection::Connection;
use crate::payload::{self, Payload};
use crate::report::Report;

const WINDOW_BYTES: u64 = 2 * 1024 * 1024;
const WINDOW_MESSAGES: u64 = 16 * 1024;
const BATCH_BYTES: u64 = 64 * 1024;

/// Sizes in messages.
struct Plan {
    count: u64,
    window: u64,
    batch: u64,
}

impl Plan {
    fn new(args: &RunArgs) -> Self {
        let size = args.size as u64;
        let window = args.window.map_or(
            (WINDOW_BYTES / size).clamp(1, WINDOW_MESSAGES),
            NonZeroU64::get,
        );
        let batch = args.batch.map_or(BATCH_BYTES / size, NonZeroU64::get);
        // Several batches must fit the window, or it would drain between writes.
        Self {
            count: args.count.get(),
            window,
            batch: batch.min(window / 4).max(1),
        }
    }
}

/// How far each subscriber has got.
struct Progress {
    received: Vec<AtomicU64>,
    /// The count that the publisher last waited for.
    wanted: AtomicU64,
    failed: AtomicBool,
    publisher: Thread,
}

impl Progress {
    /// Must be called on the publisher's thread.
    fn new(subscribers: usize) -> Self {
        Self {
            received: (0..subscribers).map(|_| AtomicU64::new(0)).collect(),
            wanted: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            publisher: thread::current(),
        }
    }

    fn advance(&self, index: usize, received: u64) {
        self.received[index].store(received, SeqCst);
        if self.all_reached(self.wanted.load(SeqCst)) {
            self.publisher.unpark();
        }
    }

    fn fail(&self) {
        self.failed.store(true, SeqCst);
        self.publisher.unpark();
    }

    fn wait_for(&self, count: u64) -> Result<()> {
        self.wanted.store(count, SeqCst);
        while !self.all_reached(count) {
            ensure!(!self.failed.load(SeqCst), "a subscriber failed");
            thread::park();
        }
        Ok(())
    }

    fn all_reached(&self, count: u64) -> bool {
        self.received
            .iter()
            .all(|received| received.load(SeqCst) >= count)
    }
}

pub(super) fn run(args: &RunArgs, clients: &mut Clients, report: &mut Report) -> Result<()> {
    let plan = &Plan::new(args);
    report.number("window", plan.window as f64);
    report.number("batch", plan.batch as f64);

    let Clients {
        publisher,
        payload,
        subscribers,
    } = clients;
    let progress = &Progress::new(subscribers.len());
    thread::scope(|scope| {
        let threads: Vec<_> = subscribers
            .iter_mut()
            .map(|subscriber| {
                scope.spawn(move || {
                    consume(subscriber, plan, progress).inspect_err(|_| progress.fail())
                })
            })
            .collect();
        let mut errors = Vec::from_iter(produce(publisher, payload, plan, progress).err());
        for thread in threads {
            errors.extend(thread.join().expect("a subscriber panicked").err());
        }
        let errors: Vec<_> = errors.iter().map(|error| format!("{error:#}")).collect();
        ensure!(errors.is_empty(), errors.join("\n"));
        Ok(())
    })
}

fn produce(
    publisher: &mut Connection,
    payload: &mut Payload,
    plan: &Plan,
    progress: &Progress,
) -> Result<()> {
    for first in (0..plan.count).step_by(plan.batch as usize) {
        let end = plan.count.min(first + plan.batch);
        progress.wait_for(end.saturating_sub(plan.window))?;
        let sent_at = payload::now();
        for seq in first..end {
            publisher.publish(payload.stamp(seq, sent_at));
        }
        publisher.flush()?;
    }
    Ok(())
}

fn consume(subscriber: &mut Subscriber, plan: &Plan, progress: &Progress) -> Result<()> {
    while subscriber.checker.received < plan.count && !progress.failed.load(SeqCst) {
        subscriber.receive()?;
        progress.advance(subscriber.index, subscriber.checker.received);
    }
    Ok(())
}
