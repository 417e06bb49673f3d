//! Reads a TOML file as keys and the text of their values, each with its line.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

/// Anything larger is the wrong file.
const MAX_BYTES: usize = 64 << 10;
const MAX_ECHOED_CHARS: usize = 60;

pub(super) struct Setting {
    pub(super) key: String,
    pub(super) line: usize,
    pub(super) value: SettingValue,
}

pub(super) enum SettingValue {
    /// A string or a number, as it would be typed after a flag.
    Text(String),
    Boolean(bool),
    List(Vec<String>),
    /// A list with something other than strings and numbers in it.
    Nested,
    Table,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} is over {MAX_BYTES} bytes, too large for a configuration file")]
    TooLarge(PathBuf),
    #[error("{0}:{1}: this is not UTF-8; save the file as UTF-8")]
    NotUtf8(PathBuf, usize),
    #[error("{0}:{1}: this is not TOML: {2}")]
    NotToml(PathBuf, usize, String),
}

/// The file's entries, in its own order.
pub(super) fn read(path: &Path) -> Result<Vec<Setting>, FileError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| FileError::Unreadable(path.into(), cause))?;
    if bytes.len() > MAX_BYTES {
        return Err(FileError::TooLarge(path.into()));
    }
    let line_at = |offset| 1 + bytes.iter().take(offset).filter(|&&b| b == b'\n').count();
    let text = str::from_utf8(&bytes)
        .map_err(|error| FileError::NotUtf8(path.into(), line_at(error.valid_up_to())))?;
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let written = text.lines().nth(line - 1).unwrap_or_default();
        FileError::NotToml(path.into(), line, explain(error.message(), written))
    })?;
    let entries = table.get_ref().iter().map(|(key, value)| Setting {
        key: key.get_ref().to_string(),
        line: line_at(key.span().start),
        value: SettingValue::of(value.get_ref()),
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

/// The parser takes a bare `127.0.0.1` or `4MiB` for a broken number, so its message alone misleads.
fn explain(message: &str, line: &str) -> String {
    let advice = match line.split_once('=') {
        _ if line.contains('\r') => "; end lines with LF or CRLF",
        _ if line.contains('\u{a0}') => "; the line has a no-break space in it",
        Some((_, value)) if !value.contains(['"', '\'']) && !message.contains("key") => {
            "; addresses, sizes and names go in straight quotes"
        }
        _ => "",
    };
    let start: String = line.chars().take(MAX_ECHOED_CHARS).collect();
    format!("{message} (in {start:?}){advice}")
}

impl SettingValue {
    fn of(value: &DeValue) -> Self {
        match value {
            DeValue::Boolean(on) => Self::Boolean(*on),
            DeValue::Array(items) => {
                let texts = items.iter().map(|item| text(item.get_ref()));
                texts
                    .collect::<Option<_>>()
                    .map_or(Self::Nested, Self::List)
            }
            other => text(other).map_or(Self::Table, Self::Text),
        }
    }
}

fn text(value: &DeValue) -> Option<String> {
    Some(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Boolean(_) | DeValue::Array(_) | DeValue::Table(_) => return None,
    })
}
