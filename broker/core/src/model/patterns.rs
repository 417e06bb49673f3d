//! A tree of patterns, which finds those that match an id without trying each.

use std::collections::HashMap;
use std::str::Split;

/// Lists of `T` by pattern.
#[derive(Debug)]
pub struct Patterns<T> {
    /// By level; `+` is a level like any other here.
    children: HashMap<Box<str>, Self, foldhash::fast::RandomState>,
    /// Those of the pattern that ends here.
    here: Vec<T>,
    /// Those of the pattern that goes on with `#`.
    below: Vec<T>,
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        Self {
            children: HashMap::default(),
            here: Vec::new(),
            below: Vec::new(),
        }
    }
}

impl<T> Patterns<T> {
    pub fn is_empty(&self) -> bool {
        self.children.is_empty() && self.here.is_empty() && self.below.is_empty()
    }

    /// Changes the list of `pattern`. An empty list takes no memory.
    pub fn edit(&mut self, pattern: &str, change: impl FnOnce(&mut Vec<T>)) {
        self.edit_at(pattern.split('/'), change);
    }

    fn edit_at(&mut self, mut levels: Split<'_, char>, change: impl FnOnce(&mut Vec<T>)) {
        match levels.next() {
            None => change(&mut self.here),
            Some("#") => change(&mut self.below),
            Some(level) => {
                let child = self.children.entry(level.into()).or_default();
                child.edit_at(levels, change);
                if child.is_empty() {
                    self.children.remove(level);
                }
            }
        }
    }

    /// The list of `pattern`.
    pub fn get(&self, pattern: &str) -> &[T] {
        let mut tree = self;
        for level in pattern.split('/') {
            match tree.children.get(level) {
                Some(child) => tree = child,
                None if level == "#" => return &tree.below,
                None => return &[],
            }
        }
        &tree.here
    }

    /// Visits the items of every pattern that matches `id`, in an order that depends on `id` alone.
    pub fn matching<'a>(&'a self, id: &str, mut visit: impl FnMut(&'a T)) {
        self.matching_lists(id, |list| list.iter().for_each(&mut visit));
    }

    /// Likewise, a pattern at a time. A list may be empty.
    pub fn matching_lists<'a>(&'a self, id: &str, mut visit: impl FnMut(&'a [T])) {
        if !self.is_empty() {
            self.walk(id.split('/'), !id.starts_with(['_', '$']), &mut visit);
        }
    }

    /// Whether any pattern matches `id`.
    pub fn matches(&self, id: &str) -> bool {
        let mut found = false;
        self.matching(id, |_| found = true);
        found
    }

    /// Visits the items of every pattern that has an id in common with `pattern`.
    pub fn overlapping<'a>(&'a self, pattern: &str, mut visit: impl FnMut(&'a T)) {
        self.overlap(pattern.split('/'), true, &mut visit);
    }

    fn overlap<'a>(
        &'a self,
        mut levels: Split<'_, char>,
        is_first: bool,
        visit: &mut impl FnMut(&'a T),
    ) {
        let is_hidden = |level: &str| is_first && level.starts_with(['_', '$']);
        let from_here = levels.clone();
        let level = levels.next();
        if !level.is_some_and(is_hidden) {
            self.below.iter().for_each(&mut *visit);
        }
        if matches!(level, None | Some("#")) {
            self.here.iter().for_each(&mut *visit);
        }
        match level {
            None => {}
            Some(wildcard @ ("+" | "#")) => {
                let rest = if wildcard == "#" { from_here } else { levels };
                for (_, child) in self.children.iter().filter(|(it, _)| !is_hidden(it)) {
                    child.overlap(rest.clone(), false, visit);
                }
            }
            Some(level) => {
                let any = self.children.get("+").filter(|_| !is_hidden(level));
                for child in self.children.get(level).into_iter().chain(any) {
                    child.overlap(levels.clone(), false, visit);
                }
            }
        }
    }

    fn walk<'a>(
        &'a self,
        mut levels: Split<'_, char>,
        wildcards: bool,
        visit: &mut impl FnMut(&'a [T]),
    ) {
        if wildcards {
            visit(&self.below);
        }
        let Some(level) = levels.next() else {
            return visit(&self.here);
        };
        if let Some(child) = self.children.get(level) {
            child.walk(levels.clone(), true, visit);
        }
        if let Some(child) = self.children.get("+").filter(|_| wildcards) {
            child.walk(levels, true, visit);
        }
    }
}

