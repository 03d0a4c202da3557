#![no_main]
nirmatch_fuzz::fuzz!(crop, build_crop_target);
