//! Generates the protobuf types with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = [
        "bus.proto",
        "directory.proto",
        "groups.proto",
        "kafka.proto",
        "mesh.proto",
        "queues.proto",
    ];
    let descriptors = protox::compile(files, ["schema"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .build_client(cfg!(feature = "grpc"))
        .build_server(cfg!(feature = "grpc"))
        .generate_default_stubs(true)
        .bytes(".")
        .skip_debug([".trefoil.bus.v1.Handshake"])
        .compile_fds(descriptors)?;
    Ok(())
}
