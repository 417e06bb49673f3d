//! Amounts as people write them on a command line.

use std::{fmt, str::FromStr};

/// The units that are printed come first. A single letter is a power of 1,024.
const UNITS: [(&str, usize); 11] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("", 1),
    ("B", 1),
    ("K", 1 << 10),
    ("M", 1 << 20),
    ("G", 1 << 30),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
];

/// A number of bytes, above 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(text.len()),
        );
        let unit = UNITS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()));
        let bytes = number
            .parse::<usize>()
            .ok()
            .zip(unit)
            .and_then(|(number, (_, bytes))| number.checked_mul(*bytes));
        let bytes = bytes.filter(|&bytes| bytes > 0);
        bytes.map(Self).ok_or_else(|| {
            "a size is a whole number above 0, in bytes or with a unit such as KiB, MiB or MB"
                .to_owned()
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, bytes) = UNITS
            .into_iter()
            .find(|(_, bytes)| self.0.is_multiple_of(*bytes))
            .unwrap_or(("", 1));
        write!(f, "{}{name}", self.0 / bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in [
            ("100", 100),
            ("4MiB", 4 << 20),
            ("4 m", 4 << 20),
            ("2kb", 2000),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        assert_eq!(Size(3 << 20).to_string(), "3MiB");
        for text in [
            "",
            "0",
            "-1",
            "1.5M",
            "1,000",
            "9 parsecs",
            "99999999999999G",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_sizes() {
        trefoil_fuzz::run(
            trefoil_fuzz::Shape::Raw,
            &["100", "4MiB", "17 g", "2kb"],
            |input| {
                let text = String::from_utf8_lossy(input);
                let Ok(size) = text.parse::<Size>() else {
                    return false;
                };
                let number: usize = text
                    .trim_matches(|c: char| !c.is_ascii_digit())
                    .parse()
                    .unwrap();
                assert!(
                    number > 0
                        && UNITS
                            .iter()
                            .any(|(_, unit)| number.checked_mul(*unit) == Some(size.0))
                );
                assert_eq!(size.to_string().parse(), Ok(size));
                true
            },
        );
    }
}
