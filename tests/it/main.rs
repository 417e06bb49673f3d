//! Black-box tests of the real binaries. They share one executable, so that linking stays quick.
#![cfg(unix)]

pub mod harness;

mod directory;
