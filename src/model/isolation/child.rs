//! The child process that loads and runs a network.

use std::io::{self, Read, Write};
use std::path::Path;
use std::{env, fs};

use prost::Message;

use super::{CHILD_NAME, EXIT_GRAPH_ERROR, EXIT_INFERENCE_ERROR, EXIT_PASSED, NchwShape, pooling};
use crate::model::session::SessionFactory;
use crate::model::{Error, Outputs, Runtime};
use crate::resources::{get_rlimit, set_soft_rlimit};

pub(super) const MAX_CPU_SECONDS: u64 = 120;
/// Wall-clock limit, which terminates a blocked child that uses no CPU time.
const TIMEOUT_SECONDS: u32 = 1200;
/// The memory that a run may allocate in addition to the weights.
const MAX_ACTIVATION_BYTES: u64 = 4 << 30;
/// ONNX Runtime holds the parsed, optimized and packed weights at once.
const WEIGHT_COPY_COUNT: u64 = 4;

/// The message that the child reads from standard input.
#[derive(Message)]
pub(super) struct CheckRequest {
    #[prost(bytes, tag = 1)]
    pub onnx: Vec<u8>,
    /// The result of [`pooling::instrument_graph`].
    #[prost(bytes, optional, tag = 2)]
    pub instrumented_onnx: Option<Vec<u8>>,
    /// The input shapes, concatenated.
    #[prost(uint64, repeated, tag = 3)]
    pub shapes: Vec<u64>,
}

/// Runs before `main`, so that tests, examples and other users of the library need no hook.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = run_if_child;

extern "C" fn run_if_child() {
    let mut arguments = env::args_os();
    if arguments.next().is_none_or(|name| name != CHILD_NAME) {
        return;
    }
    let library_path = arguments.next().unwrap_or_default();
    let (exit_code, message) = match run_request(Path::new(&library_path)) {
        Ok(()) => (EXIT_PASSED, String::new()),
        Err(Error::Graph(message)) => (EXIT_GRAPH_ERROR, message),
        Err(Error::Inference(message)) => (EXIT_INFERENCE_ERROR, message),
        Err(other) => (EXIT_INFERENCE_ERROR, other.to_string()),
    };
    let mut output = io::stdout();
    let _ = output.write_all(message.as_bytes()).and_then(|()| output.flush());
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(exit_code) }
}

fn run_request(library_path: &Path) -> Result<(), Error> {
    let request = prepare_process()
        .map_err(|cause| Error::Inference(format!("cannot start the network check: {cause}")))?;
    let runtime = Runtime::load(library_path)?;
    let shapes = request.shapes.as_chunks().0.iter();
    let shapes: Vec<NchwShape> = shapes.map(|shape| shape.map(|length| length as usize)).collect();
    if let Some(onnx) = request.instrumented_onnx {
        run_network(&runtime, onnx, &shapes, pooling::check_outputs)?;
    }
    run_network(&runtime, request.onnx, &shapes, |_| Ok(()))
}

/// Reads the request, and limits this process's time and memory.
fn prepare_process() -> io::Result<CheckRequest> {
    // If the cgroup runs out of memory, the kernel then kills this process and not its parent.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    crate::util::process::disable_core_dumps()?;
    // SAFETY: `alarm` has no preconditions.
    unsafe { libc::alarm(TIMEOUT_SECONDS) };
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let request = CheckRequest::decode(bytes.as_slice())?;

    let weight_bytes = WEIGHT_COPY_COUNT * request.onnx.len() as u64;
    let data_bytes = read_data_size().unwrap_or(0) + weight_bytes + MAX_ACTIVATION_BYTES;
    for (resource, limit) in [(libc::RLIMIT_CPU, MAX_CPU_SECONDS), (libc::RLIMIT_DATA, data_bytes)]
    {
        set_soft_rlimit(resource, limit.min(get_rlimit(resource).rlim_cur));
    }
    Ok(request)
}

/// The bytes that already count toward `RLIMIT_DATA`, such as an allocator's reservations.
fn read_data_size() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let field = status.split_once("VmData:")?.1.split_whitespace().next()?;
    field.parse::<u64>().ok().map(|kib| kib << 10)
}

fn run_network(
    runtime: &Runtime,
    onnx: Vec<u8>,
    shapes: &[NchwShape],
    check_outputs: fn(&Outputs) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut session = SessionFactory::from_onnx(runtime, onnx).create_session()?;
    for (index, &shape) in shapes.iter().enumerate() {
        match session.run(&vec![0.0; shape.iter().product()], shape) {
            Ok(outputs) => check_outputs(&outputs)?,
            Err(error) if index == 0 => return Err(error),
            // The parent gets the same error, and no crash, if it ever uses this shape.
            Err(_) => {}
        }
    }
    Ok(())
}
