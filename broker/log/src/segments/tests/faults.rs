//! Disks that are full, fail or lose power.

use fastrand::Rng;

use super::*;

#[test]
fn a_full_disk_fails_appends_cleanly_while_reads_go_on_and_writes_resume() {
    let (disk, log) = new_log();
    let mut all = fill(&log, 15, 1000);
    let used = disk.used();
    disk.set_capacity(Some(used + 30_000));
    let more: Vec<_> = (15..30).map(|n| batch(n * 4, 4, 1000)).collect();
    assert!(log.add(&more).unwrap_err().is_full());
    assert_eq!((read_all(&log), disk.used()), (all.clone(), used));
    disk.set_capacity(None);
    log.add(&more).unwrap();
    all.extend(more);
    let mark = log.sync().unwrap();
    disk.lose_power();
    assert_eq!(read_all(&open(&disk, &mark)), all);
}

#[test]
fn a_sync_that_failed_never_succeeds_until_the_log_is_opened_again() {
    for others in [0, 40] {
        let disk = SimDisk::new(1);
        let shared = segments(&disk);
        let log = shared.empty(DIR.into());
        let (all, stored) = (fill(&log, 2, 8), log.sync().unwrap());
        let others = (0..others).map(|n| shared.empty(format!("/data/{n}").into()));
        let marks: Vec<_> = (others
            .chain([log.clone()])
            .inspect(|log| drop(fill(log, 1, 8))))
        .map(|log| (log.clone(), log.seal().unwrap()))
        .collect();
        disk.set_error_rate(1.0);
        assert!(matches!(shared.sync(&marks), Err(Error::SyncFailed { .. })));
        disk.set_error_rate(0.0);
        assert!(matches!(log.sync(), Err(Error::SyncFailed { .. })));
        let log = reopen(&shared, DIR.into(), &stored).unwrap();
        assert_eq!(read_all(&log), all);
        fill(&log, 1, 8);
        log.sync().unwrap();
    }
}

#[test]
fn a_loss_that_was_reported_to_another_shard_fails_this_ones_sync_too() {
    // Many logs are synced with the file system, and a few by their files, be those open or not.
    for (count, open_files) in [(40, 100), (20, 100), (20, 1)] {
        let disk = SimDisk::new(1);
        let shard = |name, count| {
            let dir = PathBuf::from(name);
            create_dir_synced(&*disk.handle(), &dir).unwrap();
            let shared = segments_in(disk.handle(), &dir, open_files);
            let logs = (0..count).map(|n| shared.empty(dir.join(format!("{n}"))));
            let logs = logs.inspect(|log| drop(fill(log, 1, 8)));
            let marks: Vec<_> = logs.map(|log| (log.clone(), log.seal().unwrap())).collect();
            move || shared.sync(&marks)
        };
        let (sync_other, sync_own) = (shard("/other", 40), shard("/own", count));
        disk.set_error_rate(1.0);
        assert!(sync_other().is_err());
        disk.set_error_rate(0.0);
        let outcome = sync_own();
        assert!(
            matches!(outcome, Err(Error::SyncFailed { .. })),
            "{count} in {open_files}"
        );
        // What is written after the failure is not blamed for it.
        shard("/later", count)().unwrap();
    }
}

/// Uses a log at random under faults, and answers with the first thing that is wrong with it.
fn exercise(seed: u64, ignores_syncs: bool) -> Result<(), String> {
    let (mut rng, disk) = (Rng::with_seed(seed), SimDisk::new(seed));
    let (mut stored, mut log) = (Mark::default(), open(&disk, &Mark::default()));
    let (mut all, mut trimmed) = (Vec::new(), 0);
    let retention = [SMALL, Retention::default()][rng.usize(..2)];
    disk.ignore_syncs(ignores_syncs);
    for _ in 0..12 {
        log.set_retention(retention);
        disk.set_error_rate([0.0, 0.1][rng.usize(..2)]);
        disk.fail_after(rng.u64(..80));
        for _ in 0..25 {
            let latest = log.bounds().latest;
            match rng.u8(..10) {
                0 => {
                    let before = latest.saturating_sub(rng.u64(..3) * rng.u64(..30));
                    trimmed = trimmed.max(before);
                    let _ = log.trim(before);
                }
                1 | 2 => {
                    stored = log.sync().unwrap_or(stored);
                    let _ = log.release(&stored);
                }
                _ => {
                    let size = [8, 800, 8000, 40_000][rng.usize(..4)];
                    let batches = [batch(latest, 3, size), batch(latest + 3, 1, 80)];
                    if log.add(&batches).is_ok() {
                        all.extend(batches);
                    }
                }
            }
        }
        match rng.bool() {
            true => disk.kill(),
            false => disk.lose_power(),
        }
        disk.set_error_rate(0.0);
        log = open(&disk, &stored);
        let (bounds, latest) = (log.bounds(), stored.bounds().latest);
        all.retain(|batch: &StoredBatch| batch.offset < latest);
        let read = try_read_all(&log).map_err(|error| error.to_string())?;
        if bounds.earliest > trimmed || read != between(&all, bounds.earliest, latest) {
            return Err(format!("{bounds:?} is wrong after {stored:?}"));
        }
        let offset = rng.u64(bounds.earliest..=latest);
        let page = log.read(Start::Offset(offset), ALL);
        assert_eq!(page.unwrap().batches, between(&all, offset, latest));
    }
    Ok(())
}

#[test]
fn all_before_a_synced_mark_survives_errors_kills_and_loss_of_power() {
    for seed in 0..40 {
        assert_eq!(exercise(seed, false), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_disk_that_ignores_syncs_is_caught() {
    assert!(
        (0..10)
            .filter(|seed| exercise(*seed, true).is_err())
            .count()
            >= 5
    );
}
