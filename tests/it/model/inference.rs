//! Loading, rewriting and running the networks.

use std::fs;
use std::sync::LazyLock;
use std::thread;

use image::imageops::FilterType;
use nirmatch::model::download::{SFACE_FILE, YUNET_FILE};
use nirmatch::model::graph::{Graph, Node, Tensor};
use nirmatch::model::{
    Bundle, CROP_SIZE, Manifest, Network, Precision, PreparedModels, Runtime,
    measure_activation_ranges,
};
use nirmatch::types::recognizer_spec::{InputNormalization, ToneMapping};
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::{Metric, Template};
use nirmatch::vision::{
    DecodeMemoryBudget, DetectionMode, DetectionResult, InputImage, align_face, apply_tone_mapping,
};

use crate::support::{fixtures, graphs};

static FLOAT_MODELS: LazyLock<PreparedModels> =
    LazyLock::new(|| prepare_models(&open_builtin_bundle(), Precision::Float));

fn open_builtin_bundle() -> Bundle {
    Bundle::open(fixtures::models_dir()).unwrap()
}

pub fn prepare_models(bundle: &Bundle, precision: Precision) -> PreparedModels {
    PreparedModels::prepare(&load_runtime(), bundle, precision).unwrap()
}

pub fn load_runtime() -> Runtime {
    fixtures::build_provisioner().load_runtime(&mut |_| {}).unwrap()
}

/// Generates a deterministic `size` x `size` test pattern in planar layout.
fn generate_pattern(size: usize) -> Vec<f32> {
    let compute_value = |index: usize| {
        let (c, y, x) = (index / size / size, index / size % size, index % size);
        ((x * x / (8 + c) + y * (3 + 2 * c) + x * y / 16) % 256) as f32
    };
    (0..3 * size * size).map(compute_value).collect()
}

/// Reads each output's name and an independent implementation's values for [`generate_pattern`].
fn read_reference_outputs() -> impl Iterator<Item = (&'static str, Vec<f32>)> {
    let lines =
        include_str!("../support/reference.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let (name, values) = line.split_once(' ').unwrap();
        (name, values.split(' ').map(|value| value.parse().unwrap()).collect())
    })
}

/// Loads the first existing photo of each ORL subject in `subjects`.
pub fn load_crops(subjects: std::ops::Range<usize>) -> Vec<Vec<f32>> {
    let find_first_photo = |subject| {
        let mut names = (1..=10).map(|photo| format!("s{subject}/{photo}.pgm"));
        names.find(|name| fixtures::faces_dir().join(name).exists())
    };
    subjects.filter_map(find_first_photo).map(|name| load_crop(&name)).collect()
}

/// Returns the cosines between the embeddings that `a` and `b` give each crop, in ascending order.
fn compute_sorted_cosines(a: &mut Network, b: &mut Network, crops: &[Vec<f32>]) -> Vec<f32> {
    let (a, b) = (embed_crops(a, &crops.concat()), embed_crops(b, &crops.concat()));
    assert_eq!((a.len(), b.len()), (crops.len(), crops.len()));
    let mut cosines: Vec<_> = a.iter().zip(&b).map(|(a, b)| a.compute_score(b)).collect();
    cosines.sort_by(f32::total_cmp);
    cosines
}

/// Builds a small recognizer unlike SFace: padded dense convolutions, ReLU, pooling and a shortcut.
fn build_residual_network(dimension: usize) -> Graph {
    let (mut graph, mut rng) = (Graph::new("x", "y"), fastrand::Rng::with_seed(1));
    let mut build_layer = |op, input, output, shape: &[usize]| {
        let count: usize = shape.iter().product();
        let weight_range = (12.0 / (count / shape[0]) as f32).sqrt();
        let weights: Vec<_> = (0..count).map(|_| (rng.f32() - 0.5) * weight_range).collect();
        let weights = graph.add_constant("weights", Tensor::new(shape, &weights));
        Node::new(op, &[input, &weights], output)
    };
    let with_padding = |node: Node| node.with_ints("pads", &[1; 4]);
    let with_pool_window =
        |node: Node| node.with_ints("kernel_shape", &[8, 8]).with_ints("strides", &[8, 8]);
    let nodes = vec![
        with_padding(build_layer("Conv", "x", "a", &[16, 3, 3, 3])).with_ints("strides", &[2, 2]),
        Node::new("Relu", &["a"], "b"),
        with_pool_window(Node::new("MaxPool", &["b"], "c")),
        with_padding(build_layer("Conv", "c", "d", &[32, 16, 3, 3])),
        Node::new("Relu", &["d"], "e"),
        with_padding(build_layer("Conv", "e", "f", &[16, 32, 3, 3])),
        Node::new("Add", &["c", "f"], "g"),
        build_layer("Conv", "g", "h", &[16, 16, 1, 1]),
        Node::new("Flatten", &["h"], "i"),
        build_layer("Gemm", "i", "y", &[dimension, 16 * 7 * 7]).with_int("transB", 1),
    ];
    Graph { nodes, ..graph }
}

