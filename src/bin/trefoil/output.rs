//! Tables, sizes and JSON, as the subcommands print them.

use std::io::{self, Write};
use std::iter;
use std::ops::Range;

use serde_json::Value;

/// Writes to standard output. A reader that has gone, as `head` does, is no failure.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Rows in columns, under headings. Those in `numbers` are aligned to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    numbers: Range<usize>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter(iter::once(headings.map(str::to_owned)).chain(rows));
    let width = |column: usize| rows.iter().map(move |row| row[column].chars().count());
    let widths: [usize; N] = std::array::from_fn(|column| width(column).fold(0, usize::max));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate();
        let cells = cells.map(|(column, (cell, width))| match numbers.contains(&column) {
            true => format!("{cell:>width$}  "),
            false => format!("{cell:width$}  "),
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{} KiB", bytes / 1024),
        1_048_576..1_073_741_824 => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
        _ => format!("{:.1} GiB", bytes as f64 / 1_073_741_824.0),
    }
}

/// A number with its noun, such as "1 message" or "2 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// JSON lets through characters that steer a terminal, so all beyond ASCII are escaped.
pub fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => line.push(byte.into()),
            _ => line += &format!("\\u{unit:04x}"),
        }
    }
    line + "\n"
}

/// Unix nanoseconds, to the second.
pub fn moment(unix_ns: i64) -> String {
    let time = jiff::Timestamp::from_second(unix_ns.div_euclid(1_000_000_000));
    time.map_or_else(|_| unix_ns.to_string(), |it| it.to_string())
}
