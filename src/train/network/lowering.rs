//! Lowers ONNX nodes to differentiable layers.

use std::collections::HashMap;

use super::activation::{MaxPool, Rectifier};
use super::kernel::ComputeBackend;
use super::layer::{Layer, Operand, Operation};
use super::sliding_window::SlidingWindow;
use crate::model::graph::{Graph, LinearWeights, Node};
use crate::train::Error;

/// How an ONNX tensor is stored as a tensor of rank 4.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// NCHW in ONNX, stored as NHWC.
    Image,
    /// Rank 2 in ONNX, stored as a single pixel.
    Vector,
    /// Rank 4, stored in ONNX's order.
    Unpermuted,
}

impl Layout {
    /// For each ONNX axis of a tensor of rank 4, the axis that stores it.
    fn stored_axes(self) -> [usize; 4] {
        if self == Self::Image { [0, 3, 1, 2] } else { [0, 1, 2, 3] }
    }
}

/// Lowers a single-output graph that ONNX Runtime accepts.
pub(super) fn lower_graph(graph: &Graph, backend: &ComputeBackend) -> Result<Vec<Layer>, Error> {
    let mut lowering = GraphLowering {
        graph,
        backend,
        values: HashMap::from([(&*graph.input.name, (0, Layout::Image))]),
        layers: Vec::new(),
    };
    for (index, node) in graph.nodes.iter().enumerate() {
        let unsupported = || Error::UnsupportedOperator(node.op.clone(), node.output().into());
        let layout = lowering.add_node(index, node).ok_or_else(unsupported)?;
        lowering.values.insert(node.output(), (lowering.layers.len(), layout));
    }
    Ok(lowering.layers)
}

struct GraphLowering<'a> {
    graph: &'a Graph,
    backend: &'a ComputeBackend,
    /// The [`Operand::Value`] index and the layout of each computed tensor.
    values: HashMap<&'a str, (usize, Layout)>,
    layers: Vec<Layer>,
}

impl<'a> GraphLowering<'a> {
    /// Returns the layout of the node's output, or `None` if the node is not supported.
    fn add_node(&mut self, index: usize, node: &'a Node) -> Option<Layout> {
        let graph = self.graph;
        let input_layout = node.inputs.iter().find_map(|name| Some(self.values.get(&**name)?.1));
        let layout = match (&*node.op, input_layout.unwrap_or(Layout::Image)) {
            ("Transpose", layout) => return self.add_transpose(index, node, layout),
            (
                "Concat" | "LayerNormalization" | "MatMul" | "ReduceL2" | "Reshape" | "Softmax",
                _,
            ) => {
                return self.add_unpermuted_node(index, node).map(|()| Layout::Unpermuted);
            }
            ("Add" | "Sub" | "Mul" | "Div" | "Gelu" | "Slice", layout)
            | (_, layout @ Layout::Vector) => layout,
            _ => Layout::Image,
        };
        let mut operands = vec![self.resolve_operand(index, node.input(0), layout)?];
        let rectify = |slopes: Vec<f32>| Operation::Rectifier(Rectifier(slopes.into()));
        let mut arithmetic = |operation| {
            operands.push(self.resolve_operand(index, node.input(1), layout)?);
            Some(Operation::Arithmetic(operation))
        };
        let operation = match &*node.op {
            "Add" => arithmetic(|a, b| a + b)?,
            "Sub" => arithmetic(|a, b| a - b)?,
            "Mul" => arithmetic(|a, b| a * b)?,
            "Div" => arithmetic(|a, b| a / b)?,
            "Conv" | "Gemm" => {
                let linear = graph.read_linear_weights(node)?;
                let window = match linear.shape[..] {
                    [_, _, height, width] => SlidingWindow::from_node(node, [height, width])?,
                    _ => SlidingWindow::POINTWISE,
                };
                operands.extend(self.build_weight_operands(linear));
                let groups = node.group_count();
                Operation::Convolution { window, groups }
            }
            "BatchNormalization" => {
                let (scale, shift) = graph.read_batch_norm(node)?;
                operands.push(self.build_channel_operand(scale));
                self.push_layer(index, Operation::Arithmetic(|a, b| a * b), operands);
                operands =
                    vec![Operand::Value(self.layers.len()), self.build_channel_operand(shift)];
                Operation::Arithmetic(|a, b| a + b)
            }
            "Relu" => rectify(vec![0.0]),
            "LeakyRelu" => rectify(vec![node.float_attribute("alpha").unwrap_or(0.01)]),
            "PRelu" => {
                let Operand::Frozen(slopes) = self.resolve_operand(index, node.input(1), layout)?
                else {
                    return None;
                };
                let is_per_channel = slopes.dims()[..3] == [1; 3];
                rectify(graph.read_constant(node.input(1)).filter(|_| is_per_channel)?)
            }
            "MaxPool" => {
                let size = <[i64; 2]>::try_from(node.ints_attribute("kernel_shape")).ok()?;
                let window = SlidingWindow::from_node(node, size.map(|side| side as usize));
                Operation::MaxPool(MaxPool(window.filter(|window| window.area() <= 256)?))
            }
            "GlobalAveragePool" => Operation::GlobalAveragePool,
            "Sigmoid" => Operation::Sigmoid,
            "Flatten" if node.int_attribute("axis").unwrap_or(1) == 1 => Operation::Flatten,
            "Gelu" if node.string_attribute("approximate") != b"tanh" => Operation::Gelu,
            "Slice" if layout != Layout::Vector => {
                Operation::Slice(self.parse_slice_ranges(node, layout)?)
            }
            _ => return None,
        };
        let is_flattened = matches!(operation, Operation::Flatten);
        self.push_layer(index, operation, operands);
        Some(if is_flattened { Layout::Vector } else { layout })
    }

