//! Generates the protobuf types with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = [
        "admin.proto",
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
    let reports = "Problem Problems Clients Client Subscription Backlog Rights Limits Summary Recovery ShardLoss";
    let as_json = |builder: tonic_prost_build::Builder, name| {
        let derive = r#"#[cfg_attr(feature = "json", derive(serde::Serialize))]"#;
        builder.type_attribute(format!(".trefoil.admin.v1.{name}"), derive)
    };
    reports
        .split(' ')
        .fold(tonic_prost_build::configure(), as_json)
        .build_transport(false)
        .build_client(cfg!(feature = "grpc"))
        .build_server(cfg!(feature = "grpc"))
        .generate_default_stubs(true)
        .bytes(".")
        .skip_debug([".trefoil.bus.v1.Handshake"])
        .compile_fds(descriptors)?;
    Ok(())
}
