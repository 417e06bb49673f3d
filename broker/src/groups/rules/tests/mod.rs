//! The rules, driven in virtual time against a log and a table in memory.

mod partitions;
mod queues;
mod random;
mod rig;