/// Loads an ORL face, resized to the recognizer's input size.
fn load_crop(name: &str) -> Vec<f32> {
    let size = CROP_SIZE as u32;
    let photo = image::open(fixtures::faces_dir().join(name)).unwrap();
    let gray = photo.resize_exact(size, size, FilterType::Triangle).into_luma8();
    gray.repeat(3).into_iter().map(f32::from).collect()
}

fn embed_crops(network: &mut Network, crops: &[f32]) -> Vec<Template> {
    let batch_size = crops.len() / (3 * CROP_SIZE * CROP_SIZE);
    let outputs = network.run(crops, [batch_size, 3, CROP_SIZE, CROP_SIZE]).unwrap();
    outputs.first().chunks(128).map(|values| Template::new_normalized(values.into())).collect()
}

#[test]
fn detector_finds_face_at_any_multiple_of_32() {
    let mut detector = FLOAT_MODELS.open_sessions().unwrap().detector;
    let face = load_crop("s1/1.pgm");
    for (height, width) in [(128, 128), (160, 288)] {
        let mut frame = vec![0.0; 3 * height * width];
        for (plane, channel) in
            frame.chunks_mut(height * width).zip(face.chunks(CROP_SIZE * CROP_SIZE))
        {
            for (row, pixels) in plane.chunks_mut(width).zip(channel.chunks(CROP_SIZE)) {
                row[..CROP_SIZE].copy_from_slice(pixels);
            }
        }
        let outputs = detector.run(&frame, [1, 3, height, width]).unwrap();
        let mut best = 0.0_f32;
        for stride in [8, 16, 32] {
            let get_output = |name| outputs.get(&format!("{name}_{stride}")).unwrap();
            assert_eq!(get_output("kps").len(), height / stride * width / stride * 10);
            let scores =
                get_output("cls").iter().zip(get_output("obj")).map(|(a, b)| (a * b).sqrt());
            best = scores.fold(best, f32::max);
        }
        assert!(best > 0.8, "{best}");
    }
}

#[test]
fn bundle_supports_separate_network_per_spectrum() {
    let directory = tempfile::tempdir().unwrap();
    fixtures::write_bundle_with_negated_nir(directory.path(), Some("{}"));
    let bundle = Bundle::open(directory.path()).unwrap();
    assert_eq!((bundle.name(), bundle.calibration_json()), ("negated-nir", Some("{}")));
    assert_eq!(bundle.vis_digest(), open_builtin_bundle().vis_digest());
    assert_ne!(bundle.nir_digest(), bundle.vis_digest());

    let models = prepare_models(&bundle, Precision::Int8);
    assert_eq!((models.precision(), models.dimension()), (Precision::Float, 128));
    let (mut networks, face) = (models.open_sessions().unwrap(), load_crop("s1/1.pgm"));
    let score = embed_crops(&mut networks.vis, &face)[0]
        .compute_score(&embed_crops(&mut networks.nir, &face)[0]);
    assert!(score < -0.9999, "{score}");
}

#[test]
fn float_embedding_matches_opencv() {
    let (_, expected) = read_reference_outputs().next().unwrap();
    let actual =
        embed_crops(&mut FLOAT_MODELS.open_sessions().unwrap().vis, &generate_pattern(CROP_SIZE));
    let cosine = actual[0].compute_score(&Template::new_normalized(expected));
    assert!(cosine > 0.9999, "{cosine}");
}

