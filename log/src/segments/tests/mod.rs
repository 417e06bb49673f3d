//! Segment logs on real and simulated disks.
