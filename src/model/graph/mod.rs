//! An in-memory ONNX graph, with parsing, validation, rewrite passes and serialization.
//!
//! A pass leaves any pattern that it does not recognize unchanged, including malformed nodes, which
//! ONNX Runtime then rejects.

mod data_flow;
mod linear;
mod node;
mod passes;
mod proto;
mod tensor;
mod validate;

use std::collections::{BTreeMap, HashSet};

pub use linear::LinearWeights;
use prost::Message;
pub use proto::{Attribute, Node, Tensor};
pub use tensor::TensorElement;

use super::{CROP_SHAPE, Error};
use validate::{check_contents, is_standard_domain};

/// The `perm` attributes of the transpositions between the two image layouts.
pub const NCHW_TO_NHWC: [i64; 4] = [0, 2, 3, 1];
pub const NHWC_TO_NCHW: [i64; 4] = [0, 3, 1, 2];

const IR_VERSION: i64 = 10;
const DEFAULT_OPSET: i64 = 21;

/// The name and shape of an `f32` graph input or output.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorSpec {
    pub name: String,
    /// The length of each axis, or `None` for a dynamic axis. Empty if the rank is unknown.
    pub shape: Vec<Option<usize>>,
}

impl TensorSpec {
    /// A tensor of unknown rank.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), shape: Vec::new() }
    }

    /// A recognizer's input, with a dynamic batch axis.
    fn crop_batch(name: &str) -> Self {
        let mut shape = CROP_SHAPE.map(Some).to_vec();
        shape[0] = None;
        Self { shape, ..Self::new(name) }
    }

    /// A recognizer's output, with dynamic batch and embedding axes.
    fn embedding_batch(name: &str) -> Self {
        Self { shape: vec![None; 2], ..Self::new(name) }
    }

    fn from_proto(info: proto::ValueInfo) -> Self {
        let shape = info.kind.and_then(|kind| kind.tensor?.shape);
        let dims = shape.unwrap_or_default().dims.into_iter();
        let lengths = dims.map(|dim| dim.value.filter(|&length| length > 0)?.try_into().ok());
        Self { name: info.name, shape: lengths.collect() }
    }

    fn to_proto(&self) -> proto::ValueInfo {
        let dims = self.shape.iter().map(|length| proto::Dimension {
            value: length.map(|length| length as i64),
            param: None,
        });
        let dims: Vec<_> = dims.collect();
        let tensor = Some(proto::TensorType {
            element: f32::CODE,
            shape: (!dims.is_empty()).then_some(proto::Shape { dims }),
        });
        proto::ValueInfo { name: self.name.clone(), kind: Some(proto::Type { tensor }) }
    }
}

/// A feed-forward network with one input.
#[derive(Clone, PartialEq)]
pub struct Graph {
    pub input: TensorSpec,
    pub outputs: Vec<TensorSpec>,
    /// In topological order.
    pub nodes: Vec<Node>,
    /// The initializers, by name.
    pub constants: BTreeMap<String, Tensor>,
    /// The version of the standard operator set.
    pub opset: i64,
}

impl Graph {
    /// Creates a recognizer graph without nodes, from a batch of crops to a batch of embeddings.
    pub fn new(input: &str, output: &str) -> Self {
        Self {
            input: TensorSpec::crop_batch(input),
            outputs: vec![TensorSpec::embedding_batch(output)],
            nodes: Vec::new(),
            constants: BTreeMap::new(),
            opset: DEFAULT_OPSET,
        }
    }

    /// Parses and validates an ONNX file, and folds its constants and batch normalizations.
    pub fn from_onnx(onnx: &[u8]) -> Result<Self, Error> {
        let mut graph = Self::decode(onnx).map_err(Error::Graph)?;
        graph.fold_constants(onnx.len()).map_err(Error::Graph)?;
        graph.check_topological_order().map_err(Error::Graph)?;
        graph.canonicalize();
        // Dead shape computations would otherwise count as consumers of the preceding layer.
        graph.prune();
        graph.check_weights().map_err(Error::Graph)?;
        graph.check_resizes().map_err(Error::Graph)?;
        graph.check_data_flow().map_err(Error::Graph)?;
        graph.fold_batch_norms();
        graph.prune();
        Ok(graph)
    }

