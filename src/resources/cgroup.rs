//! The memory limit of this process's control group, in versions 1 and 2.

use std::fs;
use std::path::{Path, PathBuf};

/// The lowest memory limit in bytes of this process's cgroup and its visible ancestors.
pub(super) fn read_memory_limit() -> Option<u64> {
    // A path that is not UTF-8, on any line, must not hide the others.
    let read_text = |path| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
    find_memory_limit(&read_text("/proc/self/cgroup")?, &read_text("/proc/self/mountinfo")?)
}

/// As [`read_memory_limit`], given the text of `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn find_memory_limit(memberships: &str, mounts: &str) -> Option<u64> {
    mounts.lines().filter_map(|line| CgroupMount::parse(line)?.read_memory_limit(memberships)).min()
}

/// A mounted hierarchy that may have the memory controller.
struct CgroupMount {
    /// The cgroup at `mount_point`, which in a container is not the hierarchy's root.
    root: PathBuf,
    mount_point: PathBuf,
    /// Its entry in the controller list of `/proc/self/cgroup`, which is empty for version 2.
    controller: &'static str,
    limit_files: &'static [&'static str],
}

impl CgroupMount {
    /// Parses `ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS`.
    fn parse(line: &str) -> Option<Self> {
        let (location, file_system) = line.split_once(" - ")?;
        let fields: Vec<_> = file_system.split(' ').collect();
        let (controller, limit_files): (_, &[_]) = match fields[..] {
            // Above `memory.high` the kernel stalls the process.
            ["cgroup2", ..] => ("", &["memory.max", "memory.high"]),
            ["cgroup", _, options] if options.split(',').any(|option| option == "memory") => {
                ("memory", &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        let mut paths = location.split(' ').skip(3).map(unescape_path);
        Some(Self { root: paths.next()?, mount_point: paths.next()?, controller, limit_files })
    }

    fn read_memory_limit(&self, memberships: &str) -> Option<u64> {
        let cgroup = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_match = controllers.split(',').any(|name| name == self.controller);
            is_match.then_some(Path::new(path))
        })?;
        let ancestors = cgroup.strip_prefix(&self.root).ok()?.ancestors();
        let files = ancestors.flat_map(|ancestor| {
            let directory = self.mount_point.join(ancestor);
            self.limit_files.iter().map(move |name| directory.join(name))
        });
        // No limit is `max` in version 2, and a number near 2^63 in version 1.
        files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
    }
}

/// Reverses the octal escapes of `mountinfo`.
fn unescape_path(field: &str) -> PathBuf {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    let unescape = |text: String, (escape, character)| text.replace::<&str>(escape, character);
    escapes.into_iter().fold(field.to_owned(), unescape).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = "cgroup cgroup rw,cpu,memory";
    const VERSION_2: &str = "cgroup2 cgroup2 rw";

    /// Finds the limit with `files` under a mount of the cgroup `root`.
    fn find_limit(
        memberships: &str,
        root: &str,
        file_system: &str,
        files: &[(&str, &str)],
    ) -> Option<u64> {
        let directory = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = directory.path().join("c group").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        let mounts = format!(
            "1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 {root} {}/c\\040group rw shared:4 - {file_system}\n",
            directory.path().display()
        );
        find_memory_limit(memberships, &mounts)
    }

    #[test]
    fn lowest_limit_of_any_ancestor_applies() {
        let files = [
            ("a/b/memory.max", "max"),
            ("a/memory.max", "500"),
            ("memory.max", "900"),
            ("other/memory.max", "1"),
        ];
        assert_eq!(find_limit("4:memory:/other\n0::/a/b", "/", VERSION_2, &files), Some(500));
        let files = [
            ("a/b/memory.limit_in_bytes", "9223372036854771712"),
            ("a/memory.limit_in_bytes", "500"),
        ];
        assert_eq!(find_limit("4:cpu,memory:/a/b\n0::/", "/", VERSION_1, &files), Some(500));
    }

    #[test]
    fn container_sees_its_cgroup_at_the_mount_point() {
        let files = [("memory.max", "500"), ("memory.high", "400")];
        assert_eq!(find_limit("0::/", "/", VERSION_2, &files), Some(400));
        let files = [("memory.limit_in_bytes", "500")];
        assert_eq!(find_limit("4:memory:/docker/id", "/docker/id", VERSION_1, &files), Some(500));
        assert_eq!(find_limit("4:memory:/other", "/docker/id", VERSION_1, &files), None);
    }

    #[test]
    fn unlimited_cgroup_has_no_limit() {
        assert_eq!(find_limit("0::/a", "/", VERSION_2, &[("a/memory.max", "max")]), None);
    }
}
