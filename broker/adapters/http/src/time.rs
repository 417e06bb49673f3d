//! Durations and moments as people write them.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::{Serialize, Serializer};
use trefoil_adapter::groups::MAX_TTL_MS;
use trefoil_proto::durations::{parse as duration, spell};

const NO_LIMIT: &str = "forever";
/// A smaller number is before 1973 as nanoseconds, and so is meant in another unit.
const MIN_UNIX_NS: i64 = 100_000_000_000_000_000;

/// A duration of whole milliseconds, or none, which is written `forever` or 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit(pub Option<Duration>);

/// Whole milliseconds, written as a duration.
#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Delay(pub u64);

impl TryFrom<String> for Delay {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let ms = duration(&text).map(|it| it.as_nanos().div_ceil(1_000_000));
        let ms = ms.filter(|&ms| ms <= MAX_TTL_MS.into());
        ms.map(|ms| Self(ms as u64))
            .ok_or("a delay is a duration such as \"30s\", of up to ten years")
    }
}

/// Unix nanoseconds, from those, from RFC 3339, or from a duration before now.
pub fn moment(text: &str, now_ns: i64) -> Option<i64> {
    if let Ok(unix_ns) = text.parse() {
        return (unix_ns == 0 || unix_ns >= MIN_UNIX_NS).then_some(unix_ns);
    }
    if let Some(ago) = duration(text) {
        return Some(now_ns.saturating_sub(ago.as_nanos().try_into().unwrap_or(i64::MAX)));
    }
    // In a query, the + of a time zone reads as a space.
    let time: Timestamp = (text.parse().or_else(|_| text.replace(' ', "+").parse())).ok()?;
    Some(time.as_nanosecond().clamp(0, i64::MAX.into()) as i64)
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.map_or(NO_LIMIT.to_owned(), spell))
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Limit(None))
    }
}

impl Visitor<'_> for Limit {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a duration such as \"30s\" or \"7d\", or \"{NO_LIMIT}\"")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        match number {
            0 => Ok(Self(None)),
            _ => Err(E::invalid_value(de::Unexpected::Unsigned(number), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        if [NO_LIMIT, "none", "0"].contains(&text) {
            return Ok(Self(None));
        }
        let expected: &dyn de::Expected = &self;
        let time = duration(text).ok_or_else(|| E::custom(format!("{text:?} is not {expected}")));
        let ms = time?.as_nanos().div_ceil(1_000_000) as u64;
        Ok(Self((ms > 0).then(|| Duration::from_millis(ms))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_and_moments_are_read_as_written() {
        for (given, shown) in [
            ("30d", "30d"),
            ("1w", "7d"),
            ("1h30m", "90m"),
            ("1.5s", "1500ms"),
            ("0s", "forever"),
            ("none", "forever"),
        ] {
            let limit: Limit = serde_json::from_value(given.into()).unwrap();
            assert_eq!(serde_json::to_value(limit).unwrap(), shown);
        }
        for wrong in ["", "5", "-5s", "1 month", "9999999999999999999d", "soon"] {
            assert_eq!(duration(wrong), None, "{wrong}");
        }
        assert_eq!(moment("2s", 5_000_000_000), Some(3_000_000_000));
        assert_eq!(moment("1970-01-01T01:00:01 01:00", 0), Some(1_000_000_000));
        assert_eq!(moment("1700000000", 0), None);
    }
}
