//! `import` from visible photos alone, and networks that normalize their output.

use std::fs;

use nirmatch::model::graph::{Graph, Node, Tensor};
use nirmatch::pb;
use serde_json::{Value, json};

use super::{create_training_directory, read_sface, run_train};
use crate::support::cli::{CliRunner, assert_contains_all};
use crate::support::fixtures::write_bundle_with_spec;
use crate::support::pipeline::build_calibration_json;
use crate::support::requests::{enroll_subject, identify_subject_id, load_face};
use crate::support::server::Server;

/// Appends `torch.nn.functional.normalize` to SFace, as PyTorch exports it.
fn build_normalized_sface() -> Vec<u8> {
    let mut graph = Graph::from_onnx(&read_sface()).unwrap();
    let raw = std::mem::replace(&mut graph.outputs[0].name, "unit".into());
    let epsilon = graph.add_constant("epsilon", Tensor::new(&[], &[1e-12_f32]));
    graph.nodes.extend([
        Node::new("ReduceL2", &[&raw], "norm"),
        Node::new("Clip", &["norm", &epsilon], "clamped"),
        Node::new("Shape", &[&raw], "shape"),
        Node::new("Expand", &["clamped", "shape"], "expanded"),
        Node::new("Div", &[&raw, "expanded"], "unit"),
    ]);
    graph.to_onnx()
}

#[tokio::test]
async fn import_without_nir_is_provisional_and_keeps_norm_check() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    fs::write(directory.join("unit.onnx"), build_normalized_sface()).unwrap();
    let one_photo_each: String = (0..20).map(|index| format!("day/p{index:02}/0.pgm\n")).collect();
    fs::write(directory.join("photos.txt"), one_photo_each).unwrap();
    let command_line =
        "import --visible photos.txt --onnx unit.onnx --mean 0 --deviation 1 --out out";
    let report = run_train(directory, command_line);
    let sources: Vec<_> =
        report["pairs"].as_array().unwrap().iter().map(|pair| &pair["basis"]).collect();
    assert_eq!(sources, ["fitted", "derived", "derived", "derived"]);
    let calibration: Value =
        serde_json::from_slice(&fs::read(directory.join("out/calibration.json")).unwrap()).unwrap();
    assert_eq!(calibration["provisional"], true);
    assert!(calibration["usual_strength"]["nir"].as_f64().unwrap() > 5.0);

    let server = Server::builder().env("NIRMATCH_MODELS", directory.join("out")).start().await;
    let mut client = server.client();
    let info = client.get_info(pb::GetInfoRequest {}).await.unwrap().into_inner();
    assert!(info.provisional_calibration && !info.normalized_output);
    assert_contains_all(CliRunner::new(server.data_dir()).run("info", 0), &["provisional"]);
    enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.as_deref(), Some("ada"));
    assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await, None);
}

#[tokio::test]
async fn normalized_output_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let bundle = write_bundle_with_spec(directory.path(), &build_normalized_sface(), json!({}));
    let calibration = directory.path().join("calibration.json");
    fs::write(&calibration, build_calibration_json(&bundle.unwrap())).unwrap();
    let builder = Server::builder().env("NIRMATCH_MODELS", directory.path());
    let server = builder.env("NIRMATCH_CALIBRATION", calibration).start().await;
    assert_contains_all(server.read_log(), &["normalizes its output"]);
    assert_contains_all(
        CliRunner::new(server.data_dir()).run("info", 0),
        &["embedding norm check"],
    );
}
