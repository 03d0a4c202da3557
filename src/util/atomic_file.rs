//! Atomic file creation that leaves no partial data behind if the process is killed.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::{Builder, TempPath};

/// A file that is linked to its destination only when complete. Dropping it discards the content.
///
/// Until then it is unnamed (`O_TMPFILE`). On a file system without that feature it has a temporary
/// name, which a [`CleanupProcess`] removes if this process dies.
pub(crate) struct AtomicFile {
    file: File,
    destination: PathBuf,
    temporary_name: Option<(TempPath, CleanupProcess)>,
}

impl AtomicFile {
    /// Creates the file in the directory of `destination`, with `mode` masked by the umask.
    pub fn create(destination: &Path, mode: u32) -> io::Result<Self> {
        match open_unnamed(get_parent_directory(destination), mode) {
            Some(file) => {
                Ok(Self { file, destination: destination.to_owned(), temporary_name: None })
            }
            // If the directory itself is unusable, this reports the cause.
            None => Self::create_named(destination, mode),
        }
    }

    fn create_named(destination: &Path, mode: u32) -> io::Result<Self> {
        let (file, path) = create_name_builder()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(get_parent_directory(destination))?
            .into_parts();
        let cleanup = CleanupProcess::spawn(&path)?;
        Ok(Self {
            file,
            destination: destination.to_owned(),
            temporary_name: Some((path, cleanup)),
        })
    }

    /// Flushes the content to the disk.
    pub fn sync_all(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    /// Links the file to its destination. Fails if the destination exists.
    pub fn persist_new(self) -> io::Result<()> {
        match self.temporary_name {
            Some((path, _cleanup)) => Ok(path.persist_noclobber(&self.destination)?),
            None => link_unnamed(&self.file, &self.destination),
        }
    }

    /// Links the file to its destination, atomically replacing any existing file.
    pub fn persist(self) -> io::Result<()> {
        if let Some((path, _cleanup)) = self.temporary_name {
            return Ok(path.persist(&self.destination)?);
        }
        match link_unnamed(&self.file, &self.destination) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => return result,
        }
        // Only `rename` replaces a file, and it needs a source name. That exists for only
        // one system call, so a failure to spawn the cleanup process does not discard the file.
        let directory = get_parent_directory(&self.destination);
        let linked = create_name_builder().make_in(directory, |path| {
            let cleanup = CleanupProcess::spawn(path).ok();
            link_unnamed(&self.file, path).map(|()| cleanup)
        })?;
        let (_cleanup, path) = linked.into_parts();
        Ok(path.persist(&self.destination)?)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Atomically and durably creates or replaces `path`, with mode 0600.
pub(crate) fn write_private_file(path: &Path, content: &str) -> io::Result<()> {
    let mut file = AtomicFile::create(path, 0o600)?;
    file.write_all(content.as_bytes())?;
    file.sync_all()?;
    file.persist()?;
    sync_parent_directory(path)
}

/// Makes the directory entry of `path` durable.
pub(crate) fn sync_parent_directory(path: &Path) -> io::Result<()> {
    File::open(get_parent_directory(path))?.sync_all()
}

/// Returns the parent of `path`, or `.` for a bare file name.
pub(crate) fn get_parent_directory(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// Temporary names are not hidden, so that an operator sees one that outlived a power failure.
fn create_name_builder() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix("nirmatch-").suffix(".partial");
    builder
}

/// Opens a file with no name in `directory`, if [`link_unnamed`] will be able to name it.
#[cfg(target_os = "linux")]
fn open_unnamed(directory: &Path, mode: u32) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let mut options = File::options();
    options.write(true).mode(mode).custom_flags(libc::O_TMPFILE);
    let file = options.open(directory).ok()?;
    get_descriptor_path(&file).exists().then_some(file)
}

#[cfg(not(target_os = "linux"))]
fn open_unnamed(_directory: &Path, _mode: u32) -> Option<File> {
    None
}

fn link_unnamed(file: &File, path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, get_descriptor_path(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

fn get_descriptor_path(file: &File) -> PathBuf {
    use std::os::fd::AsRawFd;
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A child process that removes a file when its standard input closes, which happens on any exit of
/// this process. Dropping it kills the child and removes nothing.
struct CleanupProcess(Child);

impl CleanupProcess {
    fn spawn(path: &Path) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"trap '' HUP INT TERM; read -r line; rm -f -- "$1""#, "sh"])
            .arg(path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal to this process's group must not reach it.
            .process_group(0);
        command.spawn().map(Self)
    }
}

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_persisted_file_changes_directory() {
        for create_file in [AtomicFile::create, AtomicFile::create_named] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("file");
            let write_file = |content: &str| {
                let mut file = create_file(&path, 0o600).unwrap();
                file.write_all(content.as_bytes()).unwrap();
                file
            };
            write_file("first").persist_new().unwrap();
            let error = write_file("rejected").persist_new().unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
            drop(write_file("dropped"));
            assert_eq!(fs::read_to_string(&path).unwrap(), "first");

            write_file("second").persist().unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "second");
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        }
    }

    #[test]
    fn cleanup_process_removes_temporary_name_when_pipe_closes() {
        let directory = tempfile::tempdir().unwrap();
        let mut file = AtomicFile::create_named(&directory.path().join("file"), 0o600).unwrap();
        let (path, cleanup) = file.temporary_name.as_mut().unwrap();
        assert!(path.exists());
        // `wait` first closes the pipe, as the death of this process would.
        assert!(cleanup.0.wait().unwrap().success());
        assert!(!path.exists());
    }
}
