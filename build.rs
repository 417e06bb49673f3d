//! Has the linker put together the functions that a broker runs from its start until its first client.
//!
//! The kernel maps a program 64 KiB at a time, so scattered they would keep twice as much resident.

use std::env;

const SCRIPT: &str = "src/bin/broker/startup.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    let variable = |name| env::var(name).unwrap_or_default();
    // Some other linkers, such as mold, cannot read the script.
    let has_usual_linker = variable("RUSTC_LINKER").is_empty()
        && !["fuse-ld", "ld-path", "linker"]
            .iter()
            .any(|flag| variable("CARGO_ENCODED_RUSTFLAGS").contains(flag));
    if variable("CARGO_CFG_TARGET_OS") == "linux"
        && variable("PROFILE") == "release"
        && has_usual_linker
    {
        let folder = variable("CARGO_MANIFEST_DIR");
        println!("cargo::rustc-link-arg-bin=broker=-T{folder}/{SCRIPT}");
    }
}
