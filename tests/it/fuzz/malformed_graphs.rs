//! Maliciously crafted ONNX files.

use nirmatch::model::graph::{Graph, Node, Tensor};
use nirmatch::model::{Precision, PreparedModels, measure_activation_ranges};
use nirmatch::types::template::Metric;
use prost::encoding::bytes;

use crate::model::inference::{load_crops, load_runtime};
use crate::support::graphs;
use crate::support::pipeline::build_calibration_json;
use crate::support::server::Server;

#[test]
fn invalid_graph_error_states_cause() {
    let get_error = |change: fn(&mut Vec<Node>)| {
        let mut graph = graphs::build_tiny_network();
        change(&mut graph.nodes);
        let result = Graph::from_onnx(&graph.to_onnx());
        result.err().expect("expected an error").to_string()
    };
    let cycle_error = get_error(|nodes| nodes.push(Node::new("Relu", &["v0"], "v0")));
    assert!(cycle_error.contains("\"v0\" is defined twice"), "{cycle_error}");
    assert!(get_error(|nodes| nodes.swap(0, 1)).contains("before it is defined"));
    assert!(get_error(|nodes| drop(nodes.pop())).contains("no node produces output"));
    let large_pad_error =
        get_error(|nodes| nodes[1] = nodes[1].clone().with_ints("pads", &[50_000; 4]));
    assert!(large_pad_error.contains("pads outside"), "{large_pad_error}");
    let negative_pad_error =
        get_error(|nodes| nodes[1] = nodes[1].clone().with_ints("pads", &[-1; 4]));
    assert!(negative_pad_error.contains("pads outside 0 to"), "{negative_pad_error}");
    let resize_error = get_error(|nodes| nodes[0].op = "Resize".into());
    assert!(resize_error.contains("neither scales nor sizes"), "{resize_error}");
    let node_count_error = get_error(|nodes| nodes.resize(10_001, Node::default()));
    assert!(node_count_error.contains("more than 10000"), "{node_count_error}");
}

#[test]
fn zero_width_filter_is_rejected() {
    let mut graph = graphs::build_tiny_network();
    let empty = graph.add_constant("empty", Tensor::new::<f32>(&[16, 3, 3, 0], &[]));
    graph.nodes[1].inputs[1] = empty;
    let error = Graph::from_onnx(&graph.to_onnx()).err().expect("expected an error");
    assert!(error.to_string().contains("are empty"), "{error}");
}

#[test]
fn excessive_weight_or_name_sharing_is_rejected() {
    let long_name = "n".repeat(100_000);
    for (op, shared_input) in [("Conv", "weights"), ("Add", "alias")] {
        let mut graph = Graph::new("x", "0");
        graph.add_constant("weights", Tensor::new(&[16, 3, 25, 25], &[0.0_f32; 30_000]));
        graph.nodes.push(Node::new("Relu", &["x"], &long_name));
        graph.nodes.push(Node::new("Identity", &[&long_name], "alias"));
        let build_consumer = |index: u32| Node::new(op, &["x", shared_input], &index.to_string());
        graph.nodes.extend((0..20).map(build_consumer));
        assert!(Graph::from_onnx(&graph.to_onnx()).is_ok());
        graph.nodes.extend((20..5000).map(build_consumer));
        let error = Graph::from_onnx(&graph.to_onnx()).err().expect("expected an error");
        assert!(error.to_string().contains("share the same"), "{error}");
    }
}

#[test]
fn nonstandard_operator_is_rejected() {
    // `EPContext` loads a file whose path is in its attributes.
    for (domain, op) in [("com.microsoft", "EPContext"), ("nirmatch", "Fused")] {
        let mut graph = Graph::new("x", "y");
        graph.nodes.push(Node { domain: domain.into(), ..Node::new(op, &["x"], "y") });
        let error = Graph::from_onnx(&graph.to_onnx()).err().expect("expected an error");
        assert!(error.to_string().contains("not a standard"), "{error}");
    }
}

#[test]
fn convolution_window_larger_than_input_is_rejected() {
    let mut graph = Graph::new("x", "y");
    let weights = graph.add_constant("w", Tensor::new(&[16, 3, 3, 3], &[0.1_f32; 16 * 27]));
    let conv = Node::new("Conv", &["x", &weights], "a").with_ints("dilations", &[100; 2]);
    graph.nodes = vec![conv, Node::new("Flatten", &["a"], "y")];
    let error =
        measure_activation_ranges(&load_runtime(), &graph.to_onnx(), load_crops(1..2)).unwrap_err();
    assert!(error.to_string().contains("larger than"), "{error}");
}

/// Builds a network whose pooling `operator` has the kernel shape `window`.
fn build_pooling_network(operator: &str, window: [i64; 2]) -> Vec<u8> {
    let mut graph = Graph::new("x", "y");
    let weights = graph.add_constant("w", Tensor::new(&[16, 3, 1, 1], &[0.1_f32; 16 * 3]));
    graph.nodes = vec![
        Node::new("Conv", &["x", &weights], "a"),
        Node::new(operator, &["a"], "b").with_ints("kernel_shape", &window),
        Node::new("Flatten", &["b"], "y"),
    ];
    graph.to_onnx()
}

