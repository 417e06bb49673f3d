//! A topic's table: sorted rows in memory.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::command::OVERHEAD_BYTES;
use crate::{Edit, Error};
use trefoil_log::codec::{Reader, Wire, Writer};

const MAX_MIB: usize = 256;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct TableRows {
    rows: BTreeMap<Bytes, Bytes>,
    bytes: usize,
}

fn row_bytes(key: &[u8], value: &[u8]) -> usize {
    OVERHEAD_BYTES + key.len() + value.len()
}

impl TableRows {
    pub fn rows(&self) -> Vec<(Bytes, Bytes)> {
        self.rows
            .iter()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub fn edit(&mut self, edits: &[Edit]) -> Result<(), Error> {
        let last: BTreeMap<_, _> = edits.iter().map(|it| (&it.0, it.1.as_ref())).collect();
        let mut bytes = self.bytes;
        for (&key, value) in &last {
            bytes += value.map_or(0, |value| row_bytes(key, value));
            bytes -= self.rows.get(key).map_or(0, |value| row_bytes(key, value));
        }
        if bytes > MAX_MIB << 20 {
            let text = format!("the state kept with a topic may take at most {MAX_MIB} MiB");
            return Err(Error::Invalid(text));
        }
        self.bytes = bytes;
        // Copies, so that a row does not keep the buffer that it came in alive.
        let copy = Bytes::copy_from_slice;
        for (key, value) in last {
            match value {
                Some(value) => self.rows.insert(copy(key), copy(value)),
                None => self.rows.remove(key),
            };
        }
        Ok(())
    }
}

impl Wire for TableRows {
    fn put(&self, out: &mut Writer) {
        out.put(&self.rows);
    }

    fn get(from: &mut Reader) -> Option<Self> {
        let rows: BTreeMap<Bytes, Bytes> = from.get()?;
        let bytes = rows.iter().map(|(key, value)| row_bytes(key, value)).sum();
        Some(Self { rows, bytes })
    }
}
