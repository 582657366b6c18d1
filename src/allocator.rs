//! The allocator, which only a binary may choose.

pub use tikv_jemallocator::Jemalloc;

/// With one arena, a buffer that one thread frees serves the next thread that needs one; each
/// arena, and each thread's cache, would otherwise keep its own. Unused pages go back to the system
/// even when it is idle, after half a second; any sooner, and steady traffic pays in page faults.
pub const SETTINGS: &[u8; 68] =
    b"narenas:1,tcache_max:4096,background_thread:true,dirty_decay_ms:500\0";

/// Gives a binary logweir's allocator and its settings. Write it once, beside `main`.
///
/// Without it all works the same, but logweir's figures for memory do not hold.
#[macro_export]
macro_rules! allocator {
    () => {
        #[global_allocator]
        static ALLOCATOR: $crate::allocator::Jemalloc = $crate::allocator::Jemalloc;

        // SAFETY: jemalloc reads this symbol as a pointer to a C string, and nothing else defines it.
        #[unsafe(export_name = "_rjem_malloc_conf")]
        static ALLOCATOR_SETTINGS: &[u8; 68] = $crate::allocator::SETTINGS;
    };
}
