//! The `siding` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc keeps freed memory for four times this many milliseconds. That spans two transactions.
/// Under its default of a second, what a burst has freed still adds to the next one's peak.
const PURGE_DELAY: std::ffi::c_long = 50;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY);
    siding::cli::main()
}