#[test]
fn rewrites_preserve_detector_outputs() {
    let outputs = FLOAT_MODELS
        .open_sessions()
        .unwrap()
        .detector
        .run(&generate_pattern(640), [1, 3, 640, 640])
        .unwrap();
    assert_eq!(read_reference_outputs().skip(1).count(), 12);
    for (name, expected) in read_reference_outputs().skip(1) {
        for (actual, expected) in outputs.get(name).unwrap().iter().rev().zip(expected.iter().rev())
        {
            assert!((actual - expected).abs() < 1e-3, "{name}: {actual} for {expected}");
        }
    }
}

#[test]
fn layer_fusion_preserves_grayscale_detector_outputs() {
    // A leading Relu changes no pixel, and prevents fusion of the first layer.
    let mut detector = Graph::from_onnx(&fixtures::read_builtin_model(YUNET_FILE)).unwrap();
    let image = std::mem::replace(&mut detector.input.name, "raw".into());
    detector.nodes.insert(0, Node::new("Relu", &["raw"], &image));
    let (directory, sface) =
        (tempfile::tempdir().unwrap(), fixtures::read_builtin_model(SFACE_FILE));
    let unfused =
        graphs::create_bundle(directory.path(), &detector.to_onnx(), &sface, None, Metric::Cosine);
    let unfused = prepare_models(&unfused.unwrap(), Precision::Float);
    let [fused, unfused] = [&*FLOAT_MODELS, &unfused].map(|models| {
        let mut detector = models.open_sessions().unwrap().detector;
        detector.run_gray(&generate_pattern(160)[..96 * 160], [96, 160]).unwrap()
    });
    for (name, _) in read_reference_outputs().skip(1) {
        let [actual, expected] = [&fused, &unfused].map(|outputs| outputs.get(name).unwrap());
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(expected) {
            assert!((actual - expected).abs() < 1e-3, "{name}: {actual} for {expected}");
        }
    }
}

#[test]
fn int8_stays_close_to_float_across_brightness() {
    let models = prepare_models(&open_builtin_bundle(), Precision::Int8);
    assert_eq!(models.precision(), Precision::Int8);
    let (mut int8, mut float) =
        (models.open_sessions().unwrap(), FLOAT_MODELS.open_sessions().unwrap());
    for (gain, min_median_cosine, min_cosine) in
        [(1.0, 0.995, 0.99), (0.25, 0.99, 0.98), (1.6, 0.99, 0.98)]
    {
        let mut crops = load_crops(1..13);
        crops.iter_mut().flatten().for_each(|value| *value = (*value * gain).min(255.0));
        let cosines = compute_sorted_cosines(&mut int8.nir, &mut float.nir, &crops);
        assert!(
            cosines[cosines.len() / 2] > min_median_cosine && cosines[0] > min_cosine,
            "{gain}: {cosines:?}"
        );
    }
}

#[test]
fn residual_network_runs_in_int8_with_measured_ranges() {
    let directory = tempfile::tempdir().unwrap();
    let manifest = fixtures::write_bundle_with_negated_nir(directory.path(), None);
    let onnx = build_residual_network(128).to_onnx();
    let ranges = measure_activation_ranges(&load_runtime(), &onnx, load_crops(1..30)).unwrap();
    fs::write(directory.path().join("nir.onnx"), onnx).unwrap();
    fs::write(directory.path().join("ranges"), ranges.to_bytes()).unwrap();
    let mut manifest = Manifest {
        vis_ranges: Some("ranges".into()),
        nir_ranges: Some("ranges".into()),
        ..manifest
    };
    fixtures::write_manifest(directory.path(), &manifest);
    let error = Bundle::open(directory.path()).unwrap_err().to_string();
    assert!(error.contains("measured on another network"), "{error}");

    manifest.vis_net = manifest.nir_net.clone();
    fixtures::write_manifest(directory.path(), &manifest);
    let bundle = Bundle::open(directory.path()).unwrap();
    let [mut int8, mut float] = [Precision::Int8, Precision::Float]
        .map(|precision| prepare_models(&bundle, precision).open_sessions().unwrap().vis);
    let cosines = compute_sorted_cosines(&mut int8, &mut float, &load_crops(30..41));
    assert!((0.995..0.999_999).contains(&cosines[0]), "{cosines:?}");
}

