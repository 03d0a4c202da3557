#![no_main]
nirmatch_fuzz::fuzz!(rewrites, build_rewrites_target);
