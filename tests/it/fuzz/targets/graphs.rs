//! Fuzz targets for ONNX files, through parsing, every rewrite pass and inference.

use nirmatch::model::download::YUNET_FILE;
use nirmatch::model::graph::{Graph, Node, Tensor};
use nirmatch::model::{
    CROP_SIZE, Precision, PreparedModels, Runtime, WorkerSessions, measure_activation_ranges,
};
use nirmatch::types::recognizer_spec::InputNormalization;
use nirmatch::types::template::{Metric, l2_norm};
use ort::value::TensorRef;
use tempfile::TempDir;

use super::FuzzTarget;
use super::graph_mutator::mutate_graph;
use crate::support::{fixtures, graphs, pipeline};

const CROP_SHAPE: [usize; 4] = [1, 3, CROP_SIZE, CROP_SIZE];
const FRAME_SHAPE: [usize; 4] = [1, 3, 32, 64];

/// The input is parsed as an ONNX file.
pub fn build_onnx_target() -> FuzzTarget {
    let harness = NetworkHarness::new();
    let run = move |onnx: &[u8]| {
        let parsed = Graph::from_onnx(onnx).map(|graph| graph.to_onnx());
        // Inference takes 100 times as long as parsing, so only 1 in 16 valid files is run.
        if parsed.is_ok() && onnx.len().is_multiple_of(16) {
            harness.open_sessions(onnx, &build_placeholder_network());
            harness.quantize(onnx);
        }
        parsed.is_ok()
    };
    FuzzTarget {
        seed_inputs: vec![
            build_block_quantized_graph().to_onnx(),
            graphs::build_tiny_network().to_onnx(),
        ],
        run: Box::new(run),
    }
}

/// The input mutates a recognizer or the detector. Rewrite passes must preserve the outputs.
pub fn build_rewrites_target() -> FuzzTarget {
    let (harness, placeholder) = (NetworkHarness::new(), build_placeholder_network());
    let mut detector = Graph::from_onnx(&fixtures::read_builtin_model(YUNET_FILE)).unwrap();
    detector.make_axes_dynamic(&[2, 3]);
    let recognizer = graphs::build_tiny_network();
    FuzzTarget::with_cases(vec![Vec::new(); 2], move |case, mutation_seeds| {
        let graph = mutate_graph([&recognizer, &detector][case], mutation_seeds);
        let onnx = graph.to_onnx();
        let opened = match case {
            0 => {
                harness.quantize(&onnx);
                harness
                    .open_sessions(&placeholder, &onnx)
                    .map(|sessions| (sessions.vis, CROP_SHAPE))
            }
            _ => harness
                .open_sessions(&onnx, &placeholder)
                .map(|sessions| (sessions.detector, FRAME_SHAPE)),
        };
        let Some((mut network, shape)) = opened else {
            return false;
        };
        let input = &harness.crops[0][..shape.iter().product()];
        if let Ok(actual) = network.run(input, shape) {
            for (name, expected) in
                harness.run_original_graph(graph, input, shape).unwrap_or_default()
            {
                let actual = actual.get(&name).unwrap();
                let differences: Vec<_> =
                    actual.iter().zip(&expected).map(|(a, b)| a - b).collect();
                let differs = l2_norm(&differences) > 1e-2 * (1.0 + l2_norm(&expected));
                assert!(actual.len() == expected.len() && !differs, "{name} changed");
            }
        }
        true
    })
}

/// Builds a network that accepts any shape, as a stub for the network that is not under test.
pub fn build_placeholder_network() -> Vec<u8> {
    let mut graph = Graph::new("x", "y");
    graph.nodes.push(Node::new("Flatten", &["x"], "y"));
    graph.to_onnx()
}

/// Generates two noise images in the recognizer's input layout.
pub fn generate_crops() -> [Vec<f32>; 2] {
    let mut rng = fastrand::Rng::with_seed(1);
    [255.0, 50.0].map(|peak| {
        let noise = pipeline::generate_noise(&mut rng, CROP_SHAPE.iter().product());
        noise.iter().map(|value| (value + 0.5) * peak).collect()
    })
}