#[cfg(test)]
impl Patterns<()> {
    /// A tree of one pattern, for testing many ids against it.
    pub fn of(pattern: &str) -> Self {
        let mut tree = Self::default();
        tree.edit(pattern, |list| list.push(()));
        tree
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plus_takes_one_level_and_hash_the_parent_and_all_below() {
        let cases = [
            ("a/+", "a/b", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("a/+", "a/b/c", false),
            ("a/#", "a", true),
            ("a/#", "a/b/c", true),
            ("a/#", "ab", false),
            ("+/+", "/a", true),
            ("a", "a", true),
            ("#", "a/_b", true),
        ];
        for (pattern, id, expected) in cases {
            assert_eq!(
                Patterns::of(pattern).matches(id),
                expected,
                "{pattern} on {id}"
            );
        }
    }

    #[test]
    fn a_leading_wildcard_skips_ids_that_start_with_underscore_or_dollar() {
        for (pattern, id) in [
            ("#", "_metrics"),
            ("+", "_metrics"),
            ("+/a", "$sys/a"),
            ("#", "$sys/a"),
        ] {
            assert!(!Patterns::of(pattern).matches(id), "{pattern} on {id}");
        }
        assert!(Patterns::of("$sys/#").matches("$sys/a"));
    }

    #[test]
    fn two_patterns_overlap_if_some_id_matches_both() {
        let patterns = "# + a b $s a/# a/+ a/b +/b +/# $s/# $s/b a/b/# a/+/b".split(' ');
        let ids = "a b $s a/a a/b b/b $s/b a/b/b a/a/b".split(' ');
        for (one, other) in (patterns.clone()).flat_map(|a| patterns.clone().map(move |b| (a, b))) {
            let (tree, mut overlaps) = (Patterns::of(one), false);
            tree.overlapping(other, |()| overlaps = true);
            let is_common = |id| tree.matches(id) && Patterns::of(other).matches(id);
            assert_eq!(overlaps, ids.clone().any(is_common), "{one} and {other}");
        }
    }

    #[test]
    fn emptied_branches_are_removed() {
        let mut tree = Patterns::of("a/+/c/#");
        tree.edit("a/+/c/#", Vec::clear);
        assert!(tree.is_empty());
    }

    fn matches_plainly(pattern: &[&str], id: &[&str]) -> bool {
        match (pattern, id) {
            (["#"], _) | ([], []) => true,
            ([wanted, pattern @ ..], [level, id @ ..]) => {
                (*wanted == "+" || wanted == level) && matches_plainly(pattern, id)
            }
            _ => false,
        }
    }

    /// The input is ids and patterns, with blanks between them.
    #[test]
    fn fuzz_ids_and_patterns() {
        use crate::model::TopicId;
        trefoil_fuzz::run(
            trefoil_fuzz::Shape::Raw,
            &["a/b a/+ a/# # +/+/c a/b/c $sys/a $sys/# a / c++"],
            |input| {
                let mut texts = Vec::new();
                for word in input.split(|&byte| byte == b' ').take(24) {
                    match TopicId::or_pattern(word) {
                        Ok(text) => texts.push(text),
                        Err(refusal) => assert!(!refusal.to_string().contains(char::is_control)),
                    }
                }
                let mut tree = Patterns::default();
                for (index, text) in texts.iter().enumerate() {
                    assert_eq!(TopicId::plain(text.as_bytes()).is_err(), text.is_pattern());
                    tree.edit(text.as_str(), |list| list.push(index));
                }
                let levels: Vec<Vec<_>> = texts
                    .iter()
                    .map(|text| text.as_str().split('/').collect())
                    .collect();
                for (id, id_levels) in texts.iter().zip(&levels).filter(|(id, _)| !id.is_pattern())
                {
                    let is_hidden = |pattern: &[&str]| {
                        id.as_str().starts_with(['_', '$']) && matches!(pattern[0], "+" | "#")
                    };
                    let expected = (0..texts.len()).filter(|&at| {
                        !is_hidden(&levels[at]) && matches_plainly(&levels[at], id_levels)
                    });
                    let mut found = Vec::new();
                    tree.matching(id.as_str(), |index| found.push(*index));
                    found.sort_unstable();
                    assert_eq!(found, expected.collect::<Vec<_>>(), "{id:?}");
                }
                texts
                    .iter()
                    .for_each(|text| tree.edit(text.as_str(), Vec::clear));
                assert!(tree.is_empty());
                texts.len() > 1
            },
        );
    }
}
