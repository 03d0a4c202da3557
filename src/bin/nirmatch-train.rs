//! The trainer.

/// Each training step frees and reallocates the same large tensors. The system allocator returns
/// them to the kernel in between, and the resulting page faults take as long as the step's
/// arithmetic.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    nirmatch::util::process::disable_core_dumps_or_exit();
    nirmatch::cli::train::main()
}
