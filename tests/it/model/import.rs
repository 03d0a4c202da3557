//! Recognizers other than SFace: IDNet, and ArcFace-style files with their own input normalization.

use std::fs;

use nirmatch::model::download::YUNET_FILE;
use nirmatch::model::graph::{Graph, Node, Tensor};
use nirmatch::model::{Bundle, CROP_SIZE, Precision, PreparedModels, measure_activation_ranges};
use nirmatch::types::recognizer_spec::InputNormalization;
use nirmatch::types::template::{self, Metric, Template};

use crate::model::inference::{load_crops, load_runtime, prepare_models};
use crate::support::python::run_python;
use crate::support::{fixtures, graphs};

const PLANE_LENGTH: usize = CROP_SIZE * CROP_SIZE;
const ARCFACE_NORMALIZATION: InputNormalization =
    InputNormalization { is_bgr: true, mean: 127.5, std_dev: 128.0 };

fn import_network(graph: &Graph, normalization: InputNormalization) -> Vec<u8> {
    let mut graph = Graph::from_onnx(&graph.to_onnx()).unwrap();
    graph.normalize_input(normalization).unwrap();
    graph.to_onnx()
}

fn build_bundle(onnx: &[u8], ranges: Option<&[u8]>) -> Bundle {
    let (directory, detector) =
        (tempfile::tempdir().unwrap(), fixtures::read_builtin_model(YUNET_FILE));
    graphs::create_bundle(directory.path(), &detector, onnx, ranges, Metric::Cosine).unwrap()
}

fn run_vis_net(models: &PreparedModels, crops: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let shape = [crops.len(), 3, CROP_SIZE, CROP_SIZE];
    let actual = models.open_sessions().unwrap().vis.run(&crops.concat(), shape);
    let rows = actual.as_ref().unwrap().first().chunks(models.dimension());
    rows.map(Vec::from).collect()
}

fn compute_distance(a: &[f32], b: &[f32]) -> f32 {
    template::l2_norm(&a.iter().zip(b).map(|(a, b)| a - b).collect::<Vec<_>>())
}

#[test]
fn import_preserves_network_output() {
    let mut crops = load_crops(1..4);
    for crop in &mut crops {
        crop[2 * PLANE_LENGTH..].iter_mut().for_each(|blue| *blue *= 0.5);
    }
    let normalize = |crop: &Vec<f32>| {
        let planes = crop.chunks(PLANE_LENGTH).rev().flatten();
        planes.map(|intensity| (intensity - 127.5) / 128.0).collect()
    };
    let normalized_crops: Vec<_> = crops.iter().map(normalize).collect();
    for graph in [graphs::build_iresnet(16), graphs::build_mobilefacenet(16)] {
        let original = prepare_models(&build_bundle(&graph.to_onnx(), None), Precision::Float);
        // Run as one batch, as on a GPU.
        let imported = build_bundle(&import_network(&graph, ARCFACE_NORMALIZATION), None);
        let imported = PreparedModels::prepare_batched(&load_runtime(), &imported).unwrap();
        let (actual, expected) =
            (run_vis_net(&imported, &crops), run_vis_net(&original, &normalized_crops));
        assert_eq!(actual.len(), crops.len());
        for (actual, expected) in actual.iter().zip(expected) {
            assert!(compute_distance(actual, &expected) < 1e-5 * template::l2_norm(&expected));
        }
    }
}

#[test]
fn import_rejects_invalid_shape_or_std_dev() {
    let get_error = |dimensions: &[usize], std_dev| {
        let mut graph = graphs::build_tiny_network();
        graph.input.shape.splice(1.., dimensions.iter().copied().map(Some));
        let normalization = InputNormalization { std_dev, ..ARCFACE_NORMALIZATION };
        graph.normalize_input(normalization).unwrap_err().to_string()
    };
    assert!(get_error(&[3, 160, 160], 1.0).contains("it takes Nx3x160x160, but"));
    assert!(get_error(&[112, 112, 3], 1.0).contains("channels first"));
    assert!(get_error(&[512], 1.0).contains("Nx3x112x112"));
    for std_dev in [0.0, -1.0, f32::NAN, f32::INFINITY] {
        assert!(get_error(&[3, 112, 112], std_dev).contains("deviation"));
    }
}