#[test]
fn pooling_window_larger_than_input_is_rejected_by_each_loader() {
    let directory = tempfile::tempdir().unwrap();
    let prepare_models = |detector: &[u8], recognizer: &[u8]| {
        let bundle =
            graphs::create_bundle(directory.path(), detector, recognizer, None, Metric::Cosine)
                .unwrap();
        let batched = PreparedModels::prepare_batched(&load_runtime(), &bundle);
        [PreparedModels::prepare(&load_runtime(), &bundle, Precision::Float), batched]
            .map(|models| models.is_ok())
    };
    // ONNX Runtime divides by zero in `MaxPool`, and returns an empty tensor from `AveragePool`.
    for (operator, axis) in [("MaxPool", 0), ("AveragePool", 1)] {
        let [valid, oversized, oversized_for_small_frames] = [2, 113, 33].map(|length| {
            let mut window = [1; 2];
            window[axis] = length;
            build_pooling_network(operator, window)
        });
        assert_eq!(prepare_models(&valid, &valid), [true; 2]);
        assert_eq!(prepare_models(&valid, &oversized), [false; 2]);
        assert_eq!(prepare_models(&oversized_for_small_frames, &valid), [false; 2]);
        assert!(measure_activation_ranges(&load_runtime(), &oversized, load_crops(1..2)).is_err());
    }
}

#[tokio::test]
async fn server_reports_malformed_network_without_crashing() {
    let directory = tempfile::tempdir().unwrap();
    let [detector, recognizer] =
        [2, 113].map(|length| build_pooling_network("MaxPool", [length; 2]));
    let bundle =
        graphs::create_bundle(directory.path(), &detector, &recognizer, None, Metric::Cosine)
            .unwrap();
    let calibration_file = directory.path().join("calibration.json");
    std::fs::write(&calibration_file, build_calibration_json(&bundle)).unwrap();
    let builder = Server::builder()
        .env("NIRMATCH_MODELS", directory.path())
        .env("NIRMATCH_CALIBRATION", calibration_file);
    let log = builder.expect_startup_failure().await;
    assert!(log.contains("unusable network"), "{log}");
}

#[test]
fn excessive_memory_allocation_is_rejected() {
    let mut graph = Graph::new("x", "y");
    // The expanded tensor has 20 GB.
    let shape = graph.add_constant("shape", Tensor::vector(&[133_000_i64, 3, 112, 112]));
    graph.nodes = vec![
        Node::new("Expand", &["x", &shape], "a"),
        Node::new("GlobalAveragePool", &["a"], "b"),
        Node::new("Flatten", &["b"], "y"),
    ];
    let error =
        measure_activation_ranges(&load_runtime(), &graph.to_onnx(), load_crops(1..2)).unwrap_err();
    assert!(error.to_string().contains("alloc"), "{error}");
}

#[test]
fn shape_that_depends_on_pixel_values_is_rejected() {
    let read_graph = |source: Node| {
        let mut graph = Graph::new("x", "y");
        graph.nodes = vec![source, Node::new("Expand", &["x", "shape"], "y")];
        Graph::from_onnx(&graph.to_onnx()).map(drop)
    };
    read_graph(Node::new("Shape", &["x"], "shape")).unwrap();
    let error = read_graph(Node::new("ArgMax", &["x"], "shape")).unwrap_err();
    assert!(error.to_string().contains("depends on pixel values"), "{error}");
}

/// Encodes a length-delimited protobuf field.
fn encode_field(tag: u32, content: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.into(), &mut encoded);
    encoded
}

#[test]
fn external_data_path_never_reaches_onnx_runtime() {
    const PATH: &str = "../elsewhere";
    // One float, named `far`, whose data is marked as external.
    let location = encode_field(13, [encode_field(1, "location"), encode_field(2, PATH)].concat());
    let tensor = [vec![0x08, 1, 0x10, 1, 0x70, 1], encode_field(8, "far"), location].concat();
    let encode_node = |op: &str, name: &str, attribute_type: u8, value: Vec<u8>| {
        let attribute = [encode_field(1, name), vec![0xa0, 0x01, attribute_type], value].concat();
        encode_field(
            1,
            [encode_field(2, "far"), encode_field(4, op), encode_field(5, attribute)].concat(),
        )
    };
    let mut consumer = Graph::new("x", "y");
    consumer.nodes.push(Node::new("Add", &["x", "far"], "y"));
    // Protobuf merges repeated `graph` fields into one message.
    let parse_with =
        |part: Vec<u8>| Graph::from_onnx(&[encode_field(7, part), consumer.to_onnx()].concat());

    let (weights, sparse) = (encode_field(5, &*tensor), encode_field(1, &*tensor));
    for (part, reason) in [
        (weights.clone(), "external data"),
        (encode_node("Constant", "value", 4, weights.clone()), "external data"),
        (encode_node("If", "then_branch", 5, encode_field(6, weights)), "subgraph"),
        (encode_field(15, &*sparse), "before it is defined"),
    ] {
        let error = parse_with(part).err().expect(reason).to_string();
        assert!(error.contains(reason), "{error}");
    }
    for part in [
        encode_field(5, [tensor.clone(), encode_field(9, [0; 4])].concat()),
        encode_node("Constant", "sparse_value", 11, encode_field(22, sparse)),
        encode_node("If", "then_branch", 0, encode_field(6, encode_field(5, tensor))),
    ] {
        let written = parse_with(part).unwrap().to_onnx();
        assert_eq!(memchr::memmem::find(&written, PATH.as_bytes()), None);
    }
}
