//! The one matcher of wildcards: one stands for any single part of a text, and `#` for any number.
//! [`super::Patterns`] is an index of many patterns for topics.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

/// Whether a pattern for topics matches all that `text` does, which is an id or another pattern.
pub fn covers(pattern: &str, text: &str) -> bool {
    let fits = |want: &str, level: &str| want == level || (want == "+" && level != "#");
    matches_parts(pattern.split('/'), text.split('/'), "#", fits)
}

/// Likewise for a subscription, whose first wildcard passes over ids that start with `_` or `$`.
pub fn matches(pattern: &str, id: &str) -> bool {
    let is_hidden =
        id.starts_with(['_', '$']) && matches!(pattern.split('/').next(), Some("+" | "#"));
    !is_hidden && covers(pattern, id)
}

/// Looks through sorted ids, or those `after` one, for a subscription's pattern. It gives each id
/// that it looks at, so that a caller can bound its work, and the value of each that matches.
///
/// It looks at a few ids of each branch that a `+` stands for, however many the branch has.
pub fn search<'a, K: Borrow<[u8]> + Ord, V>(
    pattern: &'a str,
    all: &'a BTreeMap<K, V>,
    after: Option<&[u8]>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>)> + use<'a, K, V> {
    let from = |start: Bound<&[u8]>| Some(all.range::<[u8], _>((start, Unbounded)));
    let mut rest = from(after.map_or(Unbounded, Excluded));
    std::iter::from_fn(move || {
        let (key, value) = rest.as_mut()?.next()?;
        let id = str::from_utf8(key.borrow()).ok();
        if id.is_some_and(|id| matches(pattern, id)) {
            return Some((key, Some(value)));
        }
        match id.map_or(Seek::Next, |id| seek(pattern, id)) {
            Seek::Next => {}
            Seek::To(start) => rest = from(Included(start.as_bytes())),
            Seek::End => rest = None,
        }
        Some((key, None))
    })
}

/// Where a search goes on, behind an id that does not match.
enum Seek {
    Next,
    To(String),
    End,
}

fn seek(pattern: &str, id: &str) -> Seek {
    let (mut wanted, mut start) = (pattern.split('/'), 0);
    for level in id.split('/') {
        let parent = &id[..start];
        // `0` follows the slash, and so sorts behind the whole branch.
        let beyond = || parent.strip_suffix('/').map(|it| format!("{it}0"));
        let found = match wanted.next() {
            Some("#") => break,
            Some(want) if want == "+" || want == level => {
                start += level.len() + 1;
                continue;
            }
            Some(want) => {
                let ahead = [format!("{parent}{want}"), format!("{parent}{want}/")];
                ahead.into_iter().find(|it| **it > *id).or_else(beyond)
            }
            None => beyond(),
        };
        return found.map_or(Seek::End, Seek::To);
    }
    Seek::Next
}

/// For AMQP's words, between dots, of which `*` stands for any one. An empty text has no words.
pub fn matches_words(pattern: &[u8], text: &[u8]) -> bool {
    let fits = |want: &[u8], word: &[u8]| want == b"*" || want == word;
    matches_parts(words(pattern), words(text), b"#", fits)
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let all = text.split(|&byte| byte == b'.');
    all.skip(usize::from(text.is_empty()))
}

fn matches_parts<'a, T: PartialEq + ?Sized + 'a>(
    mut wanted: impl Iterator<Item = &'a T> + Clone,
    mut given: impl Iterator<Item = &'a T> + Clone,
    any_number: &T,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    // Only the last `#` ever has to take more, which keeps the work to the product of the lengths.
    let mut retry = None;
    loop {
        let want = wanted.next();
        if want == Some(any_number) {
            retry = Some((wanted.clone(), given.clone()));
            continue;
        }
        match (want, given.next(), &mut retry) {
            (want, None, _) => return want.is_none(),
            (Some(want), Some(part), _) if fits(want, part) => {}
            (.., None) => return false,
            (.., Some((after, untaken))) => {
                untaken.next();
                (wanted, given) = (after.clone(), untaken.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches_plainly(pattern: &[&str], text: &[&str]) -> bool {
        match (pattern, text) {
            (["#", rest @ ..], _) => (0..=text.len()).any(|at| matches_plainly(rest, &text[at..])),
            ([want, pattern @ ..], [word, text @ ..]) => {
                (*want == "*" || want == word) && matches_plainly(pattern, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    fn all_of(words: &[&'static str]) -> Vec<Vec<&'static str>> {
        let mut all = vec![Vec::new()];
        for length in 0..4 {
            for start in all.clone().into_iter().filter(|it| it.len() == length) {
                all.extend(words.iter().map(|word| [&start[..], &[*word]].concat()));
            }
        }
        all.retain(|words| *words != [""]);
        all
    }

    fn sorted(ids: &[String]) -> BTreeMap<&[u8], &String> {
        ids.iter().map(|id| (id.as_bytes(), id)).collect()
    }

    #[test]
    fn a_search_finds_every_match_from_wherever_it_begins() {
        let join = |all: Vec<Vec<&str>>| Vec::from_iter(all.iter().map(|it| it.join("/")));
        // `!` sorts before the slash, and `0` right behind it.
        let mut ids = join(all_of(&["a", "a!", "a0", "$"]));
        ids.extend(["/", "/a", "a/", "a//a"].map(String::from));
        let all = sorted(&ids);
        for pattern in join(all_of(&["a", "", "+", "#"])) {
            for after in [None]
                .into_iter()
                .chain(all.keys().copied().step_by(17).map(Some))
            {
                let found = search(&pattern, &all, after).filter_map(|(_, it)| it);
                let later = all.values().filter(|id| Some(id.as_bytes()) > after);
                let wanted = later.filter(|id| matches(&pattern, id));
                assert!(found.eq(wanted), "{pattern} after {after:?}");
            }
        }
    }

    #[test]
    fn a_search_looks_at_few_ids_of_a_large_branch() {
        let ids = Vec::from_iter((0..10_000).map(|it| format!("plant/{}/{}", it % 10, it / 10)));
        assert!(search("plant/+/7", &sorted(&ids), None).count() <= 30);
        assert!(search("plant/+", &sorted(&ids), None).count() <= 10);
    }

    #[test]
    fn every_short_pattern_matches_as_the_plain_rule_says() {
        let texts = all_of(&["a", "b", ""]);
        for pattern in all_of(&["a", "b", "*", "#"]) {
            for text in &texts {
                assert_eq!(
                    matches_words(pattern.join(".").as_bytes(), text.join(".").as_bytes()),
                    matches_plainly(&pattern, text),
                    "{pattern:?} on {text:?}"
                );
            }
        }
    }
}
