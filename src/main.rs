use std::process::ExitCode;

use logweir::server::Registry;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    logweir::cli::main(&Registry::built_in())
}
