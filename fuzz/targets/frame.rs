#![no_main]
nirmatch_fuzz::fuzz!(frame, build_frame_target);
