//! Reads one typed line as a command, by a table of the commands that a console has.

use crate::text::{closing_quote, quoted};

/// How much of a mistyped word an error repeats.
const MAX_ECHOED_CHARS: usize = 40;

/// One row of a console's table of commands.
#[derive(Debug)]
pub struct Spec<V> {
    /// What the console calls this command.
    pub verb: V,
    /// The command word and its arguments, as `help` shows them.
    pub usage: &'static str,
    /// What it does, as `help` shows it.
    pub about: &'static str,
    /// What may follow the word.
    pub takes: Takes,
}

impl<V> Spec<V> {
    /// The command word.
    pub fn word(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }
}

/// What may follow a command word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// Nothing, or `all`, which means the same.
    Nothing,
    /// One id.
    Id,
    /// One id, or else nothing or `all`.
    IdOrAll,
    /// An id and then the rest of the line, which may be empty.
    IdAndText,
}

/// A command of the console's own table.
#[derive(Debug, PartialEq, Eq)]
pub struct Command<V> {
    /// Which command.
    pub verb: V,
    /// The id without its quotes; empty if there is none.
    pub id: String,
    /// The rest of the line, trimmed.
    pub text: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Parsed<V> {
    Blank,
    Help,
    Quit,
    Command(Command<V>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ParseError {
    #[error("the line is not UTF-8 (at byte {0}); save or send the input as UTF-8")]
    NotUtf8(usize),
    #[error("unknown command \"{typed}\"; {}help lists the commands", nearest.map(|it| format!("did you mean {it}? ")).unwrap_or_default())]
    Unknown {
        typed: String,
        nearest: Option<&'static str>,
    },
    #[error("an argument is missing; usage: {0}")]
    Missing(&'static str),
    #[error("unexpected \"{extra}\"; usage: {usage}")]
    Extra { extra: String, usage: &'static str },
    #[error("the id has no closing quote")]
    Unclosed,
    #[error("a blank must follow the closing quote; inside an id, put \\ before a quote")]
    AfterQuote,
    #[error("the id is empty")]
    EmptyId,
    #[error("a carriage return is inside the line; end lines with LF or CRLF")]
    LoneCarriageReturn,
}

/// The words that every console has.
const COMMON_WORDS: [&str; 3] = ["help", "quit", "exit"];

pub(crate) fn words<V>(specs: &[Spec<V>]) -> impl Iterator<Item = &'static str> {
    specs.iter().map(Spec::word).chain(COMMON_WORDS)
}

pub(crate) fn find<'s, V>(specs: &'s [Spec<V>], word: &str) -> Option<&'s Spec<V>> {
    specs
        .iter()
        .find(|spec| spec.word().eq_ignore_ascii_case(word))
}

pub(crate) fn parse<V: Copy>(specs: &[Spec<V>], line: &[u8]) -> Result<Parsed<V>, ParseError> {
    let line =
        str::from_utf8(line).map_err(|error| ParseError::NotUtf8(error.valid_up_to() + 1))?;
    // Scripts that were joined together have a byte-order mark on later lines too.
    let line = line.trim_start_matches('\u{feff}').trim();
    // Where CR alone ends lines, a whole script would pass for one comment, name or message.
    if line.contains('\r') {
        return Err(ParseError::LoneCarriageReturn);
    }
    if line.is_empty() || line.starts_with('#') {
        return Ok(Parsed::Blank);
    }
    let (word, rest) = split_word(line);
    match (find(specs, word), word.to_lowercase().as_str()) {
        (Some(spec), _) => arguments(spec, rest).map(Parsed::Command),
        (None, "help" | "?") => Ok(Parsed::Help),
        (None, "quit" | "exit") => nothing_more(rest, "quit").map(|()| Parsed::Quit),
        (None, _) => Err(unknown(specs, word)),
    }
}

fn arguments<V: Copy>(spec: &Spec<V>, rest: &str) -> Result<Command<V>, ParseError> {
    let all = rest.is_empty() || rest.eq_ignore_ascii_case("all");
    let (id, text) = match spec.takes {
        Takes::Nothing | Takes::IdOrAll if all => (String::new(), ""),
        Takes::Nothing => (String::new(), rest),
        _ if rest.is_empty() => return Err(ParseError::Missing(spec.usage)),
        _ => split_id(rest)?,
    };
    if spec.takes != Takes::IdAndText {
        nothing_more(text, spec.usage)?;
    }
    Ok(Command {
        verb: spec.verb,
        id,
        text: text.to_owned(),
    })
}

fn nothing_more(rest: &str, usage: &'static str) -> Result<(), ParseError> {
    match rest {
        "" => Ok(()),
        _ => Err(ParseError::Extra {
            extra: shortened(rest),
            usage,
        }),
    }
}

pub(crate) fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// The inverse of [`quoted`], and what follows the id.
pub(crate) fn split_id(text: &str) -> Result<(String, &str), ParseError> {
    let mut chars = text.chars();
    let Some(closing) = chars.next().and_then(closing_quote) else {
        let (id, rest) = split_word(text);
        return Ok((id.to_owned(), rest));
    };
    let mut id = String::new();
    loop {
        match chars.next().ok_or(ParseError::Unclosed)? {
            quote if quote == closing => break,
            '\\' if chars.as_str().starts_with([closing, '\\']) => id.extend(chars.next()),
            other => id.push(other),
        }
    }
    match split_word(chars.as_str()) {
        _ if id.is_empty() => Err(ParseError::EmptyId),
        ("", rest) => Ok((id, rest)),
        _ => Err(ParseError::AfterQuote),
    }
}

fn unknown<V>(specs: &[Spec<V>], word: &str) -> ParseError {
    let typed = shortened(word);
    let lower = typed.to_lowercase();
    // A shared start outweighs the distance, so that `subscribe` finds `sub` and `del` finds `delete`.
    let distance = |known: &&str| {
        let shares_start = known.starts_with(&lower) || lower.starts_with(known);
        (!shares_start, strsim::damerau_levenshtein(known, &lower))
    };
    let is_near = |known: &&str| distance(known) < (true, known.len().div_ceil(2).max(2));
    let nearest = words(specs).min_by_key(distance).filter(is_near);
    ParseError::Unknown { typed, nearest }
}

fn shortened(text: &str) -> String {
    let mut chars = text.chars();
    let mut start: String = chars.by_ref().take(MAX_ECHOED_CHARS).collect();
    start.extend(chars.next().map(|_| '…'));
    start
}

/// An id as it is typed after a word that [`Takes`] it.
pub(crate) fn typed_id(id: &str, takes: Takes) -> String {
    if takes == Takes::IdOrAll && id.eq_ignore_ascii_case("all") {
        format!("\"{id}\"")
    } else {
        quoted(id).into_owned()
    }
}

#[cfg(test)]
pub(crate) mod tests;
