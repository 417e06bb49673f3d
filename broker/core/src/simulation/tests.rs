//! Runs the seeds, and shows that a run replays and that the model can fail.

use std::hash::{DefaultHasher, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use trefoil_fuzz::SEEDS_VARIABLE;

use super::model::Promise;
use super::{Tamper, Trace, World};
use crate::catalogue::Change;
use crate::mesh::frames::SessionFrame;
use crate::model::Ending;

#[test]
fn the_promises_hold_under_faults() {
    let (seeds, mut failures) = (trefoil_fuzz::seeds(0..300), Vec::new());
    for seed in seeds.clone() {
        let mut world = World::new(seed);
        if seeds.end - seeds.start == 1 {
            world.trace = Trace::Printed;
        }
        let what = match catch_unwind(AssertUnwindSafe(|| world.run())) {
            Ok(Ok(())) => continue,
            Ok(Err(violation)) => format!("{:?}: {}", violation.promise, violation.what),
            Err(_) => "a panic".to_owned(),
        };
        failures.push(format!(
            "{SEEDS_VARIABLE}={seed} at {} ms: {what}",
            world.now()
        ));
    }
    assert!(
        failures.is_empty(),
        "{} seeds failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

#[test]
fn a_seed_replays_exactly() {
    let hash = |seed| {
        let mut world = World::new(seed);
        world.trace = Trace::Hashed(DefaultHasher::new());
        world.run().unwrap();
        match world.trace {
            Trace::Hashed(hasher) => hasher.finish(),
            _ => unreachable!(),
        }
    };
    let hashes = [0, 1, 2, 3].map(hash);
    assert_eq!(hashes, [0, 1, 2, 3].map(hash));
    assert_ne!(hashes[0], hashes[1]);
}

fn assert_caught(promise: Promise, tamper: Tamper) {
    let is_caught = (0..200).any(|seed| {
        let verdict = World {
            tamper,
            ..World::new(seed)
        }
        .run();
        verdict.is_err_and(|violation| violation.promise == promise)
    });
    assert!(is_caught, "no seed broke {promise:?}");
}

#[test]
fn acknowledging_a_change_before_it_has_come_is_caught() {
    assert_caught(Promise::Everywhere, |frame| {
        if let SessionFrame::Applied(version) = frame {
            *version += 1;
        }
    });
}

#[test]
fn a_repeated_batch_is_caught() {
    assert_caught(Promise::OnceInOrder, |frame| {
        if let SessionFrame::Batch(_, pieces) = frame {
            pieces.extend(pieces.clone());
        }
    });
}

#[test]
fn a_dropped_batch_is_caught() {
    assert_caught(Promise::NoSilentLoss, |frame| {
        if let SessionFrame::Batch(..) = frame {
            *frame = SessionFrame::Unknown;
        }
    });
}

#[test]
fn keeping_quiet_about_a_split_is_caught() {
    assert_caught(Promise::NoSilentLoss, |frame| {
        if let SessionFrame::Gap(_) = frame {
            *frame = SessionFrame::Unknown;
        }
    });
}

#[test]
fn leaving_topics_out_of_a_gap_is_caught() {
    assert_caught(Promise::NoSilentLoss, |frame| {
        if let SessionFrame::Gap(gap) = frame {
            gap.unacked.append(&mut gap.acked);
        }
    });
}

#[test]
fn keeping_a_dead_publishers_topic_is_caught() {
    assert_caught(Promise::NothingLeft, |frame| {
        if let SessionFrame::Changes { changes, .. } = frame {
            changes
                .retain(|change| !matches!(change, Change::TopicEnded(_, Ending::PublisherGone)));
        }
    });
}
