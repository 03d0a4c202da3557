//! Recognizer graphs with random weights, shaped as the trainer and other exporters write them.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use nirmatch::model::graph::{Graph, Node, Tensor};
use nirmatch::model::{Bundle, Error, Manifest};
use nirmatch::types::template::Metric;

use super::fixtures;

/// Builds a sequential graph. Each appended layer reads `current_output` and replaces it.
struct GraphBuilder {
    graph: Graph,
    rng: Rng,
    current_output: String,
    channel_count: usize,
}

impl GraphBuilder {
    fn new(opset: i64) -> Self {
        Self {
            graph: Graph { opset, ..Graph::new("x", "y") },
            rng: Rng::with_seed(1),
            current_output: "x".into(),
            channel_count: 3,
        }
    }

    /// Adds a constant whose values are uniform in `center` ± `radius`.
    fn add_random_constant(&mut self, shape: &[usize], center: f32, radius: f32) -> String {
        let sample = |_| center + radius * (2.0 * self.rng.f32() - 1.0);
        let values: Vec<_> = (0..shape.iter().product()).map(sample).collect();
        self.add_constant(Tensor::new(shape, &values))
    }

    fn add_constant(&mut self, tensor: Tensor) -> String {
        let name_prefix = format!("c{}", self.graph.constants.len());
        self.graph.add_constant(&name_prefix, tensor)
    }

    /// Adds a node without changing `current_output`, and returns its output name.
    fn add_side_node(
        &mut self,
        op_type: &str,
        inputs: &[&str],
        configure: impl Fn(Node) -> Node,
    ) -> String {
        let output = format!("v{}", self.graph.nodes.len());
        self.graph.nodes.push(configure(Node::new(op_type, inputs, &output)));
        output
    }

    fn append_node_with(
        &mut self,
        op_type: &str,
        extra_inputs: &[&str],
        configure: impl Fn(Node) -> Node,
    ) -> &mut Self {
        let input = self.current_output.clone();
        self.current_output =
            self.add_side_node(op_type, &[&[&*input], extra_inputs].concat(), configure);
        self
    }

    fn append_node(&mut self, op_type: &str, extra_inputs: &[&str]) -> &mut Self {
        self.append_node_with(op_type, extra_inputs, |node| node)
    }

    /// Appends a convolution, with a padding of 1 if `kernel_size` is 3.
    fn append_conv(
        &mut self,
        output_channels: usize,
        kernel_size: usize,
        stride: i64,
        groups: usize,
    ) -> &mut Self {
        let input_channels = self.channel_count / groups;
        let radius = (6.0 / (input_channels * kernel_size * kernel_size) as f32).sqrt();
        let weights = self.add_random_constant(
            &[output_channels, input_channels, kernel_size, kernel_size],
            0.0,
            radius,
        );
        let bias = self.add_random_constant(&[output_channels], 0.0, 0.1);
        self.channel_count = output_channels;
        self.append_node_with("Conv", &[&weights, &bias], |node| {
            node.with_ints("pads", &[i64::from(kernel_size == 3); 4])
                .with_ints("strides", &[stride; 2])
                .with_int("group", groups as i64)
        })
    }

    fn append_batch_norm(&mut self) -> &mut Self {
        let [scale, bias, mean, variance] = [0.7, 0.0, 0.0, 1.0]
            .map(|center| self.add_random_constant(&[self.channel_count], center, 0.2));
        self.append_node("BatchNormalization", &[&scale, &bias, &mean, &variance])
    }

    /// Appends a PReLU as exported without constant folding for opsets up to 12.
    fn append_prelu(&mut self) -> &mut Self {
        let slopes = self.add_random_constant(&[self.channel_count], 0.2, 0.2);
        let slopes =
            self.add_side_node("Unsqueeze", &[&slopes], |node| node.with_ints("axes", &[1, 2]));
        self.append_node("PRelu", &[&slopes])
    }

    fn finish(&mut self) -> Graph {
        self.graph.outputs[0].name = self.current_output.clone();
        self.graph.clone()
    }
}

/// Builds IDNet as the trainer exports it. The paper uses a `width` of 32.
pub fn build_idnet(width: usize) -> Graph {
    let mut builder = GraphBuilder::new(21);
    let slice_inputs =
        [[6_i64; 2], [106; 2], [2, 3]].map(|values| builder.add_constant(Tensor::vector(&values)));
    let gray_weights = builder.add_constant(Tensor::new(&[1, 3, 1, 1], &[0.299_f32, 0.587, 0.114]));
    let mean = builder.add_random_constant(&[1, 1, 100, 100], 110.0, 5.0);
    builder.append_node("Slice", &[&slice_inputs[0], &slice_inputs[1], &slice_inputs[2]]);
    builder.append_node("Conv", &[&gray_weights]).append_node("Sub", &[&mean]).channel_count = 1;
    for (section, multipliers) in [[1, 2], [2, 4], [3, 6], [4, 8], [5, 10]].iter().enumerate() {
        for multiplier in multipliers {
            builder.append_conv(multiplier * width, 3, 1, 1).append_node("Relu", &[]);
        }
        match section {
            4 => builder.append_node("GlobalAveragePool", &[]),
            _ => builder.append_node_with("MaxPool", &[], |node| {
                node.with_ints("kernel_shape", &[2, 2])
                    .with_ints("strides", &[2, 2])
                    .with_int("ceil_mode", 1)
            }),
        };
    }
    let scale = builder.add_random_constant(&[], 0.01, 0.0);
    builder.append_node("Flatten", &[]).append_node("Mul", &[&scale]).finish()
}

