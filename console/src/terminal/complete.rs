//! What Tab offers: command words, and the ids that the console knows.

use std::sync::mpsc;
use std::time::Duration;

use rustyline::completion::Pair;

use crate::command::{self, Spec, Takes};
use crate::text::steers_display;

/// Typing goes on without ids if the broker is slower than this.
const ID_WAIT: Duration = Duration::from_secs(2);

/// Asks the console which ids may follow a command word.
pub(crate) struct IdRequest {
    pub(crate) word: &'static str,
    pub(crate) reply: mpsc::SyncSender<Vec<String>>,
}

pub(crate) struct Completions {
    words: Vec<(&'static str, Takes)>,
}

impl Completions {
    pub(crate) fn new<V>(specs: &[Spec<V>]) -> Self {
        let takes = |word| command::find(specs, word).map_or(Takes::Nothing, |spec| spec.takes);
        Self {
            words: command::words(specs)
                .map(|word| (word, takes(word)))
                .collect(),
        }
    }

    /// Where the word at the end of `typed` starts, and what may replace it.
    pub(super) fn of(&self, typed: &str, ask: impl FnOnce(IdRequest)) -> (usize, Vec<Pair>) {
        let line = typed.trim_start();
        let (word, rest) = command::split_word(line);
        let (begun, candidates) = if word.len() == line.len() {
            let lower = word.to_lowercase();
            let words = self.words.iter().map(|(word, _)| word.to_string());
            (
                word,
                words.filter(|word| word.starts_with(&lower)).collect(),
            )
        } else {
            (rest, self.ids(word, rest, ask))
        };
        let start = typed.len() - begun.len();
        // A pasted tab arrives as this key too, so where there is nothing to add it stays a tab.
        if candidates.is_empty() {
            let tab = Pair {
                display: String::new(),
                replacement: "\t".into(),
            };
            let keep = !begun.is_empty() && start > typed.len() - line.len();
            return (typed.len(), keep.then_some(tab).into_iter().collect());
        }
        let is_whole = candidates.iter().any(|candidate| candidate == begun);
        let offered = candidates
            .into_iter()
            .filter(|candidate| !is_whole || candidate == begun);
        let pair = |display| Pair {
            replacement: format!("{display} "),
            display,
        };
        (start, offered.map(pair).collect())
    }

    fn ids(&self, word: &str, begun: &str, ask: impl FnOnce(IdRequest)) -> Vec<String> {
        let known = self
            .words
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(word));
        let past_id = command::split_id(begun).is_ok_and(|(_, text)| !text.is_empty());
        let Some(&(word, takes)) = known.filter(|(_, takes)| *takes != Takes::Nothing && !past_id)
        else {
            return Vec::new();
        };
        let (reply, ids) = mpsc::sync_channel(1);
        ask(IdRequest { word, reply });
        let ids = ids.recv_timeout(ID_WAIT).unwrap_or_default();
        let printable = ids.iter().filter(|id| !id.contains(steers_display));
        let typed = printable.map(|id| command::typed_id(id, takes));
        let fits =
            |id: &String| id.starts_with(begun) || id.trim_start_matches('"').starts_with(begun);
        typed.filter(fits).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::tests::SPECS;

    /// Each line that Tab could make of `typed`.
    fn completed(typed: &str) -> Vec<String> {
        let ids = ["t1", "t10", "my id", "evil\u{202e}"]
            .map(String::from)
            .to_vec();
        let (start, pairs) =
            Completions::new(SPECS).of(typed, |request| request.reply.send(ids).unwrap());
        pairs
            .iter()
            .map(|pair| format!("{}{}", &typed[..start], pair.replacement))
            .collect()
    }

    #[test]
    fn words_complete_in_any_case() {
        assert_eq!(completed(" PU"), [" publish "]);
        assert_eq!(completed("s"), ["sub ", "show "]);
        assert!(completed("zz").is_empty());
    }

    #[test]
    fn ids_complete_with_their_quotes() {
        assert_eq!(completed("sub "), ["sub t1 ", "sub t10 ", "sub \"my id\" "]);
        assert_eq!(completed("sub m"), ["sub \"my id\" "]);
        assert_eq!(completed("sub \"my i"), ["sub \"my id\" "]);
    }

    #[test]
    fn a_pasted_tab_still_divides_words() {
        assert_eq!(completed("publish t1"), ["publish t1 "]);
        assert_eq!(completed("publish new"), ["publish new\t"]);
        assert_eq!(completed("publish t1 a"), ["publish t1 a\t"]);
    }
}
