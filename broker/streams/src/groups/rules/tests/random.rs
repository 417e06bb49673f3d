//! Seeded histories of joins, leaves, lost readings, stalled edits and changes of home.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::rig::{Rig, SECOND, messages, queue};
use crate::groups::rules::RequestId;
use crate::groups::{Position, Reading, Settlement};

const SEEDS: u64 = 40;
const STEPS: usize = 300;
const MAX_TRIES: u32 = 3;

/// Members that poll, and whatever can befall them.
struct World {
    rig: Rig,
    random: Rng,
    /// Each member, with its poll that is under way.
    members: BTreeMap<String, Option<RequestId>>,
    joins: usize,
}

enum Outcome {
    Read(String, Reading),
    Left(String),
    Other,
}

impl World {
    fn new(seed: u64, rig: Rig) -> Self {
        let mut world = Self {
            rig,
            random: Rng::with_seed(seed),
            members: BTreeMap::new(),
            joins: 0,
        };
        world.join();
        world
    }

    fn join(&mut self) {
        self.joins += 1;
        self.rig.join(&self.joins.to_string(), None);
        self.members.insert(self.joins.to_string(), None);
    }

    fn anyone(&mut self) -> String {
        self.random.choice(self.members.keys()).unwrap().clone()
    }

    fn step(&mut self) -> Outcome {
        let id = self.anyone();
        let (rig, random) = (&mut self.rig, &mut self.random);
        match (random.u8(..20), self.members[&id]) {
            (0, _) if self.members.len() < 5 => self.join(),
            (1, poll) if self.members.len() > 1 => {
                poll.inspect(|&poll| rig.receipt(&id, poll, false));
                rig.leave(&id);
                self.members.remove(&id);
                return Outcome::Left(id);
            }
            (2..=4, _) => rig.append(random.usize(..rig.kept.len()), random.u64(1..8)),
            (5, _) => {
                // The old home dies with an edit under way, and with every poll unanswered.
                rig.stores = false;
                rig.append(0, 2);
                rig.stores = true;
                rig.change_home();
                self.members.values_mut().for_each(|poll| *poll = None);
            }
            (6, _) => rig.pass(SECOND),
            // A poll is dropped, or its answer is lost with the receipt that would say so.
            (7, Some(poll)) if rig.answers.contains_key(&poll) => {
                if random.bool() {
                    rig.receipt(&id, poll, false);
                }
                self.members
                    .insert(id.clone(), Some(rig.start_poll(&id, 1, SECOND)));
            }
            (_, None) => {
                let poll = rig.start_poll(&id, random.u64(..9), random.u32(..3) * SECOND);
                self.members.insert(id, Some(poll));
            }
            (_, Some(poll)) => {
                if let Some(reading) = rig.take(&id, poll) {
                    self.members.insert(id.clone(), None);
                    return Outcome::Read(id, reading);
                }
            }
        }
        Outcome::Other
    }

    /// Leaves one new member, and nothing under way.
    fn calm(&mut self) -> String {
        for id in std::mem::take(&mut self.members).keys() {
            self.rig.leave(id);
        }
        self.join();
        self.anyone()
    }
}

#[test]
fn no_member_skips_a_message_and_commits_come_only_from_holders() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed, Rig::new(&[0; 4], None));
        let mut read = [0; 4];
        let mut commits = [0; 4];
        let mut cursors = BTreeMap::<String, Vec<Position>>::new();
        for _ in 0..STEPS {
            if let Outcome::Read(id, reading) = world.step() {
                for ((partition, offset), _) in messages(&reading) {
                    let read = &mut read[partition as usize];
                    assert!(offset <= *read, "seed {seed}: a message was skipped");
                    *read = (offset + 1).max(*read);
                }
                cursors.insert(id, reading.next);
            }
            let id = world.anyone();
            if let Some(next) = cursors.get(&id).filter(|_| world.random.u8(..4) == 0) {
                let members = world.rig.status().members;
                let held = &members
                    .iter()
                    .find(|it| *it.consumer == id)
                    .unwrap()
                    .partitions;
                let refused = world.rig.commit(&id, next).unwrap();
                for &(partition, offset) in next {
                    assert_ne!(refused.contains(&partition), held.contains(&partition));
                    if held.contains(&partition) {
                        commits[partition as usize] = offset;
                    }
                }
            }
            let mut held = world.rig.holdings().concat();
            held.sort_unstable();
            assert_eq!(held, [0, 1, 2, 3], "seed {seed}");
            assert_eq!(world.rig.committed(), commits, "seed {seed}");
        }
        let id = world.calm();
        let left = (0..).zip(commits).zip(&world.rig.kept);
        let left = left.flat_map(|((it, commit), kept)| (commit..kept.end).map(move |at| (it, at)));
        let left: Vec<_> = left.map(|position| (position, 0)).collect();
        assert_eq!(messages(&world.rig.poll(&id, 10_000)), left, "seed {seed}");
    }
}

#[test]
fn every_message_of_a_work_queue_has_one_holder_at_a_time_and_ends_done_or_dead() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed, Rig::new(&[0; 2], queue(None, Some(MAX_TRIES))));
        let mut holders = BTreeMap::<Position, String>::new();
        let mut tries = BTreeMap::<Position, u32>::new();
        let mut done = BTreeSet::new();
        for _ in 0..STEPS {
            match world.step() {
                Outcome::Read(id, reading) => {
                    for (position, nth) in messages(&reading) {
                        assert!(!done.contains(&position), "seed {seed}");
                        assert_eq!(holders.insert(position, id.clone()), None, "seed {seed}");
                        let before = tries.insert(position, nth).unwrap_or(0);
                        assert!(before < nth && nth <= MAX_TRIES, "seed {seed}");
                    }
                }
                Outcome::Left(id) => holders.retain(|_, holder| *holder != id),
                Outcome::Other => {}
            }
            let id = world.anyone();
            let mut settlement = Settlement::default();
            holders.retain(|&(partition, offset), holder| {
                let verdict = match world.random.u8(..12) {
                    _ if *holder != id => return true,
                    0..=2 => {
                        done.insert((partition, offset));
                        &mut settlement.done
                    }
                    3 | 4 => &mut settlement.retry,
                    5 => &mut settlement.reject,
                    _ => return true,
                };
                verdict.push((partition, offset..offset + 1));
                false
            });
            world.rig.ask(world.rig.settling(&id, settlement)).unwrap();
            world.rig.dead_letters_work = world.random.bool();
        }

        world.rig.dead_letters_work = true;
        let id = world.calm();
        let rig = &mut world.rig;
        loop {
            let poll = rig.start_poll(&id, 1000, Duration::ZERO);
            let last = messages(&rig.take(&id, poll).unwrap());
            if last.is_empty() {
                break;
            }
            assert!(last.iter().all(|(at, _)| done.insert(*at)), "seed {seed}");
            let settlement = Settlement {
                done: vec![(0, 0..u64::MAX), (1, 0..u64::MAX)],
                ..Settlement::default()
            };
            rig.ask(rig.settling(&id, settlement)).unwrap();
        }
        let dead: BTreeSet<_> = rig.dead_letters.iter().map(|letter| letter.0).collect();
        let total: u64 = rig.kept.iter().map(|kept| kept.end).sum();
        assert!(done.is_disjoint(&dead), "seed {seed}");
        assert_eq!((done.len() + dead.len()) as u64, total, "seed {seed}");
        assert_eq!(rig.status().dead, dead.len() as u64, "seed {seed}");
        assert_eq!(rig.table.len(), 2, "seed {seed}: a group and a member");
    }
}
