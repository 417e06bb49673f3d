//! The records of the mailboxes' log that are no copies of messages. A copy has headers, of which
//! the first names its topic. A note has none, and its data is in the terms of [`trefoil_log::codec`]:
//!
//! ```text
//! note = 0 filter count                          missed
//!      | 1 filter before list(position count)    gap
//!      | 2 number option(filter) record          moved
//! ```

use std::sync::Arc;

use bytes::Bytes;
use trefoil_log::codec::WireWriter;
use trefoil_log::{Message, Records, RecordsBuilder, wire_enum, wire_struct};

#[derive(Debug)]
pub enum Note {
    /// So many messages for a filter may not have been stored.
    Missed(Arc<str>, u64),
    Gap(Arc<str>, FilterOverflow),
    /// A record that keeps the number of an earlier place. With a filter, it is for that alone.
    Moved(u64, Option<Arc<str>>, Bytes),
}

/// A filter has dropped its oldest messages.
#[derive(Debug, Clone, Default)]
pub struct FilterOverflow {
    /// The number of the oldest that it has kept.
    pub before: u64,
    /// Where its mailboxes had got to, rising, each with how many were dropped from there on.
    pub counts: Vec<(u64, u64)>,
}

wire_struct!(FilterOverflow: before, counts);
wire_enum!(Note:
    0 => Missed { 0: filter, 1: count },
    1 => Gap { 0: filter, 1: overflow },
    2 => Moved { 0: number, 1: filter, 2: record },
);

impl Note {
    pub fn records(notes: impl IntoIterator<Item = Self>) -> Records {
        let mut records = RecordsBuilder::default();
        for note in notes {
            let data = &WireWriter::default().put(&note).join();
            records.push(&Message {
                data,
                ..Message::default()
            });
        }
        records.finish()
    }
}
