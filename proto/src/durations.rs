//! Lengths of time as people write them, in commands and in the REST API.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const UNITS: [(&str, u128); 4] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
];

/// Such as `500ms`, `1.5s` or `1d 12h`.
pub fn parse(text: &str) -> Option<Duration> {
    let span: Span = text.parse().ok()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    signed.ok()?.try_into().ok()
}

/// Likewise, or a bare number of seconds.
pub fn parse_or_seconds(text: &str) -> Option<Duration> {
    parse(text).or_else(|| parse(&format!("{text}s")))
}

/// Whole milliseconds, in the largest unit that divides them.
pub fn spell(time: Duration) -> String {
    let ms = time.as_millis();
    let unit = (UNITS.into_iter()).find(|(_, unit)| ms >= *unit && ms.is_multiple_of(*unit));
    let (name, unit) = unit.unwrap_or(("ms", 1));
    format!("{}{name}", ms / unit)
}