/// Builds an opset 9 IResNet with a fixed batch size of 1. IResNet-18 has a `width` of 64.
pub fn build_iresnet(width: usize) -> Graph {
    let mut builder = GraphBuilder::new(9);
    builder.graph.input.shape[0] = Some(1);
    builder.graph.outputs[0].shape = vec![Some(1), Some(128)];
    builder.append_conv(width, 3, 1, 1).append_batch_norm().append_prelu();
    for channels in [1, 2, 4, 8].map(|multiplier| multiplier * width) {
        for stride in [2, 1] {
            let (input, input_channels) = (builder.current_output.clone(), builder.channel_count);
            builder
                .append_batch_norm()
                .append_conv(channels, 3, 1, 1)
                .append_batch_norm()
                .append_prelu();
            let branch = builder
                .append_conv(channels, 3, stride, 1)
                .append_batch_norm()
                .current_output
                .clone();
            (builder.current_output, builder.channel_count) = (input, input_channels);
            if stride == 2 {
                builder.append_conv(channels, 1, stride, 1).append_batch_norm();
            }
            builder.append_node("Add", &[&branch]);
        }
    }
    let target_shape = builder.add_constant(Tensor::vector(&[1_i64, -1]));
    let weights = builder.add_random_constant(&[builder.channel_count * 7 * 7, 128], 0.0, 0.02);
    let bias = builder.add_random_constant(&[128], 0.0, 0.1);
    builder.append_batch_norm().append_node("Reshape", &[&target_shape]);
    builder.append_node("Gemm", &[&weights, &bias]).channel_count = 128;
    builder.append_batch_norm().finish()
}

/// Builds an opset 11 MobileFaceNet with a dynamic batch size. The standard `width` is 64.
pub fn build_mobilefacenet(width: usize) -> Graph {
    let mut builder = GraphBuilder::new(11);
    builder.append_conv(width, 3, 2, 1).append_batch_norm().append_prelu();
    builder.append_conv(width, 3, 1, width).append_batch_norm().append_prelu();
    for channels in [1, 2, 2].map(|multiplier| multiplier * width) {
        for stride in [2, 1, 1] {
            let (input, expanded_channels) = (builder.current_output.clone(), 2 * channels);
            builder.append_conv(expanded_channels, 1, 1, 1).append_batch_norm().append_prelu();
            builder
                .append_conv(expanded_channels, 3, stride, expanded_channels)
                .append_batch_norm()
                .append_prelu();
            builder.append_conv(channels, 1, 1, 1).append_batch_norm();
            if stride == 1 {
                builder.append_node("Add", &[&input]);
            }
        }
    }
    let expanded_channels = 8 * width;
    builder.append_conv(expanded_channels, 1, 1, 1).append_batch_norm().append_prelu();
    let features = builder
        .append_conv(expanded_channels, 7, 1, expanded_channels)
        .append_batch_norm()
        .current_output
        .clone();

    let [batch_axis, inferred_size] =
        [0_i64, -1].map(|value| builder.add_constant(Tensor::vector(&[value])));
    let shape = builder.add_side_node("Shape", &[&features], |node| node);
    let batch_size = builder.add_side_node("Gather", &[&shape, &batch_axis], |node| node);
    let target_shape = builder
        .add_side_node("Concat", &[&batch_size, &inferred_size], |node| node.with_int("axis", 0));
    let weights = builder.add_random_constant(&[expanded_channels, 128], 0.0, 0.1);
    builder.append_node("Reshape", &[&target_shape]);
    builder.append_node("MatMul", &[&weights]).channel_count = 128;
    builder.append_batch_norm().finish()
}

/// Builds a very small network that contains each layer type that the graph passes handle.
pub fn build_tiny_network() -> Graph {
    let mut builder = GraphBuilder::new(11);
    let configure_pool = |kernel_size: i64| {
        move |node: Node| {
            node.with_ints("kernel_shape", &[kernel_size; 2])
                .with_ints("strides", &[kernel_size; 2])
        }
    };
    builder.append_node_with("AveragePool", &[], configure_pool(7));
    builder.append_conv(16, 3, 1, 1).append_batch_norm().append_prelu().append_conv(16, 3, 2, 16);
    let input = builder.append_node("Relu", &[]).current_output.clone();
    builder
        .append_batch_norm()
        .append_conv(16, 1, 1, 1)
        .append_prelu()
        .append_node("Add", &[&input]);
    builder.append_node("Identity", &[]).append_conv(16, 3, 1, 1).append_node("Relu", &[]);
    let target_shape = builder.add_constant(Tensor::vector(&[0_i64, -1]));
    let weights = builder.add_random_constant(&[16 * 2 * 2, 8], 0.0, 0.1);
    builder.append_node_with("MaxPool", &[], configure_pool(4)).append_batch_norm();
    builder.append_node("Reshape", &[&target_shape]).append_node("MatMul", &[&weights]);
    builder.finish()
}

/// Writes and opens an uncalibrated bundle that uses `recognizer` as both VisNet and NIRNet.
pub fn create_bundle(
    directory: &Path,
    detector: &[u8],
    recognizer: &[u8],
    ranges: Option<&[u8]>,
    metric: Metric,
) -> Result<Bundle, Error> {
    let write_file = |name: &str, bytes| {
        fs::write(directory.join(name), bytes).unwrap();
        name.to_owned()
    };
    let (recognizer_file, ranges) =
        (write_file("net.onnx", recognizer), ranges.map(|bytes| write_file("ranges", bytes)));
    let manifest = serde_json::json!({
        "version": Manifest::VERSION,
        "name": "generated",
        "detector": write_file("detector.onnx", detector),
        "vis_net": recognizer_file,
        "nir_net": recognizer_file,
        "metric": metric,
        "vis_ranges": ranges,
        "nir_ranges": ranges,
    });
    fixtures::write_manifest(directory, &serde_json::from_value(manifest).unwrap());
    Bundle::open(directory)
}
