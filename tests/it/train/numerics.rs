//! Compares the trainer's networks with finite differences, burn's operations and ONNX Runtime.

use std::fs;

use burn::tensor::{Device, Tensor};
use fastrand::Rng;
use nirmatch::model::graph::{self, Graph, Node};
use nirmatch::model::{Bundle, Precision, PreparedModels};
use nirmatch::train::build_idnet_graph;
use nirmatch::train::network::{ComputeBackend, Sections, TrainableNetwork, into_values};
use nirmatch::types::recognizer_spec::InputNormalization;
use nirmatch::types::spectrum::{BySpectrum, Spectrum};
use nirmatch::types::template::{Metric, l2_norm};
use nirmatch::vision::PixelBuffer;
use tempfile::TempDir;

use super::{build_small_network, read_sface};
use crate::support::python::run_python;
use crate::support::{fixtures, graphs};

fn generate_noise(count: usize, rng: &mut Rng) -> Vec<f32> {
    (0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// Builds a network with every operator that the trainer supports, for an 11x9 input.
fn build_all_operators_network() -> Vec<u8> {
    let (mut graph, mut rng) = (Graph::new("x", "y"), Rng::with_seed(3));
    let mut add_constant = |shape: &[usize], center: f32| {
        let values = generate_noise(shape.iter().product(), &mut rng);
        let values: Vec<_> = values.iter().map(|value| center + 0.5 * value).collect();
        graph.add_constant("constant", graph::Tensor::new(shape, &values))
    };
    let mut build_conv = |input: &str, output: &str, shape: [usize; 4], group: i64| {
        let (weights, bias) = (add_constant(&shape, 0.0), add_constant(&shape[..1], 0.0));
        Node::new("Conv", &[input, &weights, &bias], output).with_int("group", group)
    };
    let [full, depthwise, pointwise, gate, grouped] = [
        build_conv("x", "a", [6, 3, 3, 3], 1).with_ints("pads", &[1, 0, 1, 2]),
        build_conv("c", "d", [6, 1, 3, 3], 6).with_ints("pads", &[1; 4]),
        build_conv("e", "f", [6, 6, 1, 1], 1),
        build_conv("i", "j", [6, 6, 1, 1], 1),
        build_conv("l", "m", [4, 3, 3, 2], 2).with_ints("strides", &[2, 1]),
    ];
    let norm = [1.0, 0.0, 0.0, 1.0].map(|center| add_constant(&[6], center));
    let (slopes, rows) = (add_constant(&[6, 1, 1], 0.0), add_constant(&[5, 32], 0.0));
    let matrix = add_constant(&[6, 6], 0.0);
    let [start, end, last_axis, shape] = [&[0][..], &[3], &[-1], &[0, 6, 5, -1]]
        .map(|values| graph.add_constant("integers", graph::Tensor::vector::<i64>(values)));
    let pool = Node::new("MaxPool", &["g"], "h").with_ints("kernel_shape", &[2, 2]);
    graph.nodes = vec![
        full,
        Node::new("PRelu", &["a", &slopes], "b"),
        Node::new("BatchNormalization", &["b", &norm[0], &norm[1], &norm[2], &norm[3]], "c"),
        depthwise,
        Node::new("Relu", &["d"], "e"),
        pointwise,
        Node::new("Add", &["f", "b"], "g"),
        pool.with_ints("strides", &[2, 2]).with_int("ceil_mode", 1),
        Node::new("GlobalAveragePool", &["h"], "i"),
        gate,
        Node::new("Sigmoid", &["j"], "k"),
        Node::new("Mul", &["h", "k"], "gated"),
        Node::new("Transpose", &["gated"], "nhwc").with_ints("perm", &graph::NCHW_TO_NHWC),
        Node::new("LayerNormalization", &["nhwc", &norm[0], &norm[1]], "normalized"),
        Node::new("MatMul", &["normalized", &matrix], "projected"),
        Node::new("Gelu", &["projected"], "activated"),
        Node::new("ReduceL2", &["activated", &last_axis], "lengths"),
        Node::new("Div", &["activated", "lengths"], "keys"),
        Node::new("Transpose", &["keys"], "columns").with_ints("perm", &[0, 1, 3, 2]),
        Node::new("MatMul", &["activated", "columns"], "logits"),
        Node::new("Softmax", &["logits"], "attention"),
        Node::new("MatMul", &["attention", "nhwc"], "attended"),
        Node::new("Slice", &["attended", &start, &end, &last_axis], "half"),
        Node::new("Concat", &["half", "half"], "doubled").with_int("axis", 3),
        Node::new("Reshape", &["doubled", &shape], "reshaped"),
        Node::new("Transpose", &["reshaped"], "nchw").with_ints("perm", &graph::NHWC_TO_NCHW),
        Node::new("Add", &["gated", "nchw"], "l"),
        grouped,
        Node::new("Flatten", &["m"], "n"),
        Node::new("Gemm", &["n", &rows], "y").with_int("transB", 1),
    ];
    graph.to_onnx()
}

/// Computes a seeded random linear loss of the all-operators network on a seeded batch.
fn compute_test_loss(
    network: &TrainableNetwork,
    backend: &ComputeBackend,
    weights: &[Tensor<4>],
) -> Tensor<1> {
    let mut rng = Rng::with_seed(4);
    let input = backend.create_tensor(generate_noise(2 * 11 * 9 * 3, &mut rng), [2, 11, 9, 3]);
    (network.compute_features(input, weights)
        * backend.create_tensor(generate_noise(10, &mut rng), [2, 5]))
    .sum()
}

fn compute_gradients(
    network: &TrainableNetwork,
    loss: impl Fn(&[Tensor<4>]) -> Tensor<1>,
) -> Vec<Vec<f32>> {
    let tracked =
        network.trainable_weights().iter().map(|weight| weight.clone().autodiff().require_grad());
    let tracked: Vec<_> = tracked.collect();
    let gradients = loss(&tracked).backward();
    tracked.iter().map(|weight| into_values(weight.grad(&gradients).unwrap())).collect()
}

fn assert_close(a: &[f32], b: &[f32], relative_tolerance: f32) {
    assert_eq!(a.len(), b.len());
    let difference: Vec<_> = a.iter().zip(b).map(|(a, b)| a - b).collect();
    let (difference, norm) = (l2_norm(&difference), l2_norm(b));
    assert!(
        norm > 0.0 && difference <= relative_tolerance * norm,
        "L2 error {difference}, expected vector's norm {norm}"
    );
}

#[test]
fn gradients_match_finite_differences() {
    let backend = ComputeBackend::cpu();
    let network =
        TrainableNetwork::new(&build_all_operators_network(), Sections::ALL, &backend).unwrap();
    let gradients =
        compute_gradients(&network, |weights| compute_test_loss(&network, &backend, weights));
    assert_eq!(gradients.len(), 12);
    for (index, gradient) in gradients.iter().enumerate() {
        let compute_perturbed_loss = |element_index: usize, step: f32| {
            let mut weights = network.trainable_weights().to_vec();
            let mut perturbed = into_values(weights[index].clone());
            perturbed[element_index] += step;
            weights[index] = backend.create_tensor(perturbed, weights[index].dims());
            compute_test_loss(&network, &backend, &weights).into_scalar::<f32>()
        };
        let estimate_derivative = |element_index| {
            (compute_perturbed_loss(element_index, 5e-4)
                - compute_perturbed_loss(element_index, -5e-4))
                / 1e-3
        };
        assert_close(
            gradient,
            &(0..gradient.len()).map(estimate_derivative).collect::<Vec<_>>(),
            // The second term is the rounding error of a finite difference in `f32`.
            0.01 + 0.003 / l2_norm(gradient),
        );
    }
}

/// GPUs run burn's operations. The small network's input spans several im2col bands.
#[test]
fn cpu_kernels_match_burn_operations() {
    let [actual, expected] = [ComputeBackend::cpu(), ComputeBackend::from_device(Device::flex())]
        .map(|backend| {
            let network =
                TrainableNetwork::new(&build_all_operators_network(), Sections::ALL, &backend)
                    .unwrap();
            let mut gradients = compute_gradients(&network, |weights| {
                compute_test_loss(&network, &backend, weights)
            });
            let network =
                TrainableNetwork::new(&build_small_network().to_onnx(), Sections::ALL, &backend)
                    .unwrap();
            let input = network.build_input(&[generate_face(1), generate_face(2)]);
            gradients.extend(compute_gradients(&network, |weights| {
                network.compute_features(input.clone(), weights).square().sum()
            }));
            gradients
        });
    for (actual, expected) in actual.iter().zip(&expected) {
        assert_close(actual, expected, 1e-4);
    }
}

fn generate_face(seed: u64) -> PixelBuffer {
    let mut data = vec![0; 112 * 112 * 3];
    Rng::with_seed(seed).fill(&mut data);
    PixelBuffer::new(112, 112, data)
}

/// Builds IDNet, SFace, and two networks in the form that other frameworks export.
fn build_recognizers() -> Vec<Vec<u8>> {
    let imported = [graphs::build_iresnet(4), graphs::build_mobilefacenet(4)].map(|graph| {
        let mut graph = Graph::from_onnx(&graph.to_onnx()).unwrap();
        let normalization = InputNormalization { is_bgr: true, mean: 127.5, std_dev: 128.0 };
        graph.normalize_input(normalization).unwrap();
        graph.to_onnx()
    });
    let idnet = build_idnet_graph(&[120.0; 10_000], &mut Rng::with_seed(5)).to_onnx();
    [idnet, read_sface()].into_iter().chain(imported).collect()
}

/// Perturbs sections 3 to 5 of `onnx`. Returns the export and the trainer's features for one face.
fn perturb_and_export(onnx: &[u8]) -> (Vec<u8>, Vec<f32>) {
    let network =
        TrainableNetwork::new(onnx, "3-5".parse().unwrap(), &ComputeBackend::cpu()).unwrap();
    let weights: Vec<_> =
        network.trainable_weights().iter().map(|weight| weight.clone() * 1.01).collect();
    let features =
        network.compute_features(network.build_input(&[generate_face(6)]), &weights) * 0.5;
    (network.export_onnx(&weights, 0.5), into_values(features))
}

#[test]
fn exported_network_matches_trainer_in_onnx_runtime() {
    assert_exports_match_trainer(build_recognizers());
}

#[test]
#[ignore = "needs ../shared"]
fn exported_edgeface_matches_trainer_in_onnx_runtime() {
    let bundles = ["edgeface-s", "edgeface-base"]
        .map(|preset| Bundle::open(fixtures::get_preset_directory(preset)).unwrap());
    assert_exports_match_trainer(bundles.map(|bundle| bundle.onnx(Spectrum::Nir).into()).into());
}

fn assert_exports_match_trainer(recognizers: Vec<Vec<u8>>) {
    let runtime = fixtures::build_provisioner().load_runtime(&mut |_| {}).unwrap();
    let builtin = Bundle::open(fixtures::models_dir()).unwrap();
    let mut planes = Vec::new();
    generate_face(6).append_recognizer_input(&mut planes, InputNormalization::IDENTITY);
    for onnx in recognizers {
        let (file, features) = perturb_and_export(&onnx);
        let bundle =
            builtin.with_recognizers("changed", BySpectrum::from_fn(|_| &file[..]), Metric::Cosine);
        let models = PreparedModels::prepare(&runtime, &bundle, Precision::Float).unwrap();
        let outputs = models.open_sessions().unwrap().nir.run(&planes, [1, 3, 112, 112]);
        assert_close(&features, outputs.unwrap().first(), 1e-4);
    }
}

#[test]
#[ignore = "needs Python's onnx"]
fn exports_pass_onnx_checker() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("export.onnx");
    for onnx in build_recognizers() {
        fs::write(&path, perturb_and_export(&onnx).0).unwrap();
        let script =
            "import onnx, sys; onnx.checker.check_model(sys.argv[1], True); print('valid')";
        assert_eq!(run_python(script, [&path]), b"valid\n");
    }
}

#[test]
fn idnet_matches_table_1_of_paper() {
    let onnx = build_idnet_graph(&[0.0; 10_000], &mut Rng::with_seed(5)).to_onnx();
    let build_network = |sections: &str| {
        TrainableNetwork::new(&onnx, sections.parse().unwrap(), &ComputeBackend::cpu()).unwrap()
    };
    let all = build_network("1-5");
    let filters: Vec<_> = all.trainable_weights().iter().step_by(2).map(Tensor::dims).collect();
    assert!(filters.len() == 10 && filters.iter().all(|shape| shape[1..3] == [3, 3]));
    let weights = filters.iter().map(|shape| shape.iter().product::<usize>());
    assert_eq!(weights.sum::<usize>(), 1_751_328);

    // Input size and channel count of each section, then of the features.
    let shapes = [[100, 1], [50, 64], [25, 128], [13, 192], [7, 256], [1, 320]];
    for (sections, [size, channels]) in ["1", "2", "3", "4", "5", "none"].into_iter().zip(shapes) {
        let network = build_network(sections);
        assert_eq!(
            network.run_frozen_layers(network.build_input(&[generate_face(1)])).dims(),
            [1, size, size, channels]
        );
    }
}
