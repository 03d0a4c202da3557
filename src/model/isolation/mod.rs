//! Runs an untrusted network in a child process before this process loads it.
//!
//! ONNX Runtime does not validate every shape, and crashes on some malformed graphs. A graph's
//! tensor shapes depend only on its input shape (`Graph::from_onnx` rejects any other graph), so
//! one run predicts every later run at that shape.

mod child;
mod pooling;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use parking_lot::Mutex;

use super::download::sha256_hex;
use super::graph::Graph;
use super::{Error, NchwShape, Runtime, registry};

/// The `argv[0]` that makes any program linked to this library act as the child.
const CHILD_NAME: &str = "nirmatch-network-check";

// The child's exit codes. They are distinct from the CLI's exit codes.
const EXIT_PASSED: i32 = 64;
/// [`Error::Graph`], with its message on standard output.
const EXIT_GRAPH_ERROR: i32 = 65;
/// [`Error::Inference`], with its message on standard output.
const EXIT_INFERENCE_ERROR: i32 = 66;

/// The digest of each graph that has passed in this process, with its input shapes.
static PASSED_CHECKS: Mutex<BTreeSet<(String, Vec<NchwShape>)>> = Mutex::new(BTreeSet::new());

/// Checks that ONNX Runtime loads `graph`, runs it at the first of `shapes`, and does not crash at
/// the others. `file_digest` is the SHA-256 of the ONNX file that `graph` was derived from; the
/// pinned files of built-in presets are trusted and skip the check.
pub(super) fn check_network(
    runtime: &Runtime,
    file_digest: &str,
    graph: &Graph,
    shapes: &[NchwShape],
) -> Result<(), Error> {
    if registry::is_pinned_digest(file_digest) {
        return Ok(());
    }
    let onnx = graph.to_onnx();
    let key = (sha256_hex(&onnx), shapes.to_vec());
    if PASSED_CHECKS.lock().contains(&key) {
        return Ok(());
    }
    let request = child::CheckRequest {
        shapes: shapes.iter().flatten().map(|&length| length as u64).collect(),
        instrumented_onnx: pooling::instrument_graph(graph).map(|graph| graph.to_onnx()),
        onnx,
    };
    let output = run_child(runtime, &request).map_err(|cause| {
        Error::Inference(format!("cannot check the network in a child process: {cause}"))
    })?;
    let message = String::from_utf8_lossy(&output.stdout).into_owned();
    match output.status.code() {
        Some(EXIT_PASSED) => {
            PASSED_CHECKS.lock().insert(key);
            Ok(())
        }
        Some(EXIT_GRAPH_ERROR) => Err(Error::Graph(message)),
        Some(EXIT_INFERENCE_ERROR) => Err(Error::Inference(message)),
        _ => Err(Error::Graph(format!(
            "ONNX Runtime crashed or exceeded {} s of CPU time while checking the network in a \
             child process ({})",
            child::MAX_CPU_SECONDS,
            output.status
        ))),
    }
}

fn run_child(runtime: &Runtime, request: &child::CheckRequest) -> io::Result<Output> {
    let mut child = Command::new(find_executable()?)
        .arg0(CHILD_NAME)
        .arg(runtime.library_path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        // Ctrl-C must not be reported as a crash.
        .process_group(0)
        .spawn()?;
    let mut input = child.stdin.take().expect("standard input is piped");
    // The write fails only if the child has exited, which its exit status reports.
    let _ = input.write_all(&prost::Message::encode_to_vec(request));
    drop(input);
    child.wait_with_output()
}

/// Returns this process's executable. On Linux the path stays valid if an upgrade replaces it.
fn find_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    std::env::current_exe()
}