/// Builds a graph of a few hundred bytes with block-quantized weights, as in the built-in models.
fn build_block_quantized_graph() -> Graph {
    let mut graph = Graph::new("x", "y");
    for (name, tensor) in [
        ("q", Tensor::new(&[2, 24], &[7_i8; 48])),
        ("s", Tensor::new(&[2, 2], &[0.1_f32; 4])),
        ("z", Tensor::new(&[2, 2], &[1_i8; 4])),
        ("k", Tensor::vector(&[16_i64, -1, 1, 1])),
        ("r", Tensor::vector(&[1_i64, -1])),
        ("n", Tensor::vector(&[0.5_f32; 16])),
        ("m", Tensor::new(&[16, 1], &[0.5_f32; 16])),
    ] {
        graph.add_constant(name, tensor);
    }
    graph.nodes = vec![
        Node::new("DequantizeLinear", &["q", "s", "z"], "d").with_int("block_size", 16),
        Node::new("Reshape", &["d", "k"], "w"),
        Node::new("Conv", &["x", "w"], "a").with_ints("strides", &[112; 2]),
        Node::new("BatchNormalization", &["a", "n", "n", "n", "n"], "b"),
        Node::new("Unsqueeze", &["n"], "u").with_ints("axes", &[1, -1]),
        Node::new("PRelu", &["b", "u"], "c"),
        Node::new("Dropout", &["c"], "e"),
        Node::new("Reshape", &["e", "r"], "f"),
        Node::new("MatMul", &["f", "m"], "y"),
    ];
    graph
}

struct NetworkHarness {
    runtime: Runtime,
    directory: TempDir,
    crops: [Vec<f32>; 2],
}

impl NetworkHarness {
    fn new() -> Self {
        Self {
            runtime: fixtures::build_provisioner().load_runtime(&mut |_| {}).unwrap(),
            directory: TempDir::new().unwrap(),
            crops: generate_crops(),
        }
    }

    fn open_sessions(&self, detector: &[u8], recognizer: &[u8]) -> Option<WorkerSessions> {
        let bundle = graphs::create_bundle(
            self.directory.path(),
            detector,
            recognizer,
            None,
            Metric::Cosine,
        );
        let models = PreparedModels::prepare(&self.runtime, &bundle.unwrap(), Precision::Float);
        models.ok()?.open_sessions().ok()
    }

    /// Imports a recognizer and measures its activation ranges, which includes an int8 run.
    fn quantize(&self, onnx: &[u8]) -> Option<Vec<u8>> {
        let mut graph = Graph::from_onnx(onnx).ok()?;
        let normalization = InputNormalization { is_bgr: true, ..InputNormalization::IDENTITY };
        graph.normalize_input(normalization).ok()?;
        let ranges = measure_activation_ranges(&self.runtime, &graph.to_onnx(), &self.crops);
        Some(ranges.ok()?.to_bytes())
    }

    /// Runs `graph` without rewrites. Returns `None` if large weights let rounding error dominate.
    fn run_original_graph(
        &self,
        mut graph: Graph,
        input: &[f32],
        shape: [usize; 4],
    ) -> Option<Vec<(String, Vec<f32>)>> {
        graph.prune();
        let mut weights = graph.constants.values().filter_map(Tensor::to_values::<f32>);
        if !weights.all(|values| values.iter().all(|value| value.abs() < 1e6)) {
            return None;
        }
        let builder = self.runtime.session_builder();
        let mut session = builder.unwrap().commit_from_memory(&graph.to_onnx()).ok()?;
        let input = TensorRef::from_array_view((shape, input)).unwrap();
        let outputs = session.run(ort::inputs![input]).ok()?;
        let copies = outputs
            .iter()
            .map(|(name, value)| Some((name.into(), value.try_extract_tensor().ok()?.1.to_vec())));
        copies.collect()
    }
}
