//! The limits of this process's control group, in version 1 or 2. A group is also held to the limits
//! of those above it.

use std::path::{Component, Path, PathBuf};

/// Version 1 writes "none" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

/// In bytes. Past `memory.high` a process is not killed, but slowed to a halt.
pub fn memory(root: &Path) -> Option<u64> {
    let groups = groups(root, "memory");
    let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let limits = groups.iter().flat_map(|group| files.map(|file| numbers(&group.join(file))));
    limits.filter_map(|found| found.first().copied()).filter(|&bytes| bytes < NO_LIMIT).min()
}

/// In cores.
pub fn cpu(root: &Path) -> Option<f64> {
    let quota = |group: &PathBuf| {
        let files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
        match files.map(|file| numbers(&group.join(file))).concat()[..] {
            [quota, period] if period > 0 => Some(quota as f64 / period as f64),
            _ => None,
        }
    };
    groups(root, "cpu").iter().filter_map(quota).min_by(f64::total_cmp)
}

/// Empty for a missing file, and for `max` and `-1`.
fn numbers(file: &Path) -> Vec<u64> {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

/// The folders of the process's group and of those above it, as far as they are mounted.
fn groups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let read = |file| std::fs::read_to_string(root.join(file)).unwrap_or_default();
    let (memberships, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    let of_mount = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (place, kind): (Vec<_>, Vec<_>) =
            (place.split(' ').collect(), kind.split(' ').collect());
        let is_unified = match kind[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if has_controller(options) => false,
            _ => return None,
        };
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            if is_unified { controllers.is_empty() } else { has_controller(controllers) }
                .then_some(path)
        })?;
        let below = Path::new(own).strip_prefix(place.get(3)?).ok()?;
        let top = root.join(place.get(4)?.trim_start_matches('/'));
        let is_inside = below.components().all(|part| part != Component::ParentDir);
        is_inside.then(|| below.ancestors().map(|group| top.join(group)).collect::<Vec<_>>())
    };
    mounts.lines().filter_map(of_mount).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "30 25 0:26 / /sys/fs/cgroup ro shared:4 - cgroup2 cgroup2 rw,nsdelegate";
    const SEPARATE: &str = "\
31 25 0:27 ROOT /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 ROOT /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory
33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";

    fn limits(mounts: &str, own: &str, files: &[(&str, &str)]) -> (Option<f64>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        let write = |path: PathBuf, text: &str| {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        write(root.path().join("proc/self/mountinfo"), mounts);
        write(root.path().join("proc/self/cgroup"), own);
        files
            .iter()
            .for_each(|(name, text)| write(root.path().join("sys/fs/cgroup").join(name), text));
        (cpu(root.path()), memory(root.path()))
    }

    #[test]
    fn version_two_gives_the_lowest_limit_on_the_way_up() {
        let none = [("cpu.max", "max 100000"), ("memory.max", "max"), ("memory.high", "max")];
        assert_eq!(limits(UNIFIED, "0::/", &none), (None, None));
        let own = [("cpu.max", "25000 100000"), ("memory.max", "2048"), ("memory.high", "1024")];
        assert_eq!(limits(UNIFIED, "0::/", &own), (Some(0.25), Some(1024)));
        assert_eq!(limits(UNIFIED, "0::/../other", &own), (None, None));
        let nested = [
            ("pod/cpu.max", "150000 100000"),
            ("pod/memory.max", "512"),
            ("pod/a:b/cpu.max", "400000 100000"),
            ("pod/a:b/memory.max", "max"),
            ("pod/other/memory.max", "1"),
        ];
        assert_eq!(limits(UNIFIED, "0::/pod/a:b", &nested), (Some(1.5), Some(512)));
    }

    #[test]
    fn version_one_is_found_on_a_host_and_in_a_container() {
        let own = "4:memory:/pod/a\n3:cpuset:/\n2:cpu,cpuacct:/pod/a\n0::/";
        let files = |quota, bytes| {
            [
                ("cpu,cpuacct/cpu.cfs_quota_us", quota),
                ("cpu,cpuacct/cpu.cfs_period_us", "100000"),
                ("memory/memory.limit_in_bytes", bytes),
            ]
        };
        let (host, container) = (SEPARATE.replace("ROOT", "/"), SEPARATE.replace("ROOT", "/pod/a"));
        assert_eq!(limits(&container, own, &files("50000", "4096")), (Some(0.5), Some(4096)));
        let none = files("-1", "9223372036854771712");
        assert_eq!(limits(&container, own, &none), (None, None));
        let nested = [&none[..], &[("memory/pod/memory.limit_in_bytes", "8192")]].concat();
        assert_eq!(limits(&host, own, &nested), (None, Some(8192)));
        assert_eq!(limits("", "", &[]), (None, None));
    }
}
