use std::process::ExitCode;

use logweir::server::Registry;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// With one arena, a buffer that one thread frees serves the next thread that needs one; each
/// arena, and each thread's cache, would otherwise keep its own. Unused pages go back to the system
/// even when it is idle, after half a second; any sooner, and steady traffic pays in page faults.
// SAFETY: jemalloc reads this symbol as a pointer to a C string, and nothing else defines it.
#[allow(unsafe_code)]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_SETTINGS: &[u8; 68] =
    b"narenas:1,tcache_max:4096,background_thread:true,dirty_decay_ms:500\0";

fn main() -> ExitCode {
    logweir::cli::main(&Registry::built_in())
}
