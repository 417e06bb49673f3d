//! Has the crate rebuilt when a file of the web console comes or goes, which embedding alone misses.

fn main() {
    println!("cargo::rerun-if-changed=web");
}
