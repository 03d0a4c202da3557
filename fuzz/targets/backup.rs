#![no_main]
nirmatch_fuzz::fuzz!(backup, build_backup_target);
