//! Stored messages, and the files that hold them.
//!
//! This crate is a part of the broker. Programs use `trefoil`.

pub mod codec;
mod disk;
mod error;
mod model;
mod producers;
mod records;
mod segments;
mod small_file;

#[cfg(any(test, feature = "sim"))]
pub use disk::SimDisk;
pub use disk::{Disk, DiskSpace, File, FileSystem, Lock, RealDisk, create_dir_synced};
pub use error::Error;
pub use model::{
    Acks, Append, Batch, Bounds, Edit, Epoch, Limits, Page, PageRoom, Producer, Start, Wanted,
    partition_of,
};
pub use producers::Producers;
pub use records::{Message, Messages, Records, RecordsBuilder};
pub use segments::{Mark, Retention, SegmentLog, Segments};
pub use small_file::{read_file, write_file};
