//! Who hears of lost writes. As on Linux, each handle hears once of those since it was opened, and
//! of an earlier one only if nobody had heard of it by then.

use std::io;

/// Those of one file, or of the whole disk.
#[derive(Debug, Default)]
pub struct LostWrites {
    count: u64,
    is_unheard: bool,
}

impl LostWrites {
    pub fn add(&mut self) {
        (self.count, self.is_unheard) = (self.count + 1, true);
    }

    /// How many a new handle counts as having heard of.
    pub fn at_opening(&self) -> u64 {
        self.count - u64::from(self.is_unheard)
    }

    pub fn report(&mut self, heard: &mut u64) -> io::Result<()> {
        if std::mem::replace(heard, self.count) == self.count {
            return Ok(());
        }
        self.is_unheard = false;
        Err(io::Error::other("simulated input/output error"))
    }
}
