#![no_main]
nirmatch_fuzz::fuzz!(lists, build_lists_target);