#[test]
fn imported_networks_in_int8_stay_close_to_float() {
    let (calibration_crops, crops) = (load_crops(1..21), load_crops(30..36));
    for onnx in [
        graphs::build_idnet(16).to_onnx(),
        import_network(&graphs::build_iresnet(16), ARCFACE_NORMALIZATION),
        import_network(&graphs::build_mobilefacenet(16), ARCFACE_NORMALIZATION),
    ] {
        let ranges = measure_activation_ranges(&load_runtime(), &onnx, &calibration_crops)
            .unwrap()
            .to_bytes();
        let bundle = build_bundle(&onnx, Some(&ranges));
        let [int8, float] = [Precision::Int8, Precision::Float]
            .map(|precision| run_vis_net(&prepare_models(&bundle, precision), &crops));
        for (index, (int8, exact)) in int8.iter().zip(&float).enumerate() {
            let [a, b] = [int8, exact].map(|values| Template::new_normalized(values.clone()));
            // Random weights give similar embeddings for all faces, so the cosine alone is a weak
            // check.
            let error = compute_distance(int8, exact)
                / compute_distance(exact, &float[(index + 1) % float.len()]);
            assert!(a.compute_score(&b) > 0.995, "{}", a.compute_score(&b));
            assert!(error > 0.0 && error < 0.3, "{error}");
        }
    }
}

#[test]
fn inaccurate_quantization_falls_back_to_float() {
    // Two channels copy the red plane, and one adds 0.001 x green. The output is their difference.
    let (mut graph, mut weights) = (Graph::new("x", "y"), [0.0_f32; 16 * 3]);
    (weights[0], weights[3], weights[4]) = (1.0, 1.0, 1e-3);
    let mut difference = [0.0_f32; 16];
    (difference[0], difference[1]) = (-1.0, 1.0);
    let weights = graph.add_constant("pair", Tensor::new(&[16, 3, 1, 1], &weights));
    let difference = graph.add_constant("rest", Tensor::new(&[1, 16, 1, 1], &difference));
    graph.nodes = vec![
        Node::new("Conv", &["x", &weights], "a"),
        Node::new("Conv", &["a", &difference], "b"),
        Node::new("Flatten", &["b"], "y"),
    ];
    let (onnx, mut crops) = (graph.to_onnx(), load_crops(1..9));
    for crop in &mut crops {
        crop[PLANE_LENGTH..2 * PLANE_LENGTH].reverse();
    }
    let ranges = measure_activation_ranges(&load_runtime(), &onnx, crops).unwrap().to_bytes();
    let models = prepare_models(&build_bundle(&onnx, Some(&ranges)), Precision::Int8);
    assert_eq!(models.precision(), Precision::Float);
}

#[test]
#[ignore = "needs Python's onnx and onnxruntime"]
fn imported_files_match_originals_in_python_onnx_runtime() {
    const SCRIPT: &str = "
import os, sys
os.environ['ORT_DISABLE_TELEMETRY'] = '1'
import numpy as np, onnx, onnxruntime
def run(path, batch):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: batch.astype(np.float32)})[0]
crops = np.random.default_rng(1).uniform(0, 255, (2, 3, 112, 112))
for original, imported in zip(sys.argv[1::2], sys.argv[2::2]):
    expected = np.concatenate([run(original, (crop[None, ::-1] - 127.5) / 128) for crop in crops])
    print(np.abs(run(imported, crops) - expected).max() / np.abs(expected).max())
";
    let (directory, mut paths) = (tempfile::tempdir().unwrap(), Vec::new());
    let sface = Graph::from_onnx(&fixtures::build_scaled_sface(|_| 1.0)).unwrap();
    let generated = [graphs::build_idnet, graphs::build_iresnet, graphs::build_mobilefacenet]
        .map(|build| build(16));
    for graph in generated.iter().chain([&sface]) {
        for onnx in [graph.to_onnx(), import_network(graph, ARCFACE_NORMALIZATION)] {
            let path = directory.path().join(format!("{}.onnx", paths.len()));
            fs::write(paths.push_mut(path), onnx).unwrap();
        }
    }
    let printed = String::from_utf8(run_python(SCRIPT, paths)).unwrap();
    let is_close = |line: &&str| line.parse::<f32>().unwrap() < 1e-4;
    assert_eq!(printed.lines().filter(is_close).count(), 4, "{printed}");
}
