//! Generates the protobuf types with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=cluster.proto");
    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]);
    Ok(config.compile_fds(protox::compile(["cluster.proto"], ["."])?)?)
}
