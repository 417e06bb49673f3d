//! Whose turn it is in a group.

use std::collections::HashMap;

use super::route::{GroupMember, NextHop};

const MAX_KEPT: usize = 1 << 16;

/// A turn for each set of members. So a group that reads many topics shares all of them evenly,
/// and two sets that have only a name in common do not disturb each other.
#[derive(Debug, Default)]
pub struct Turns {
    by_members: HashMap<u64, u64, foldhash::fast::RandomState>,
    /// Where a new set starts, so that frequent changes do not favour its first member.
    sets_seen: u64,
}

impl Turns {
    /// Picks among the members of one group, in turn and by weight.
    pub fn pick(&mut self, members: &[&GroupMember]) -> Option<NextHop> {
        let total: u64 = members.iter().map(|member| u64::from(member.weight)).sum();
        let set = members
            .iter()
            .fold(0u64, |set, member| set.wrapping_add(member.fingerprint));
        if self.by_members.len() >= MAX_KEPT {
            self.by_members.clear();
        }
        let turn = self.by_members.entry(set).or_insert_with(|| {
            self.sets_seen += 1;
            self.sets_seen
        });
        *turn += 1;
        let mut rest = turn.checked_rem(total)?;
        for member in members {
            match rest.checked_sub(member.weight.into()) {
                Some(less) => rest = less,
                None => return Some(member.place),
            }
        }
        None
    }
}
