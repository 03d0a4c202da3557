//! The server and its client commands.

fn main() {
    nirmatch::util::process::disable_core_dumps_or_exit();
    nirmatch::resources::configure_allocator();
    nirmatch::cli::main()
}
