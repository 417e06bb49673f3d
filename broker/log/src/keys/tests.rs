//! The index and cleaning, against a model that keeps every record.

use std::collections::BTreeMap;

use fastrand::Rng;
use trefoil_proto::data::attributes::NULL;

use super::*;
use crate::segments::tests::{new_log, open, try_read_all};
use crate::{Cleaning, Extents, Message, Records, SimDisk};

/// By offset: a key, which may be empty, and whether the value is null.
type Model = BTreeMap<u64, (String, bool)>;

fn write(log: &SegmentLog, model: &mut Model, all: Vec<(String, bool)>) {
    let (null, offset) = (
        [b"\x0a\x07\x0a\x05", NULL.as_bytes()].concat(),
        log.bounds().latest,
    );
    let messages = all.iter().map(|(key, is_null)| Message {
        key: key.as_bytes(),
        data: if *is_null { b"" } else { b"some value" },
        headers: if *is_null { &null } else { b"" },
    });
    let batch = StoredBatch {
        offset,
        timestamp: 1,
        publisher: "p".into(),
        records: Records::of(&Vec::from_iter(messages)),
    };
    log.append(&[batch], &Extents::new()).unwrap();
    model.extend((offset..).zip(all));
}

fn write_some(log: &SegmentLog, model: &mut Model, rng: &mut Rng, keys: u32) {
    let record = |_| match rng.u8(..20) {
        0 => (String::new(), false),
        kind => (format!("key-{}", rng.u32(..keys)), kind < 4),
    };
    write(log, model, (0..1500).map(record).collect());
}

fn last_records(model: &Model) -> BTreeMap<&str, Found> {
    let keyed = model.iter().filter(|(_, (key, _))| !key.is_empty());
    keyed
        .map(|(&offset, &(ref key, is_null))| (&**key, Found { offset, is_null }))
        .collect()
}

fn check(keys: &KeyIndex, model: &Model) {
    let (wanted, found): (Vec<_>, Vec<_>) = last_records(model)
        .into_iter()
        .map(|(key, it)| (key, Some(it)))
        .unzip();
    assert_eq!(keys.find(&wanted, &[]).unwrap(), found);
    assert_eq!(keys.find(&["other"], &[]).unwrap(), [None]);
}

fn clean(keys: &KeyIndex, cleaning: Cleaning) -> Result<(), Error> {
    let mut from = 0;
    while from < cleaning.before {
        let superseded = keys.superseded(cleaning, from)?;
        while let Some(next) = keys.log.clean(&superseded, from)? {
            from = next;
        }
        from = superseded.end;
    }
    Ok(())
}

fn offsets(log: &SegmentLog) -> Vec<u64> {
    try_read_all(log)
        .unwrap()
        .iter()
        .flat_map(|it| it.offset..it.end())
        .collect()
}

#[test]
fn a_cleaning_leaves_exactly_each_keys_last_record_and_all_without_a_key() {
    for seed in 0..6 {
        let ((disk, mut log), mut rng, mut model) = (new_log(), Rng::with_seed(seed), Model::new());
        let (count, mut nulls_before) = ([5, 300, 5000][seed as usize % 3], 0);
        for _ in 0..3 {
            let keys = KeyIndex::new(log.clone());
            for _ in 0..rng.usize(1..9) {
                write_some(&log, &mut model, &mut rng, count);
                keys.upkeep().unwrap();
            }
            check(&keys, &model);
            let before = log.bounds().latest;
            let last = BTreeSet::from_iter(last_records(&model).values().map(|it| it.offset));
            model.retain(|offset, (key, is_null)| {
                key.is_empty() || last.contains(offset) && !(*is_null && *offset < nulls_before)
            });
            write_some(&log, &mut model, &mut rng, count);

            let cleaning = Cleaning {
                before,
                nulls_before,
            };
            clean(&keys, cleaning).unwrap();
            let mark = log.sync().unwrap();
            log.release(&mark).unwrap();
            keys.forget(cleaning).unwrap();
            check(&keys, &model);
            disk.lose_power();
            (log, nulls_before) = (open(&disk, &mark), before);
            assert!(offsets(&log).iter().eq(model.keys()), "seed {seed}");
            assert_eq!(log.bounds().earliest, 0, "holes are no loss");
        }
    }
}

#[test]
fn cleaning_is_worth_it_once_about_half_is_superseded() {
    let ((_, log), mut model) = (new_log(), Model::new());
    let keys = KeyIndex::new(log.clone());
    let mut put = |count| {
        write(
            &log,
            &mut model,
            (0..count).map(|n| (format!("{n:05}"), false)).collect(),
        )
    };
    put(2000);
    put(1000);
    assert!(!keys.is_worth_cleaning(0, 0).unwrap());
    put(1000);
    assert!(keys.is_worth_cleaning(0, 0).unwrap());
    assert!(!keys.is_worth_cleaning(0, 1 << 20).unwrap());
}

fn index_files(disk: &SimDisk) -> Vec<(std::path::PathBuf, u64)> {
    let mut files = disk.files();
    files.retain(|(path, _)| path.extension().is_some_and(|it| it == "keys"));
    files
}

#[test]
fn a_damaged_index_is_made_again_and_its_runs_stay_few() {
    let ((disk, log), mut rng, mut model) = (new_log(), Rng::with_seed(1), Model::new());
    let keys = KeyIndex::new(log.clone());
    for _ in 0..20 {
        write_some(&log, &mut model, &mut rng, 500);
        keys.upkeep().unwrap();
        assert!((1..=MAX_RUNS).contains(&index_files(&disk).len()));
    }
    for _ in 0..10 {
        let (path, length) = rng.choice(index_files(&disk)).unwrap();
        disk.flip_bit(path, rng.u64(..length * 8));
        let keys = KeyIndex::new(log.clone());
        check(&keys, &model);
        keys.upkeep().unwrap();
    }
    keys.remove().unwrap();
    assert_eq!(index_files(&disk), []);
}

#[test]
fn a_cleaning_that_is_cut_short_at_any_step_loses_nothing() {
    for steps in 0.. {
        let ((disk, log), mut model) = (new_log(), Model::new());
        (0..4).for_each(|seed| write_some(&log, &mut model, &mut Rng::with_seed(seed), 50));
        let mark = log.sync().unwrap();
        disk.fail_after(steps);
        let cleaning = Cleaning {
            before: log.bounds().latest,
            nulls_before: 0,
        };
        let outcome = clean(&KeyIndex::new(log), cleaning);
        disk.lose_power();
        let log = open(&disk, &mark);
        assert!(offsets(&log).iter().eq(model.keys()), "after {steps} steps");
        check(&KeyIndex::new(log), &model);
        if outcome.is_ok() {
            return;
        }
    }
}
