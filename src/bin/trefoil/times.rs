//! Lengths of time and starting points, as people write them on a command line.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use trefoil::Start;
use trefoil_proto::durations::{parse as duration, spell};

/// A length of time above 0, or `none`.
#[derive(Clone, Copy)]
pub struct Limit(pub Option<Duration>);

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "none" | "forever") {
            return Ok(Self(None));
        }
        let time = duration(text).filter(|time| !time.is_zero());
        time.map(|time| Self(Some(time)))
            .ok_or("give a time above 0, such as 500ms, 90s, 12h or 30d, or none")
    }
}

pub fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = text.parse::<Timestamp>().ok().map(SystemTime::from);
    let ago = || SystemTime::now().checked_sub(duration(text)?);
    time.or_else(ago)
        .ok_or("give a time such as 2026-03-01T08:00:00Z, or an age such as 10m")
}

pub fn parse_start(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse()) {
        ("oldest", _) => Ok(Start::Oldest),
        ("latest", _) => Ok(Start::Latest),
        (_, Ok(offset)) => Ok(Start::Offset(offset)),
        _ => parse_time(text).ok().map(Start::Time).ok_or(
            "give oldest, latest, an offset, a time such as 2026-03-01T08:00:00Z, or an age such as 10m",
        ),
    }
}

pub fn spell_limit(time: Option<Duration>) -> String {
    time.map_or("none".to_owned(), spell)
}

pub fn millis(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_read_back_as_they_are_written() {
        for text in ["500ms", "90s", "5m", "12h", "30d", "none"] {
            assert_eq!(spell_limit(text.parse::<Limit>().unwrap().0), text);
        }
        for text in ["", "0s", "30", "-1h", "1 month", "soon"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_start_is_a_word_an_offset_a_time_or_an_age() {
        assert_eq!(parse_start("41"), Ok(Start::Offset(41)));
        let minute = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        assert_eq!(parse_start("1970-01-01T00:01:00Z"), Ok(Start::Time(minute)));
        let hour_ago = || SystemTime::now() - Duration::from_secs(3600);
        let (before, parsed, after) = (hour_ago(), parse_start("1h"), hour_ago());
        assert!(matches!(parsed, Ok(Start::Time(time)) if (before..=after).contains(&time)));
        assert!(parse_start("-1").is_err());
    }
}
