//! Tests of the shards' formats, and of whole stores on simulated disks.

mod formats;
