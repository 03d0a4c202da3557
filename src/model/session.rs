//! ONNX Runtime sessions, and weight sharing between the sessions of one graph.

use std::collections::HashMap;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ort::session::builder::PrepackedWeights;
use ort::value::{DynValue, PrimitiveTensorElementType, Tensor, TensorRef};

use super::custom_ops::build_operator_domain;
use super::graph::{Graph, TensorElement};
use super::int8::INTEGER_MATMUL_OP;
use super::{Device, Error, NchwShape, Outputs, Runtime};

/// Creates any number of sessions from one serialized graph.
pub(super) struct SessionFactory {
    runtime: Runtime,
    onnx: Vec<u8>,
    /// The weights of the fully connected layers, which dominate a recognizer's size. Sharing these
    /// initializers and `prepacked_weights` makes all sessions read the same cache lines.
    shared_matrices: HashMap<String, Arc<DynValue>>,
    prepacked_weights: PrepackedWeights,
}

impl SessionFactory {
    pub fn new(runtime: &Runtime, graph: Graph) -> Result<Self, Error> {
        let mut shared_matrices = HashMap::new();
        let is_cpu = runtime.device() == Device::Cpu;
        for node in &graph.nodes {
            if is_cpu && ["Gemm", "MatMul", "MatMulInteger", INTEGER_MATMUL_OP].contains(&&*node.op)
            {
                let name = node.input(1);
                let matrix = constant_to_ort_value::<f32>(&graph, name)
                    .or_else(|| constant_to_ort_value::<i8>(&graph, name));
                if let Some(matrix) = matrix {
                    shared_matrices.insert(name.to_owned(), Arc::new(matrix?));
                }
            }
        }
        Ok(Self { shared_matrices, ..Self::from_onnx(runtime, graph.to_onnx()) })
    }

    /// Creates a factory whose sessions share no weights.
    pub fn from_onnx(runtime: &Runtime, onnx: Vec<u8>) -> Self {
        Self {
            runtime: runtime.clone(),
            onnx,
            shared_matrices: HashMap::new(),
            prepacked_weights: PrepackedWeights::new(),
        }
    }

    pub fn create_session(&self) -> Result<Session, Error> {
        let mut builder = self
            .runtime
            .session_builder()?
            .with_operators(build_operator_domain()?)?
            .with_prepacked_weights(&self.prepacked_weights)?;
        for (name, matrix) in &self.shared_matrices {
            builder = builder.with_initializer(name, matrix.clone())?;
        }
        // `ort` panics if ONNX Runtime infers a negative output dimension.
        let session =
            catch_unwind(AssertUnwindSafe(|| builder.commit_from_memory(&self.onnx)))
                .map_err(|_| Error::Graph("a layer's kernel is larger than its input".into()))??;
        Ok(Session(session))
    }
}

/// Copies the constant `name` to an ONNX Runtime value, if its element type is `T`.
fn constant_to_ort_value<T: TensorElement + PrimitiveTensorElementType + Debug>(
    graph: &Graph,
    name: &str,
) -> Option<ort::Result<DynValue>> {
    let values = graph.read_constant::<T>(name)?;
    Some(Tensor::from_array((graph.constants[name].shape(), values)).map(Tensor::into_dyn))
}

/// An inference session, for use by one thread at a time.
pub(super) struct Session(ort::session::Session);

impl Session {
    pub fn run(&mut self, input: &[f32], shape: NchwShape) -> Result<Outputs, Error> {
        let input = TensorRef::from_array_view((shape, input))?;
        let outputs = self.0.run(ort::inputs![input])?;
        let copies = outputs.iter().map(|(name, tensor)| {
            let (_, values) = tensor.try_extract_tensor::<f32>()?;
            Ok((name.to_owned(), values.to_vec()))
        });
        Ok(Outputs(copies.collect::<Result<_, Error>>()?))
    }
}
