//! Threads that the server cannot do without.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Builder, JoinHandle};

/// A panic in `work` ends the process. Its queue would otherwise stall with nothing to show for
/// it, whereas a restart finds every acked record on disk.
pub fn spawn_essential(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    Builder::new().name(name.to_owned()).spawn(|| {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    })
}

/// LuaJIT limits its own stack but not C's, and a script that recurses through `string.gsub` takes
/// 9 KiB a level until it reaches that limit. The room is only address space, until it is used.
pub fn with_room_for_scripts(name: &str) -> Builder {
    Builder::new().name(name.to_owned()).stack_size(512 << 20)
}
