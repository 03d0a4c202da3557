//! The trainer's numerics, and its commands through the real executable.

mod adapt_import;
mod edgeface;
mod ensemble;
mod import_without_nir;
mod numerics;
mod reale_2016;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use fastrand::Rng;
use nirmatch::model::graph::{Graph, Node, Tensor};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{eval_cli, fixtures, server};

/// Flags that select the images of [`create_training_directory`].
const IMAGE_FLAGS: &str = "--visible day --nir night";
/// Flags that select that directory's small network.
const SMALL_NETWORK_FLAGS: &str = "--onnx small.onnx --mean 128 --deviation 64";

/// Builds a `nirmatch-train` command that runs in `directory` with the arguments in `command_line`.
fn build_train_command(directory: &Path, command_line: &str) -> Command {
    eval_cli::configure_command(
        directory,
        server::command_with_clean_env(env!("CARGO_BIN_EXE_nirmatch-train")),
        command_line,
    )
}

/// Runs `command_line` with `--json`, asserts success, and returns the parsed output.
fn run_train(directory: &Path, command_line: &str) -> Value {
    let output = build_train_command(directory, command_line).arg("--json").output().unwrap();
    assert!(output.status.success(), "{command_line}: {}", get_stderr(&output));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn assert_train_fails(directory: &Path, command_line: &str, expected_text: &str) {
    let output = build_train_command(directory, command_line).output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{command_line}: {}", get_stderr(&output));
    assert!(get_stderr(&output).contains(expected_text), "{command_line}: {}", get_stderr(&output));
}

fn get_stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// Creates a directory with `small.onnx`, and with `day/` (visible) and `night/` (NIR), which each
/// hold two different photos of each of 20 subjects.
fn create_training_directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    let photos = (1..=40).map(|subject| {
        let subject_photos =
            (1..=10).map(|number| eval_cli::get_orl_path(&format!("s{subject}"), number));
        subject_photos.filter(|path| path.exists()).collect::<Vec<_>>()
    });
    for (subject, subject_photos) in
        photos.filter(|subject_photos| subject_photos.len() >= 4).take(20).enumerate()
    {
        for (number, photo) in subject_photos.iter().take(4).enumerate() {
            let subdirectory = ["day", "night"][number % 2];
            let subject_directory = directory.path().join(format!("{subdirectory}/p{subject:02}"));
            fs::create_dir_all(&subject_directory).unwrap();
            fs::copy(photo, subject_directory.join(format!("{number}.pgm"))).unwrap();
        }
    }
    fs::write(directory.path().join("small.onnx"), build_small_network().to_onnx()).unwrap();
    directory
}

/// Builds five random convolutions, whose features separate the ORL faces better than chance.
fn build_small_network() -> Graph {
    let (mut graph, mut rng) = (Graph::new("v0", "features"), Rng::with_seed(1));
    for (index, [input_channels, output_channels, stride]) in
        [[3, 8, 2], [8, 8, 2], [8, 8, 2], [8, 8, 2], [8, 4, 1]].into_iter().enumerate()
    {
        let bound = (6.0 / (9 * input_channels) as f32).sqrt();
        let weights =
            (0..output_channels * input_channels * 9).map(|_| bound * (2.0 * rng.f32() - 1.0));
        let weights =
            Tensor::new(&[output_channels, input_channels, 3, 3], &weights.collect::<Vec<_>>());
        let weights = graph.add_constant("weights", weights);
        let [input, sum, output] =
            [format!("v{index}"), format!("s{index}"), format!("v{}", index + 1)];
        let conv = Node::new("Conv", &[&input, &weights], &sum).with_ints("pads", &[1; 4]);
        graph.nodes.push(conv.with_ints("strides", &[stride as i64; 2]));
        graph.nodes.push(Node::new("Relu", &[&sum], &output));
    }
    graph.nodes.push(Node::new("Flatten", &["v5"], "features"));
    graph
}

/// Reads the built-in recognizer's ONNX file.
fn read_sface() -> Vec<u8> {
    fs::read(fixtures::models_dir().join(nirmatch::model::download::SFACE_FILE.name)).unwrap()
}
