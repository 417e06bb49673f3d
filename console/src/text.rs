//! Makes other people's text safe to print, and ids safe to type back.

use std::borrow::Cow;
use std::fmt::Write;

/// Appends `bytes`, with control characters and invalid bytes escaped.
pub fn push_escaped(out: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        if valid.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            out.push_str(valid);
        } else {
            valid.chars().for_each(|c| push_char(out, c));
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
}

fn push_char(out: &mut String, c: char) {
    let _ = match c {
        _ if !steers_display(c) => out.write_char(c),
        '\0'..='\x7f' => write!(out, "\\x{:02x}", u32::from(c)),
        _ => write!(out, "{}", c.escape_unicode()),
    };
}

/// Control characters, and those that break a line or reverse the text after them.
pub fn steers_display(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with control characters escaped.
pub fn escaped(text: &(impl ToString + ?Sized)) -> String {
    let mut out = String::new();
    push_escaped(&mut out, text.to_string().as_bytes());
    out
}

/// What ends an id that starts with this. Text that is pasted from a document has the curled kinds.
pub(crate) fn closing_quote(opening: char) -> Option<char> {
    match opening {
        '"' | '\'' => Some(opening),
        '“' => Some('”'),
        '‘' => Some('’'),
        _ => None,
    }
}

/// An id as it is typed: in double quotes if it would not read as one word.
pub fn quoted(id: &str) -> Cow<'_, str> {
    if id.starts_with(|it| closing_quote(it).is_some()) || id.contains(char::is_whitespace) {
        format!("\"{}\"", id.replace('\\', "\\\\").replace('"', "\\\"")).into()
    } else {
        id.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(bytes: &[u8]) -> String {
        let mut out = String::new();
        push_escaped(&mut out, bytes);
        out
    }

    #[test]
    fn whatever_could_steer_a_terminal_is_escaped() {
        assert_eq!(
            printed(b"\x1b[2J\0\xff\r\n\x7f"),
            r"\x1b[2J\x00\xff\x0d\x0a\x7f"
        );
        assert_eq!(escaped("a\u{9b}b\u{202e}c"), r"a\u{9b}b\u{202e}c");
        assert_eq!(printed(b"cut \xe2\x82"), r"cut \xe2\x82");
    }

    #[test]
    fn ordinary_text_is_untouched() {
        let text = "C:\\temp \"é\" 日本 שלום 👨‍👩‍👧";
        assert_eq!(escaped(text), text);
    }

    #[test]
    fn an_id_is_quoted_only_when_it_must_be() {
        assert_eq!(quoted(r#"a/b"c\d"#), r#"a/b"c\d"#);
        assert_eq!(quoted("a b"), r#""a b""#);
        assert_eq!(quoted(r#""a\"#), r#""\"a\\""#);
    }
}
