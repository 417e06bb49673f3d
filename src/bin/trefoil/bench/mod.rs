//! `trefoil bench`: measures a network's rate or latency through the client library.

mod clients;
mod plan;
mod report;

use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;
use trefoil::server;

use clients::{BenchRole, SharedRun};
pub use plan::Options;
use plan::Plan;
use report::BenchFigures;

use crate::output::print;

const TICK: Duration = Duration::from_millis(200);
const STALL: Duration = Duration::from_secs(30);
const BAR: &str = "{wide_bar} {human_pos} of {human_len} messages, {eta} left";

pub fn run(options: &Options) -> ExitCode {
    server::raise_descriptor_limit();
    server::exit("trefoil", bench(options))
}

#[tokio::main(flavor = "current_thread")]
async fn bench(options: &Options) -> Result<()> {
    let broker = options.broker()?;
    // Before signals are caught, so that Ctrl-C ends the prompt for a password.
    let access = options.access(&broker)?;
    let interrupted = server::stop_signal()?;
    let run = Arc::new(SharedRun::new(Plan::new(options, broker), access));
    let (sender, outcomes) = mpsc::unbounded_channel();
    let mut threads = Vec::new();
    let subscribers = (0..run.plan.subscribers).map(BenchRole::Subscriber);
    for role in subscribers.chain([BenchRole::Publisher]) {
        let (run, sender) = (run.clone(), sender.clone());
        let thread = thread::Builder::new().spawn(move || run.play(role, sender));
        threads.push(thread.context("cannot start a thread for each client")?);
    }
    drop(sender);

    // It draws nothing unless standard error is a terminal.
    let bar = ProgressBar::new(run.plan.pace.count).with_style(ProgressStyle::with_template(BAR)?);
    let figures = tokio::select! {
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
        figures = supervise(&run, outcomes, &bar) => figures,
    };
    bar.finish_and_clear();
    run.stop();
    for thread in threads {
        ensure!(thread.join().is_ok(), "a client's thread panicked");
    }
    let text = if options.json {
        figures?.json(&run.plan)
    } else {
        figures?.text(&run.plan)
    };
    print(&(text + "\n"))
}

/// Gathers every client's figures, or the first failure, and shows the progress meanwhile.
async fn supervise(
    run: &SharedRun,
    mut outcomes: mpsc::UnboundedReceiver<Result<BenchFigures>>,
    bar: &ProgressBar,
) -> Result<BenchFigures> {
    let mut figures = BenchFigures::default();
    let mut ticks = tokio::time::interval(TICK);
    let (mut reached, mut since) = (0, Instant::now());
    loop {
        tokio::select! {
            outcome = outcomes.recv() => match outcome {
                Some(outcome) => figures.merge(outcome?),
                None => return Ok(figures),
            },
            _ = ticks.tick() => {
                let slowest = run.window.slowest();
                bar.set_position(slowest);
                if slowest > reached {
                    (reached, since) = (slowest, Instant::now());
                } else if since.elapsed() > STALL {
                    let count = run.plan.pace.count;
                    bail!("no progress for {STALL:?}, with {reached} of {count} messages delivered");
                }
            }
        }
    }
}
