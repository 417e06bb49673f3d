//! Drives the fuzz targets among Trefoil's tests.
//!
//! A target is a function of bytes that asserts what must hold, and answers whether its input got
//! past the parser. `TREFOIL_FUZZ_CASES` and `TREFOIL_FUZZ_SEED` choose how many inputs, and which.

mod mutate;
pub mod samples;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

const USUAL_CASES: u64 = 2000;
/// Accepted inputs are mutated further, so that changes add up.
const KEPT_INPUTS: usize = 128;
const MAX_KEPT_BYTES: usize = 4096;

/// What a target's input is made of, so that most mutations can leave its lengths right.
#[derive(Debug, Clone, Copy)]
pub enum Shape {
    /// Text, or a format that is not protobuf.
    Raw,
    /// One protobuf message.
    Message,
    /// Protobuf messages, each behind a 4-byte length.
    Frames,
}

/// Gives `target` the `samples`, which it must accept, and then mutations of them.
pub fn run(shape: Shape, samples: &[impl AsRef<[u8]>], mut target: impl FnMut(&[u8]) -> bool) {
    let cases = setting("TREFOIL_FUZZ_CASES", USUAL_CASES);
    let seed = setting("TREFOIL_FUZZ_SEED", 1);
    let mut attempt = |input: &[u8]| {
        catch_unwind(AssertUnwindSafe(|| target(input))).unwrap_or_else(|panic| {
            eprintln!("seed {seed} failed on b\"{}\"", input.escape_ascii());
            resume_unwind(panic)
        })
    };
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        assert!(
            attempt(sample),
            "the sample b\"{}\" is refused",
            sample.escape_ascii()
        );
    }
    let (mut rng, mut accepted) = (Rng::with_seed(seed), 0);
    let mut kept: Vec<_> = samples.iter().map(|sample| sample.to_vec()).collect();
    for _ in 0..cases {
        let mut input = match rng.bool() {
            true => samples[rng.usize(..samples.len())].to_vec(),
            false => kept[rng.usize(..kept.len())].clone(),
        };
        for _ in 0..rng.usize(1..=3) {
            let donor = samples[rng.usize(..samples.len())];
            mutate::mutate(shape, &mut input, donor, &mut rng);
        }
        if attempt(&input) {
            accepted += 1;
            if input.len() <= MAX_KEPT_BYTES {
                kept.push(input);
            }
            if kept.len() > KEPT_INPUTS {
                kept.swap_remove(rng.usize(..kept.len()));
            }
        }
    }
    let thread = std::thread::current();
    println!(
        "{}: {cases} cases, {accepted} accepted",
        thread.name().unwrap_or_default()
    );
    assert!(
        accepted >= cases / 100,
        "the mutations hardly get past the parser"
    );
}

/// A size for the reads that deliver `input`, which differs from one input to the next.
pub fn read_size(input: &[u8]) -> usize {
    let sum: usize = input.iter().copied().map(usize::from).sum();
    [1, 2, 3, 5, 17, 64, 1000, 100_000][sum % 8]
}

/// Names one seed, whose trace a simulation then prints, or a range such as `0..1000`.
pub const SEEDS_VARIABLE: &str = "TREFOIL_SEEDS";

/// The seeds that a simulation is asked to run.
pub fn seeds(default: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else {
        return default;
    };
    let number = |text: &str| {
        text.parse()
            .unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} takes N or N..M"))
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}
