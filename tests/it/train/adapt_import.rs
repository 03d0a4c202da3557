//! The `adapt` and `import` commands, and behavior common to all training runs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use nirmatch::model::Bundle;
use nirmatch::model::graph::{Graph, Node};
use nirmatch::model_loader::load_score_model;
use nirmatch::types::spectrum::Spectrum;
use serde_json::json;

use super::{
    IMAGE_FLAGS, SMALL_NETWORK_FLAGS, assert_train_fails, build_small_network, build_train_command,
    create_training_directory, get_stderr, read_sface, run_train,
};
use crate::support::fixtures::write_bundle_with_spec;
use crate::support::requests::{build_image, enroll_subject, identify_subject_id};
use crate::support::server::{Server, wait_until};

fn read_nir_net(bundle: &Path) -> Vec<u8> {
    Bundle::open(bundle).unwrap().onnx(Spectrum::Nir).into()
}

/// Returns, for each layer with weights, whether it is bit-identical in `before` and `after`.
pub fn compare_layers(before: &[u8], after: &[u8]) -> Vec<bool> {
    let [before, after] = [before, after].map(|onnx| {
        let graph = Graph::from_onnx(onnx).unwrap();
        let layers = graph.nodes.iter().filter_map(|node| graph.read_linear_weights(node));
        let bits =
            layers.map(|layer| [layer.weights, layer.bias].concat().into_iter().map(f32::to_bits));
        bits.map(Iterator::collect::<Vec<_>>).collect::<Vec<_>>()
    });
    before.iter().zip(&after).map(|(a, b)| a == b).collect()
}

#[tokio::test]
async fn adapted_bundle_is_served_in_int8() {
    let temp_dir = create_training_directory();
    let (directory, output_directory) = (temp_dir.path(), temp_dir.path().join("out"));
    let settings = "--steps 2 --batch 4 --nir-sections 4-5 --force";
    let report = run_train(directory, &format!("adapt {IMAGE_FLAGS} {settings} --out out"));
    assert_eq!(report["trained_people"], 8);
    assert_eq!(report["held_out_people"], 12);
    assert_eq!(report["after"]["run"]["precision"], "int8");

    let bundle = Bundle::open(&output_directory).unwrap();
    assert_eq!(bundle.onnx(Spectrum::Visible), read_sface());
    // The last 10 of SFace's 27 convolutions are trainable. Its fully connected layer is frozen.
    let expected: Vec<_> = (0..28).map(|layer| !(17..27).contains(&layer)).collect();
    assert_eq!(compare_layers(&read_sface(), bundle.onnx(Spectrum::Nir)), expected);

    let mode = fs::metadata(&output_directory).unwrap().mode();
    assert_eq!(mode & 0o077, 0, "the output directory is accessible to other users");
    // The output contains no face image, subject id or image file name.
    assert!(fs::read_dir(&output_directory).unwrap().all(|entry| entry.unwrap().path().is_file()));
    for name in ["report.html", "report.json", "calibration.json"] {
        let text = fs::read_to_string(output_directory.join(name)).unwrap();
        assert!(!text.contains("p07") && !text.contains(".pgm"), "{name}");
    }
    assert_eq!(
        fs::read_to_string(output_directory.join("report.html")).unwrap().matches("<svg").count(),
        3
    );

    let server = Server::builder().env("NIRMATCH_MODELS", &output_directory).start().await;
    let load_photo = |path: &str| build_image(fs::read(directory.join(path)).unwrap());
    let mut client = server.client();
    for subject in ["p00", "p01"] {
        enroll_subject(&mut client, subject, [load_photo(&format!("day/{subject}/0.pgm"))]).await;
    }
    assert_eq!(
        identify_subject_id(&mut client, load_photo("night/p01/1.pgm")).await.as_deref(),
        Some("p01")
    );
    assert_eq!(identify_subject_id(&mut client, load_photo("night/p02/1.pgm")).await, None);
    assert!(server.read_log().contains("int8"));
}

#[tokio::test]
async fn resumed_run_is_bit_identical_with_any_worker_count() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    let command_line =
        format!("adapt {IMAGE_FLAGS} {SMALL_NETWORK_FLAGS} --steps 40 --batch 10 --force");
    let log = directory.join("log");
    let mut interrupted = build_train_command(directory, &format!("{command_line} --out twice"));
    interrupted.env("NIRMATCH_WORKERS", "1").stdout(Stdio::null());
    let mut child = interrupted.stderr(File::create(&log).unwrap()).spawn().unwrap();
    let read_log = || fs::read_to_string(&log).unwrap();
    wait_until("training", async || read_log().contains("training from step 0").then_some(()))
        .await;
    // SAFETY: the process is this test's child, and has not been waited for.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
    assert_eq!(child.wait().unwrap().code(), Some(2), "{}", read_log());
    assert!(read_log().contains("run the same command again"), "{}", read_log());

    let resumed =
        build_train_command(directory, &format!("{command_line} --out twice")).output().unwrap();
    assert!(
        resumed.status.success() && !get_stderr(&resumed).contains("from step 0 "),
        "{}",
        get_stderr(&resumed)
    );
    let report = run_train(directory, &format!("{command_line} --out once"));
    assert!(read_nir_net(&directory.join("once")) == read_nir_net(&directory.join("twice")));

    let losses = report["losses"].as_array().unwrap();
    let sum_losses =
        |steps: &[serde_json::Value]| steps.iter().map(|loss| loss.as_f64().unwrap()).sum::<f64>();
    assert!(sum_losses(&losses[30..]) < sum_losses(&losses[..10]));
}

