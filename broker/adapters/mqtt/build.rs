//! Generates the protobuf types with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=state.proto");
    let mut config = prost_build::Config::new();
    config.bytes(["."]).boxed("Claim.will");
    for ordered in ["Owner", "Serial"] {
        config.type_attribute(ordered, "#[derive(PartialOrd, Ord)]");
    }
    Ok(config.compile_fds(protox::compile(["state.proto"], ["."])?)?)
}
