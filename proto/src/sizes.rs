//! Numbers of bytes, as people write them in options and files.

use std::{fmt, str::FromStr};

use bytesize::ByteSize;

/// A number of bytes, above 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A single letter is a power of 1,024 here, and of 1,000 for the library.
        let text = text.trim();
        let is_letter = text.to_lowercase().ends_with(['k', 'm', 'g', 't']);
        let size = format!("{text}{}", if is_letter { "iB" } else { "" }).parse();
        let bytes = size.ok().and_then(|ByteSize(bytes)| bytes.try_into().ok());
        // The library gives the largest number for any that is larger still.
        let bytes = bytes.filter(|bytes| (1..usize::MAX).contains(bytes));
        bytes.map(Self).ok_or_else(|| {
            "a size is a whole number of bytes above 0, or has a unit such as KiB, MiB or MB".into()
        })
    }
}

/// Exact, since it is read again as a flag's default.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() as usize / 10).min(3);
        let unit = ["", "KiB", "MiB", "GiB"][power];
        write!(f, "{}{unit}", self.0 >> (10 * power))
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
            ("1.5M", 3 << 19),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        assert_eq!(Size(3 << 20).to_string(), "3MiB");
        for text in ["", "0", "-1", "1,000", "9 parsecs", "99999999999999G"] {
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
                assert!(size.0 > 0 && text.contains(|c: char| c.is_ascii_digit()));
                assert_eq!(size.to_string().parse(), Ok(size));
                true
            },
        );
    }
}