    fn add_transpose(&mut self, index: usize, node: &Node, input_layout: Layout) -> Option<Layout> {
        let permutation = <[i64; 4]>::try_from(node.ints_attribute("perm")).ok()?;
        let operands = vec![self.resolve_operand(index, node.input(0), input_layout)?];
        let stored_axes = input_layout.stored_axes();
        let axes = permutation.map(|axis| stored_axes[axis.rem_euclid(4) as usize]);
        // A transposition from NHWC to NCHW changes only the interpretation of the stored tensor.
        let (axes, layout) = if axes == Layout::Image.stored_axes() {
            ([0, 1, 2, 3], Layout::Image)
        } else {
            (axes, Layout::Unpermuted)
        };
        self.push_layer(index, Operation::Permute(axes), operands);
        Some(layout)
    }

    /// Adds an operator that depends on the order of the axes.
    fn add_unpermuted_node(&mut self, index: usize, node: &Node) -> Option<()> {
        let graph = self.graph;
        let mut operands = vec![self.resolve_operand(index, node.input(0), Layout::Unpermuted)?];
        let axis = node.int_attribute("axis").unwrap_or(-1).rem_euclid(4) as usize;
        let mut remaining_inputs = &node.inputs[1..];
        let operation = match &*node.op {
            "Concat" => Operation::Concat { axis },
            "LayerNormalization" if axis == 3 && node.inputs.len() == 3 => {
                Operation::LayerNorm { epsilon: node.float_attribute("epsilon").unwrap_or(1e-5) }
            }
            "MatMul" if self.values.contains_key(node.input(1)) => {
                Operation::Arithmetic(|a, b| a.matmul(b))
            }
            "Softmax" if axis == 3 && graph.opset >= 13 => Operation::Softmax,
            // The second input of the others is a constant that becomes part of the operation.
            op => {
                remaining_inputs = &[];
                let integers = graph.read_constant::<i64>(node.input(1));
                match (op, integers.as_deref()) {
                    ("MatMul", _) => {
                        operands.extend(self.build_weight_operands(read_matrix(graph, node)?));
                        Operation::Convolution { window: SlidingWindow::POINTWISE, groups: 1 }
                    }
                    ("ReduceL2", Some([-1 | 3])) if node.int_attribute("keepdims") != Some(0) => {
                        Operation::L2Norm
                    }
                    ("Reshape", Some(shape @ [0, ..])) => {
                        Operation::Reshape(shape.try_into().ok()?)
                    }
                    _ => return None,
                }
            }
        };
        for name in remaining_inputs {
            operands.push(self.resolve_operand(index, name, Layout::Unpermuted)?);
        }
        self.push_layer(index, operation, operands);
        Some(())
    }

