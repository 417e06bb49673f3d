//! Picking from very many ids the few that show some levels of their tree.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_core::model::TopicId;
use trefoil_log::wire_struct;

/// What one answer may cost: the ids that are looked at, and the bytes of those that are picked.
const MAX_LOOKS: usize = 32 * 1024;
const MAX_BYTES: usize = 512 * 1024;

/// Which levels are wanted.
#[derive(Debug, Clone)]
pub struct Outline {
    /// Each is empty for the top level, or ends with a slash.
    pub parents: Vec<Arc<str>>,
    /// In lower case: what an id has to contain.
    pub search: Arc<str>,
    /// Whether every id is wanted, as when the asker has to sift them by rights. Otherwise one
    /// stands for its whole branch, and a level ends after [`Self::MAX_CHILDREN`] of them.
    pub is_exhaustive: bool,
}

/// Those below one parent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Each with what its source says of it.
    pub ids: Vec<(TopicId, Bytes)>,
    /// Whether there may be more.
    pub is_partial: bool,
}

wire_struct!(Outline: parents, search, is_exhaustive);
wire_struct!(Sample: ids, is_partial);

impl Outline {
    pub const MAX_PARENTS: usize = 32;
    pub const MAX_CHILDREN: usize = 200;

    /// One sample for each parent. An id for which `say` gives nothing is passed over.
    pub fn samples<K: Borrow<[u8]> + Ord, V>(
        &self,
        all: &BTreeMap<K, V>,
        say: impl Fn(&V) -> Option<Bytes>,
    ) -> Vec<Sample> {
        let parents = &self.parents[..self.parents.len().min(Self::MAX_PARENTS)];
        let sample = |parent: &Arc<str>| self.sample(parent.as_bytes(), parents.len(), all, &say);
        parents.iter().map(sample).collect()
    }

    /// Takes one of so many `shares` of what an answer may cost.
    fn sample<K: Borrow<[u8]> + Ord, V>(
        &self,
        parent: &[u8],
        shares: usize,
        all: &BTreeMap<K, V>,
        say: impl Fn(&V) -> Option<Bytes>,
    ) -> Sample {
        let from = |start: &[u8]| all.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        let (mut sample, mut rest) = (Sample::default(), from(parent));
        let (mut looks, mut bytes) = (0, 0);
        while let Some((key, value)) = rest.next()
            && let Some(below) = key.borrow().strip_prefix(parent)
        {
            let is_full = !self.is_exhaustive && sample.ids.len() >= Self::MAX_CHILDREN;
            if is_full || looks >= MAX_LOOKS / shares || bytes >= MAX_BYTES / shares {
                sample.is_partial = true;
                break;
            }
            looks += 1;
            let id = TopicId::plain(key.borrow())
                .ok()
                .filter(|id| self.finds(id));
            let Some((id, said)) = id.and_then(|id| Some((id, say(value)?))) else {
                continue;
            };
            bytes += id.as_bytes().len() + said.len();
            sample.ids.push((id, said));
            let slash = below.iter().position(|&byte| byte == b'/');
            if let Some(slash) = slash.filter(|_| !self.is_exhaustive) {
                // The byte after the slash sorts behind the whole branch.
                rest = from(&[parent, &below[..slash], &[b'/' + 1]].concat());
            }
        }
        sample
    }

    fn finds(&self, id: &TopicId) -> bool {
        self.search.is_empty() || id.as_str().to_lowercase().contains(&*self.search)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(ids: &[String], parent: &str, search: &str) -> (Vec<String>, bool) {
        let all = BTreeMap::from_iter(ids.iter().map(|id| (id.as_bytes(), ())));
        let outline = Outline {
            parents: vec![parent.into()],
            search: search.into(),
            is_exhaustive: false,
        };
        let sample = outline.samples(&all, |()| Some(Bytes::new())).remove(0);
        let ids = sample.ids.iter().map(|(id, _)| id.as_str().to_owned());
        (ids.collect(), sample.is_partial)
    }

    #[test]
    fn a_huge_branch_hides_none_of_its_neighbours() {
        let mut ids = Vec::from_iter((0..2 * MAX_LOOKS).map(|n| format!("a/{n:05}")));
        ids.extend(["a", "a-b", "a0", "b/C/d"].map(String::from));
        let top = ["a", "a-b", "a/00000", "a0", "b/C/d"].map(String::from);
        assert_eq!(picked(&ids, "", ""), (top.into(), false));
        assert_eq!(picked(&ids, "b/", "c/"), (vec!["b/C/d".into()], false));

        let (first, is_partial) = picked(&ids, "a/", "");
        assert_eq!(
            (&first[..], is_partial),
            (&ids[..Outline::MAX_CHILDREN], true)
        );
        assert_eq!(picked(&ids, "a/", "nowhere"), (vec![], true));
    }
}