    fn decode(onnx: &[u8]) -> Result<Self, String> {
        let model =
            proto::Model::decode(onnx).map_err(|cause| format!("not an ONNX file ({cause})"))?;
        let graph = model.graph.ok_or("not an ONNX file (no graph)")?;
        check_contents(&graph)?;
        let opset = model.opset_import.iter().find(|opset| is_standard_domain(&opset.domain));
        let mut nodes = graph.node;
        nodes.iter_mut().for_each(|node| node.domain.clear());

        let constants: BTreeMap<_, _> = graph
            .initializer
            .into_iter()
            .map(|mut tensor| (std::mem::take(&mut tensor.name), tensor))
            .collect();
        // Some exporters also list weights as graph inputs, even weights that nodes compute.
        let produced: HashSet<_> = nodes.iter().flat_map(|node| &node.outputs).collect();
        let consumed: HashSet<_> = nodes.iter().flat_map(|node| &node.inputs).collect();
        let mut inputs = graph.input;
        inputs.retain(|proto::ValueInfo { name, .. }| {
            !constants.contains_key(name) && !produced.contains(name) && consumed.contains(name)
        });
        let [input] = <[_; 1]>::try_from(inputs)
            .map_err(|inputs| format!("the graph has {} inputs, expected 1", inputs.len()))?;
        if graph.output.is_empty() {
            return Err("the graph has no output".into());
        }
        Ok(Self {
            input: TensorSpec::from_proto(input),
            outputs: graph.output.into_iter().map(TensorSpec::from_proto).collect(),
            opset: opset.ok_or("the model imports no standard opset")?.version,
            nodes,
            constants,
        })
    }

    pub fn to_onnx(&self) -> Vec<u8> {
        let mut opsets = BTreeMap::from([("", self.opset)]);
        for node in &self.nodes {
            opsets.entry(&node.domain).or_insert(1);
        }
        let opset_imports = opsets
            .into_iter()
            .map(|(domain, version)| proto::OperatorSet { domain: domain.into(), version });
        let initializers = self
            .constants
            .iter()
            .map(|(name, tensor)| Tensor { name: name.clone(), ..tensor.clone() });
        let model = proto::Model {
            ir_version: IR_VERSION,
            producer_name: "nirmatch".into(),
            opset_import: opset_imports.collect(),
            graph: Some(proto::Graph {
                name: "network".into(),
                node: self.nodes.clone(),
                initializer: initializers.collect(),
                input: vec![self.input.to_proto()],
                output: self.outputs.iter().map(TensorSpec::to_proto).collect(),
            }),
        };
        model.encode_to_vec()
    }

    /// Makes the given `axes` of the input dynamic, and all axes of the outputs.
    pub fn make_axes_dynamic(&mut self, axes: &[usize]) {
        for (axis, length) in self.input.shape.iter_mut().enumerate() {
            *length = length.filter(|_| !axes.contains(&axis));
        }
        for output in &mut self.outputs {
            output.shape.fill(None);
        }
    }

    /// Adds a constant under a unique name that starts with `prefix`, and returns the name.
    pub fn add_constant(&mut self, prefix: &str, tensor: Tensor) -> String {
        let name = self.generate_unique_name(prefix);
        self.constants.insert(name.clone(), tensor);
        name
    }

    fn generate_unique_name(&self, prefix: &str) -> String {
        let mut name = prefix.to_owned();
        while self.constants.contains_key(&name)
            || self.input.name == name
            || self.nodes.iter().any(|node| node.outputs.contains(&name))
        {
            name.push('_');
        }
        name
    }

    /// Returns the values of the constant `name`, if it exists and its element type is `T`.
    pub fn read_constant<T: TensorElement>(&self, name: &str) -> Option<Vec<T>> {
        self.constants.get(name)?.to_values()
    }

    /// Returns the index of the node whose first output is `tensor`.
    pub fn find_producer(&self, tensor: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.output() == tensor)
    }

    /// Returns the index of the node whose first input is `tensor`, if `tensor` has no other use.
    pub fn find_sole_consumer(&self, tensor: &str) -> Option<usize> {
        let inputs = self.nodes.iter().flat_map(|node| &node.inputs);
        let uses = inputs.chain(self.outputs.iter().map(|output| &output.name));
        let has_single_use = uses.filter(|&name| name == tensor).count() == 1;
        self.nodes.iter().position(|node| has_single_use && node.input(0) == tensor)
    }

    /// Dead code elimination: removes the nodes and constants that no output depends on.
    pub fn prune(&mut self) {
        let mut live: HashSet<_> = self.outputs.iter().map(|spec| spec.name.clone()).collect();
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let is_live = node.outputs.iter().any(|name| live.contains(name));
            if is_live {
                live.extend(node.inputs.iter().cloned());
            }
            is_live
        });
        self.nodes.reverse();
        self.constants.retain(|name, _| live.contains(name));
    }
}