    fn push_layer(&mut self, node_index: usize, operation: Operation, operands: Vec<Operand>) {
        self.layers.push(Layer { operation, operands, node_index });
    }

    /// Resolves an input of node `index` in `layout`: a value, which is permuted if necessary, or a
    /// constant with ONNX broadcasting.
    fn resolve_operand(&mut self, index: usize, name: &str, layout: Layout) -> Option<Operand> {
        if let Some(&(value, stored_layout)) = self.values.get(name) {
            let axes = match (stored_layout, layout) {
                _ if stored_layout == layout => return Some(Operand::Value(value)),
                (Layout::Image, Layout::Unpermuted) => Layout::Image.stored_axes(),
                (Layout::Unpermuted, Layout::Image) => [0, 2, 3, 1],
                _ => return None,
            };
            self.push_layer(index, Operation::Permute(axes), vec![Operand::Value(value)]);
            return Some(Operand::Value(self.layers.len()));
        }
        let constant = self.graph.constants.get(name)?;
        if layout == Layout::Vector {
            return Some(self.build_channel_operand(constant.to_values()?));
        }
        let (constant_shape, mut shape) = (constant.shape(), [1; 4]);
        shape[4_usize.checked_sub(constant_shape.len())?..].copy_from_slice(&constant_shape);
        if layout == Layout::Unpermuted {
            return Some(Operand::Frozen(self.backend.create_tensor(constant.to_values()?, shape)));
        }
        Some(self.build_channels_last_operand(constant.to_values()?, shape))
    }

    fn build_weight_operands(&self, linear: LinearWeights) -> [Operand; 2] {
        let shape = std::array::from_fn(|axis| linear.shape.get(axis).copied().unwrap_or(1));
        [
            self.build_channels_last_operand(linear.weights, shape),
            self.build_channel_operand(linear.bias),
        ]
    }

    fn build_channels_last_operand(&self, values: Vec<f32>, shape: [usize; 4]) -> Operand {
        let permuted = self.backend.create_tensor(values, shape).permute([0, 2, 3, 1]);
        // Make it contiguous once, so that the kernels do not on every use.
        let shape = permuted.dims();
        Operand::Frozen(self.backend.create_tensor(super::into_values(permuted), shape))
    }

    fn build_channel_operand(&self, values: Vec<f32>) -> Operand {
        let shape = [1, 1, 1, values.len()];
        Operand::Frozen(self.backend.create_tensor(values, shape))
    }

    fn parse_slice_ranges(&self, slice: &Node, layout: Layout) -> Option<Vec<(usize, i64, i64)>> {
        let [starts, ends, axes, steps] =
            [1, 2, 3, 4].map(|index| self.graph.read_constant::<i64>(slice.input(index)));
        if steps.is_some_and(|steps| steps.iter().any(|&step| step != 1)) {
            return None;
        }
        let ranges = axes?.into_iter().zip(starts?.into_iter().zip(ends?));
        let to_stored_range = |(axis, (start, end)): (i64, _)| {
            (layout.stored_axes()[axis.rem_euclid(4) as usize], start, end)
        };
        Some(ranges.map(to_stored_range).collect())
    }
}

/// Reads the constant right operand of a `MatMul`, as a layer without a bias.
fn read_matrix(graph: &Graph, node: &Node) -> Option<LinearWeights> {
    let matrix = graph.constants.get(node.input(1))?.transpose_matrix()?;
    let shape = matrix.shape();
    Some(LinearWeights { weights: matrix.to_values()?, bias: vec![0.0; shape[0]], shape })
}
