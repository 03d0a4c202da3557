//! Generates the gRPC code from the proto, with no need for `protoc`.

use std::path::PathBuf;
use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler
        .include_source_info(true)
        .include_imports(true)
        .open_file("nirmatch/v1/face_matcher.proto")?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let mut prost = tonic_prost_build::Config::new();
    prost.enable_type_names();
    tonic_prost_build::configure()
        .bytes(".nirmatch.v1.Image.data")
        .btree_map(".")
        .codec_path("crate::pb::codec::ValueLimitCodec")
        .skip_debug([".nirmatch.v1.Image"])
        .compile_fds_with_config(compiler.file_descriptor_set(), prost)?;
    Ok(())
}