#[test]
fn worse_bundle_is_written_only_with_force() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    let command_line = format!(
        "adapt {IMAGE_FLAGS} {SMALL_NETWORK_FLAGS} --steps 3 --learning-rate 0.7 --out out"
    );
    let output = build_train_command(directory, &command_line).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", get_stderr(&output));
    assert!(
        directory.join("out/report.html").exists() && Bundle::open(directory.join("out")).is_err()
    );

    let forced =
        build_train_command(directory, &format!("{command_line} --force")).output().unwrap();
    assert!(
        forced.status.success() && get_stderr(&forced).contains("from step 3 to 3"),
        "{}",
        get_stderr(&forced)
    );
    let written = read_nir_net(&directory.join("out"));
    assert_train_fails(directory, &format!("{command_line} --force"), "already holds models");
    assert!(read_nir_net(&directory.join("out")) == written);
}

#[test]
fn invalid_training_input_error_states_cause() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    let mut graph = build_small_network();
    graph.nodes[3] = Node::new("Softplus", &["s1"], "v2");
    fs::write(directory.join("odd.onnx"), graph.to_onnx()).unwrap();
    for (flags, expected_text) in [
        ("--onnx odd.onnx --mean 0 --deviation 1", "operator Softplus"),
        ("--onnx odd.onnx", "--deviation"),
        ("--onnx day/p00/0.pgm --mean 0 --deviation 1", "not an ONNX file"),
        ("--held-out 18", "training needs 21"),
        ("--held-out 5", "hold out at least 12"),
        ("--blend 2", "from 0 to 1"),
        ("--steps 0", "a whole number"),
        ("--nir-sections 4-2", "a range such as"),
    ] {
        assert_train_fails(
            directory,
            &format!("adapt {IMAGE_FLAGS} --out out {flags}"),
            expected_text,
        );
    }
    let all_frozen =
        format!("search {IMAGE_FLAGS} --out out --vis-sections none --nir-sections 5,none");
    assert_train_fails(directory, &all_frozen, "no trainable section");
    let single_subject = "idnet --visible day --nir few.txt --steps 1 --batch 2 --out out";
    fs::write(directory.join("few.txt"), "night/p00/1.pgm").unwrap();
    assert_train_fails(directory, single_subject, "a calibration needs 10");
    let diverging = format!(
        "couple {IMAGE_FLAGS} {SMALL_NETWORK_FLAGS} --out out --batch 4 --learning-rate 1e9"
    );
    assert_train_fails(directory, &diverging, "a lower --learning-rate");

    let report = run_train(
        directory,
        &format!("import {IMAGE_FLAGS} --onnx odd.onnx --mean 0 --deviation 1 --out out"),
    );
    assert_eq!(report["held_out_people"], 20);
    assert!(Bundle::open(directory.join("out")).unwrap().calibration_json().is_some());
}

#[test]
fn adapt_uses_and_propagates_base_spec() {
    let temp_dir = create_training_directory();
    let (directory, network) = (temp_dir.path(), build_small_network().to_onnx());
    let spec = json!({
        "input": { "bgr": true, "mean": 128, "std_dev": 64 },
        "alignment_scale": 0.9,
    });
    let base = write_bundle_with_spec(&directory.join("base"), &network, spec).unwrap();
    let run_adapt = |flags: &str, output: &str| {
        let settings = format!("--steps 1 --batch 4 --force --out {output}");
        let report = run_train(directory, &format!("adapt {IMAGE_FLAGS} {flags} {settings}"));
        (report["losses"][0].as_f64().unwrap(), Bundle::open(directory.join(output)).unwrap())
    };
    let (loss, adapted) = run_adapt("--models base", "adapted");
    assert_eq!(adapted.spec(), base.spec());
    assert!(load_score_model(&adapted, None).is_ok());

    // An import moves the same normalization into the graph, and keeps the rest of the spec.
    let flags = format!("--models base {SMALL_NETWORK_FLAGS} --bgr");
    let (imported_loss, imported) = run_adapt(&flags, "imported");
    assert!((loss - imported_loss).abs() < 1e-4, "{loss} {imported_loss}");
    assert_eq!((imported.spec().input.mean, imported.spec().alignment_scale), (0.0, 0.9));
}
