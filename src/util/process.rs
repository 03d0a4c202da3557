//! Process-wide settings.

use std::io;

/// Disables core dumps, which would contain face images, templates and keys.
pub(crate) fn disable_core_dumps() -> io::Result<()> {
    let limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call reads a live `rlimit` and keeps no pointer.
    if unsafe { libc::setrlimit(libc::RLIMIT_CORE, &limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // Linux ignores the limit if `core_pattern` is a pipe.
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes no pointer.
    if unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Calls `disable_core_dumps`, and exits with the error code 2 if that fails.
pub fn disable_core_dumps_or_exit() {
    if let Err(error) = disable_core_dumps() {
        eprintln!("error: cannot disable core dumps: {error}");
        std::process::exit(2);
    }
}
