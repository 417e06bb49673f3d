//! A channel's deliveries that wait for their acknowledgement, as runs of delivery tags.

use std::collections::BTreeMap;
use std::ops::Range;

/// Tells a channel's consumers apart, also after they are cancelled.
pub type Serial = u64;

struct TagRange {
    holder: Serial,
    first_tag: u64,
    first_offset: u64,
}

#[derive(Default)]
pub struct Unacked {
    /// By last tag, so that acknowledging in order changes no key.
    runs: BTreeMap<u64, TagRange>,
}

impl Unacked {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// `offsets` is not empty.
    pub fn add(&mut self, holder: Serial, first_tag: u64, offsets: Range<u64>) {
        let run = TagRange {
            holder,
            first_tag,
            first_offset: offsets.start,
        };
        (self.runs).insert(first_tag + (offsets.end - offsets.start) - 1, run);
    }

    /// Gives `settle` the runs of this tag, or of all up to it, where 0 stands for the last: each with its first tag.
    /// If the tag is not outstanding, it changes nothing and answers false.
    pub fn remove(
        &mut self,
        tag: u64,
        multiple: bool,
        mut settle: impl FnMut(Serial, u64, Range<u64>),
    ) -> bool {
        let tag = match (tag, multiple, self.runs.last_key_value()) {
            (0, true, None) => return true,
            (0, true, Some((&last, _))) => last,
            _ => tag,
        };
        let found = self.runs.range_mut(tag..).next();
        let Some((&last, run)) = found.filter(|(_, run)| run.first_tag <= tag) else {
            return false;
        };
        let (holder, offset) = (run.holder, run.first_offset + (tag - run.first_tag));
        let before = TagRange { ..*run };
        (run.first_tag, run.first_offset) = (tag + 1, offset + 1);
        if tag == last {
            self.runs.remove(&last);
        }
        if before.first_tag < tag {
            self.runs.insert(tag - 1, before);
        }
        while multiple && let Some(first) = self.runs.first_entry().filter(|it| *it.key() < tag) {
            let (last, run) = first.remove_entry();
            let count = last + 1 - run.first_tag;
            settle(
                run.holder,
                run.first_tag,
                run.first_offset..run.first_offset + count,
            );
        }
        settle(holder, tag, offset..offset + 1);
        true
    }
}
