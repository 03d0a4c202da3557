#![no_main]
nirmatch_fuzz::fuzz!(onnx, build_onnx_target);
