//! The rules, driven in virtual time against a log and a table in memory.

mod fuzz;
mod partitions;
mod queues;
mod random;
mod rig;
