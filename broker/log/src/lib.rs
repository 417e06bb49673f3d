//! Stored messages, and the files that hold them.
//!
//! This crate is a part of the broker. Programs use `trefoil`.

mod bulk;
mod cleaning;
pub mod codec;
mod disk;
mod error;
mod files;
mod keys;
mod model;
mod producers;
mod records;
mod segments;
mod small_file;

pub use bulk::{Bulk, Extent, ExtentId};
pub use cleaning::{Cleaning, Superseded};
#[cfg(any(test, feature = "sim"))]
pub use disk::SimDisk;
pub use disk::{Disk, DiskSpace, File, FileSystem, Lock, RealDisk, SECTOR, create_dir_synced};
pub use error::{Error, FORMAT};
pub use keys::KeyIndex;
pub use model::{
    Acks, Append, Bounds, Epoch, Found, KeyQuery, Limits, LoadedTable, Lookup, Page, PageRoom,
    Producer, RowEdit, Start, StoredBatch, TableVersion, Wanted,
};
pub use producers::{Misfit, Producers};
pub use records::{Message, Messages, Records, RecordsBuilder};
pub use segments::{Extents, Mark, Retention, SegmentLog, Segments};
pub use small_file::{copy_file, read_file, write_file};
