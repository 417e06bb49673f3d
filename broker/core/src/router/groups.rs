//! The members of a group on one route, and whose turn it is.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

use super::route::{LocalTarget, NextHop};
use crate::model::Group;

const MAX_KEPT: usize = 1 << 16;

/// Some members of one group.
#[derive(Debug)]
pub struct MemberSet {
    pub group: Group,
    here: Vec<LocalTarget>,
    /// Each with the number of members that it stands for.
    elsewhere: Vec<(NextHop, u32)>,
    /// Of those two lists. Each is the same in every route that has these members.
    fingerprints: [u64; 2],
}

impl MemberSet {
    /// One subscription here, or `weight` of them elsewhere. `identity` tells it from all others.
    pub fn one(group: Group, place: NextHop, weight: u32, identity: impl Hash) -> Self {
        let fingerprint = FixedState::default().hash_one(identity);
        let (here, elsewhere, fingerprints) = match place {
            NextHop::Here(target) => (vec![target], Vec::new(), [fingerprint, 0]),
            _ => (Vec::new(), vec![(place, weight)], [0, fingerprint]),
        };
        Self {
            group,
            here,
            elsewhere,
            fingerprints,
        }
    }

    /// Leaves one entry for each group, sorted by name.
    pub fn merge(all: &mut Vec<Self>) {
        all.sort_by(|a, b| a.group.cmp(&b.group));
        all.dedup_by(|later, first| {
            let is_same = later.group == first.group;
            if is_same {
                first.here.append(&mut later.here);
                first.elsewhere.append(&mut later.elsewhere);
                for (sum, more) in first.fingerprints.iter_mut().zip(later.fingerprints) {
                    *sum = sum.wrapping_add(more);
                }
            }
            is_same
        });
        all.shrink_to_fit();
    }

    pub fn places(&self) -> impl Iterator<Item = NextHop> {
        let here = self.here.iter().copied().map(NextHop::Here);
        here.chain(self.elsewhere.iter().map(|(place, _)| *place))
    }

    fn turns(&self, reach: Eligibility) -> u64 {
        let elsewhere = self
            .elsewhere
            .iter()
            .filter(|_| reach == Eligibility::Anywhere);
        self.here.len() as u64 + elsewhere.map(|it| u64::from(it.1)).sum::<u64>()
    }

    fn fingerprint(&self, reach: Eligibility) -> u64 {
        let [here, elsewhere] = self.fingerprints;
        match reach {
            Eligibility::Here => here,
            Eligibility::Anywhere => here.wrapping_add(elsewhere),
        }
    }

    fn place(&self, turn: u64) -> Option<NextHop> {
        if let Some(&target) = self.here.get(turn as usize) {
            return Some(NextHop::Here(target));
        }
        let mut end = self.here.len() as u64;
        let found = self.elsewhere.iter().find(|(_, weight)| {
            end += u64::from(*weight);
            turn < end
        });
        found.map(|(place, _)| *place)
    }
}

/// Which members a message may go to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eligibility {
    /// A peer has chosen this broker.
    Here,
    Anywhere,
}

/// A turn for each set of members. So a group that reads many topics shares all of them evenly,
/// and two sets that have only a name in common do not disturb each other.
#[derive(Debug, Default)]
pub struct Turns {
    by_members: HashMap<u64, u64, foldhash::fast::RandomState>,
    /// Where a new set starts, so that frequent changes do not favour its first member.
    sets_seen: u64,
}

impl Turns {
    /// Picks among all `parts` of one group, in turn and by weight. It passes over those here that
    /// are not ready, and otherwise takes no longer for many members than for few.
    pub fn pick(
        &mut self,
        parts: &[&MemberSet],
        reach: Eligibility,
        is_ready: impl Fn(&LocalTarget) -> bool,
    ) -> Option<NextHop> {
        let total: u64 = parts.iter().map(|part| part.turns(reach)).sum();
        let set = (parts.iter()).fold(0u64, |set, part| set.wrapping_add(part.fingerprint(reach)));
        if self.by_members.len() >= MAX_KEPT {
            self.by_members.clear();
        }
        let turn = self.by_members.entry(set).or_insert_with(|| {
            self.sets_seen += 1;
            self.sets_seen
        });
        (0..total).find_map(|_| {
            *turn += 1;
            place(parts, reach, *turn % total).filter(|place| match place {
                NextHop::Here(target) => is_ready(target),
                NextHop::Peer(_) | NextHop::Bound(_) => true,
            })
        })
    }
}

fn place(parts: &[&MemberSet], reach: Eligibility, mut turn: u64) -> Option<NextHop> {
    for part in parts {
        match turn.checked_sub(part.turns(reach)) {
            Some(rest) => turn = rest,
            None => return part.place(turn),
        }
    }
    None
}
