//! AMQP's patterns: words between dots, of which `*` stands for any one and `#` for any number.

/// Whether `text` fits `pattern`. An empty text has no words.
pub fn matches_words(pattern: &[u8], text: &[u8]) -> bool {
    let (mut wanted, mut given) = (words(pattern), words(text));
    // Only the last `#` ever has to take more, which keeps the work to the product of the lengths.
    let mut retry = None;
    loop {
        let want = wanted.next();
        if want == Some(b"#") {
            retry = Some((wanted.clone(), given.clone()));
            continue;
        }
        match (want, given.next(), &mut retry) {
            (want, None, _) => return want.is_none(),
            (Some(want), Some(word), _) if want == b"*" || want == word => {}
            (.., None) => return false,
            (.., Some((after, untaken))) => {
                untaken.next();
                (wanted, given) = (after.clone(), untaken.clone());
            }
        }
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let all = text.split(|&byte| byte == b'.');
    all.skip(usize::from(text.is_empty()))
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
