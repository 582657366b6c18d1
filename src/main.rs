logweir::allocator!();

fn main() -> std::process::ExitCode {
    logweir::main(&logweir::Registry::built_in())
}
