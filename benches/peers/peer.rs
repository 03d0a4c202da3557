//! Runs the Python scripts: the image generator, and the OpenCV and faiss processes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Bench, Result};

fn build_python_command(bench: &Bench, script_name: &str) -> Command {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers");
    let mut command = Command::new(&bench.python);
    command.arg(directory.join(script_name));
    command.envs(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1")));
    command
}

pub fn generate_image_sets(bench: &Bench, output_directory: &Path) -> Result {
    let mut command = build_python_command(bench, "frames.py");
    let status = command.arg(&bench.data).arg(output_directory).status()?;
    Ok(status.success().then_some(()).ok_or("frames.py failed")?)
}

/// RAP3DF's faces are small, so OpenCV's detector is also measured on upscaled images.
pub fn measure_accuracy(bench: &Bench) -> Result {
    println!("OpenCV on RAP3DF, %: rank-1, and verified at FMR 0.1%");
    let mut peer = PeerProcess::start(bench)?;
    for scale in [1.0, 1.5, 2.0] {
        let rates: [f64; 2] = peer.call_method(("measure_accuracy", 1.0 / scale))?;
        let [rank_1, verified] = rates.map(|rate| 100.0 * rate);
        println!("  detecting at {scale:.1}x{rank_1:>7.1}{verified:>7.1}");
    }
    Ok(())
}

/// A running `peer.py`.
pub struct PeerProcess {
    child: Child,
    responses: BufReader<ChildStdout>,
}

impl PeerProcess {
    pub fn start(bench: &Bench) -> Result<Self> {
        let mut child = build_python_command(bench, "peer.py")
            .args([&bench.models, &bench.work])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let responses = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self { child, responses })
    }

    /// `request` is a method name followed by its arguments.
    pub fn send_request(&mut self, request: impl Serialize) -> Result {
        let input = self.child.stdin.as_mut().expect("stdin is piped");
        Ok(writeln!(input, "{}", serde_json::to_string(&request)?)?)
    }

    pub fn read_response<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        match self.responses.read_line(&mut line)? {
            0 => Err("peer.py failed".into()),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }

    pub fn call_method<T: DeserializeOwned>(&mut self, request: impl Serialize) -> Result<T> {
        self.send_request(request)?;
        self.read_response()
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        // `wait` closes the child's standard input, which makes it exit.
        let _ = self.child.wait();
    }
}
