#![no_main]
nirmatch_fuzz::fuzz!(bundle, build_bundle_target);
