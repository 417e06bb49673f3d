//! Runs seeds, and shows that the checks can fail.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;

use super::clients::settings;
use super::faults::Fault;
use super::world::{Plan, World};

thread_local! {
    /// The runtime swallows a task's panic, so a hook keeps the first.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            usual(panic);
        }));
    });
}

/// What the stores and the world log, in virtual time.
#[derive(Clone)]
struct Trace {
    began: Instant,
    /// Without this it is printed as it comes.
    kept: Option<Arc<Mutex<Vec<u8>>>>,
}

impl FormatTime for Trace {
    fn format_time(&self, out: &mut Writer) -> fmt::Result {
        write!(out, "{:7.3}", self.began.elapsed().as_secs_f64())
    }
}

impl std::io::Write for Trace {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match &self.kept {
            Some(kept) => kept.lock().extend(bytes),
            None => print!("{}", String::from_utf8_lossy(bytes)),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The outcome of a run, and its trace unless that is printed.
fn run(plan: Plan, is_printed: bool) -> (Result<u64, String>, String) {
    note_panics();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let text = Arc::<Mutex<Vec<u8>>>::default();
        let trace = Trace {
            began: Instant::now(),
            kept: (!is_printed).then(|| text.clone()),
        };
        let (out, detail) = (
            trace.clone(),
            if is_printed {
                Level::DEBUG
            } else {
                Level::INFO
            },
        );
        let lines = tracing_subscriber::fmt::layer()
            .with_timer(trace)
            .with_writer(move || out.clone());
        let ours = Targets::new().with_target("trefoil", detail);
        let _tracing =
            tracing::subscriber::set_default(tracing_subscriber::registry().with(lines).with(ours));
        tracing::info!("{plan:?}");
        let outcome = World::run(plan).await;
        let text = String::from_utf8_lossy(&text.lock()).into_owned();
        (PANIC.take().map_or(outcome, Err), text)
    })
}

#[test]
fn the_promises_hold_under_faults() {
    let (seeds, mut failures) = (trefoil_fuzz::seeds(0..2), String::new());
    let is_single = seeds.end - seeds.start == 1;
    for seed in seeds {
        let (outcome, trace) = run(Plan::of(seed), is_single);
        // The same seed may not fail again, so this trace is the evidence.
        if outcome.is_err() {
            print!("{trace}");
        }
        println!("seed {seed}: {outcome:?}");
        if let Err(what) = outcome {
            writeln!(failures, "seed {seed}: {what}").unwrap();
        }
    }
    assert!(failures.is_empty(), "\n{failures}");
}

#[test]
fn a_loss_of_power_everywhere_is_survived_only_because_of_syncs() {
    let plan = |ignores_syncs| Plan {
        seed: 1,
        brokers: 3,
        shards: 1,
        topic: settings(1),
        faults: vec![Fault::PowerLossOfAll],
        fault_time: Duration::from_secs(15),
        strikes_at_once: false,
        ignores_syncs,
    };
    assert!(run(plan(false), false).0.unwrap() > 10);
    run(plan(true), false).0.unwrap_err();
}