#[test]
fn invalid_nir_net_fails_preparation() {
    let directory = tempfile::tempdir().unwrap();
    fixtures::write_bundle_with_negated_nir(directory.path(), None);
    let build_modified = |modify: fn(&mut Graph)| {
        let mut graph = build_residual_network(128);
        modify(&mut graph);
        graph.to_onnx()
    };
    let mut truncated = fs::read(directory.path().join(SFACE_FILE.name)).unwrap();
    truncated.truncate(truncated.len() / 2);
    for (onnx, reason) in [
        (build_residual_network(64).to_onnx(), "VisNet gives 128 values and NIRNet 64"),
        (build_modified(|graph| graph.nodes[1].op = "Unheard".into()), "Unheard"),
        (
            build_modified(|graph| graph.nodes[1].domain = "nirmatch".into()),
            "not a standard operator",
        ),
        (
            build_modified(|graph| drop(graph.add_constant("far", Tensor::new::<f32>(&[4], &[])))),
            "external data",
        ),
        (truncated, "not an ONNX file"),
    ] {
        fs::write(directory.path().join("nir.onnx"), onnx).unwrap();
        let result = PreparedModels::prepare(
            &load_runtime(),
            &Bundle::open(directory.path()).unwrap(),
            Precision::Float,
        );
        let error = result.err().expect(reason).to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn network_stays_usable_after_invalid_input_shape() {
    let mut network = FLOAT_MODELS.open_sessions().unwrap().vis;
    assert!(network.run(&[], [0, 3, CROP_SIZE, CROP_SIZE]).is_err());
    assert!(network.run(&generate_pattern(8), [1, 3, CROP_SIZE, CROP_SIZE]).is_err());
    assert!(network.run(&generate_pattern(8), [1, 3, 8, 8]).is_err());
    assert_eq!(embed_crops(&mut network, &generate_pattern(CROP_SIZE)).len(), 1);
}

#[test]
fn batched_sessions_route_results_to_each_worker() {
    let batched = PreparedModels::prepare_batched(&load_runtime(), &open_builtin_bundle()).unwrap();
    thread::scope(|scope| {
        for worker in 1..=4 {
            let (mut shared, mut per_worker) =
                (batched.open_sessions().unwrap(), FLOAT_MODELS.open_sessions().unwrap());
            scope.spawn(move || {
                let cosines = compute_sorted_cosines(
                    &mut shared.vis,
                    &mut per_worker.vis,
                    &load_crops(worker * 4..worker * 5),
                );
                assert!(cosines[0] > 0.9999, "{cosines:?}");
            });
        }
    });
}

#[test]
#[ignore = "needs ../shared"]
fn int8_stays_close_to_float_on_nir_frames() {
    let list_sorted_paths = |directory| {
        let mut paths: Vec<_> =
            fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let mut int8 = prepare_models(&open_builtin_bundle(), Precision::Int8).open_sessions().unwrap();
    let (mut crops, budget) = (Vec::new(), DecodeMemoryBudget::new(1 << 28));
    // The activation ranges were measured on the skipped subjects.
    for subject in
        list_sorted_paths(fixtures::get_shared_data_path("rap3df/nir")).into_iter().step_by(2)
    {
        let image = InputImage::from_encoded(fs::read(&list_sorted_paths(subject)[0]).unwrap());
        let detection = DetectionResult::detect_faces(
            &mut int8.detector,
            &budget,
            &image,
            DetectionMode::Primary,
        )
        .unwrap();
        let aligned = align_face(&detection.pixels, &detection.faces[0].landmarks);
        let face = apply_tone_mapping(aligned, Spectrum::Nir, ToneMapping::SkinTone);
        face.append_recognizer_input(crops.push_mut(Vec::new()), InputNormalization::IDENTITY);
    }
    let cosines = compute_sorted_cosines(
        &mut int8.nir,
        &mut FLOAT_MODELS.open_sessions().unwrap().nir,
        &crops,
    );
    assert!(cosines[cosines.len() / 2] > 0.995 && cosines[0] > 0.985, "{cosines:?}");
}
