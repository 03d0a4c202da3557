//! Runs the Python scripts that compute reference values for tests.

use std::ffi::OsStr;
use std::process::Command;

use serde::de::DeserializeOwned;

/// Runs `script`, asserts that it succeeds, and returns its standard output.
pub fn run_python(script: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let mut command = Command::new("python3");
    let output = command.args(["-c", script]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Runs `script` with `input` in its variable `given`, and returns its variable `result`. Both are
/// serialized as JSON.
pub fn run_python_with_json<T: DeserializeOwned>(script: &str, input: &serde_json::Value) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input.to_string()).unwrap();
    let script = format!(
        "import json, sys\ngiven = json.load(open(sys.argv[1]))\n{script}\nprint(json.dumps(result))"
    );
    serde_json::from_slice(&run_python(&script, [file.path()])).unwrap()
}
