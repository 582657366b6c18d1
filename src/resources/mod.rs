//! What the container allows, and the defaults that follow from it.
//!
//! Under flood a worker takes about 3 MiB, and as much again for each output that it feeds. A request
//! in flight takes twice its size. Read buffers get an eighth of the memory, workers a fifth and
//! requests a quarter. The rest is for the program, queues, stages and the kernel's socket buffers.

mod cgroup;

use std::num::NonZero;
use std::path::Path;
use std::sync::LazyLock;

const MIB: usize = 1 << 20;
/// Cores that no limit has promised may be shared with others. More workers than this only help
/// heavy scripts.
const MOST_WORKERS_UNASKED: usize = 8;
const MOST_WORKERS: usize = 64;
/// Of the limit, for a worker and again for each output.
const MEMORY_FOR_A_WORKER: usize = 16 * MIB;
/// Further outputs tend to share the records, and not to get copies.
const MOST_COPIES: usize = 4;

/// How many files and sockets the process may have open now.
pub fn descriptor_limit() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.unwrap_or(1 << 20) as usize
}

#[derive(Debug, Clone, Copy)]
pub struct Resources {
    /// Those that the process may run on, or its CPU limit rounded down, but at least one.
    cores: usize,
    pub cpu_limit: Option<f64>,
    pub memory_limit: Option<u64>,
}

impl Resources {
    /// As they were when first asked for.
    pub fn of_this_process() -> Self {
        static FOUND: LazyLock<Resources> = LazyLock::new(|| Resources {
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            cpu_limit: cgroup::cpu(Path::new("/")),
            memory_limit: cgroup::memory(Path::new("/")),
        });
        *FOUND
    }

    fn memory(self) -> usize {
        self.memory_limit.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
    }

    pub fn workers(self, outputs: usize) -> usize {
        let most = if self.cpu_limit.is_some() { MOST_WORKERS } else { MOST_WORKERS_UNASKED };
        let each = MEMORY_FOR_A_WORKER * (1 + outputs.clamp(1, MOST_COPIES));
        self.cores.min(most).min(self.memory() / each).max(1)
    }

    /// At least one frame of Fluent Bit's size, and if there is room, one for each worker.
    pub fn read_buffers(self) -> usize {
        (self.memory() / 8).clamp(4 * MIB, 4 * MIB * self.workers(1).max(8))
    }

    /// The size of each of `in_flight` requests of one of `outputs`, where `usual` is too much.
    pub fn request_size(self, usual: usize, in_flight: usize, outputs: usize) -> usize {
        (self.memory() / 4 / (2 * in_flight * outputs).max(1)).max(MIB / 4).min(usual)
    }

    /// Of one input, at `kib` for each.
    pub fn connections(self, kib: usize) -> usize {
        (self.memory() / 2 / (kib << 10)).clamp(256, 10_000)
    }

    /// HTTP connections that get large buffers, of about 1 MiB.
    pub fn roomy_connections(self) -> usize {
        (self.memory() / 16 / MIB).clamp(4, 64)
    }

    /// The largest request that an input takes, where `usual` is too much. Decoding one can take
    /// four times its size.
    pub fn request_body(self, usual: usize) -> usize {
        (self.memory() / 8).max(4 * MIB).min(usual)
    }

    /// How many workers may decode a large request at once.
    pub fn large_bodies(self) -> usize {
        (self.memory() / (512 * MIB)).clamp(1, 256)
    }

    /// A script that keeps growing is to meet its own limit before the process is killed.
    pub fn lua_vm(self) -> usize {
        (self.memory() / 4).clamp(16 * MIB, 128 * MIB)
    }

    pub fn held_records(self) -> usize {
        (self.memory() / 8).clamp(4 * MIB, 32 * MIB)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_shrink_and_grow_with_the_limits() {
        let chosen = |cores, cpu_limit, mib: Option<u64>| {
            let it = Resources { cores, cpu_limit, memory_limit: mib.map(|mib| mib << 20) };
            let request = it.request_size(2 * MIB, 4, 4);
            [
                it.workers(1),
                it.workers(9),
                it.read_buffers() / MIB,
                request / MIB,
                it.lua_vm() / MIB,
            ]
        };
        assert_eq!(chosen(96, None, None), [8, 8, 32, 2, 128]);
        assert_eq!(chosen(96, None, Some(128)), [4, 1, 16, 1, 32]);
        assert_eq!(chosen(1, Some(0.1), Some(16)), [1, 1, 4, 0, 16]);
        assert_eq!(chosen(24, Some(24.5), Some(8192)), [24, 24, 96, 2, 128]);
    }

    #[test]
    fn so_does_what_senders_may_take() {
        let chosen = |mib: Option<u64>| {
            let it =
                Resources { cores: 8, cpu_limit: None, memory_limit: mib.map(|mib| mib << 20) };
            let body = it.request_body(64 * MIB) / MIB;
            [
                it.connections(32),
                it.connections(160),
                it.roomy_connections(),
                body,
                it.large_bodies(),
            ]
        };
        assert_eq!(chosen(None), [10_000, 10_000, 64, 64, 256]);
        assert_eq!(chosen(Some(1024)), [10_000, 3276, 64, 64, 2]);
        assert_eq!(chosen(Some(256)), [4096, 819, 16, 32, 1]);
        assert_eq!(chosen(Some(16)), [256, 256, 4, 4, 1]);
    }
}
