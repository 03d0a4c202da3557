//! Connects the custom CPU kernels to burn's autodiff.
//!
//! burn's CPU convolution and pooling are channels-first, and train these networks several times
//! slower than a matrix product over channels-last pixels.

use std::fmt::Debug;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::flex::FlexTensor;
use burn::backend::{Autodiff, Flex};
use burn::tensor::{Device, Tensor, TensorData};

/// An operation on `N` NHWC tensors.
pub(super) trait Kernel<const N: usize>: Clone + Debug + Send + 'static {
    /// The forward-pass values that the backward pass needs.
    type SavedState: Clone + Debug + Send + 'static;

    fn forward(&self, inputs: [DenseTensor; N]) -> (DenseTensor, Self::SavedState);

    /// Returns the input gradients, at least where `needs_gradient` is set.
    fn backward(
        &self,
        saved_state: Self::SavedState,
        gradient: DenseTensor,
        needs_gradient: [bool; N],
    ) -> [Option<DenseTensor>; N];

    /// The same operation built from burn's operators, for any device.
    fn forward_portable(&self, inputs: [Tensor<4>; N]) -> Tensor<4>;
}

/// A contiguous row-major tensor in host memory.
#[derive(Clone, Debug)]
pub(super) struct DenseTensor(FlexTensor);

impl DenseTensor {
    pub fn new(values: Vec<f32>, shape: [usize; 4]) -> Self {
        Self(FlexTensor::from_data(TensorData::new(values, shape)))
    }

    fn from_tensor(tensor: FlexTensor) -> Self {
        Self(tensor.to_contiguous())
    }

    pub fn shape(&self) -> [usize; 4] {
        self.0.layout().shape().dims()
    }

    pub fn values(&self) -> &[f32] {
        &self.0.storage()[..self.0.layout().num_elements()]
    }

    /// Copies the values first if another tensor shares them.
    pub fn values_mut(&mut self) -> &mut [f32] {
        let count = self.0.layout().num_elements();
        &mut self.0.storage_mut()[..count]
    }
}

/// The device and kernels used for training.
#[derive(Clone, Debug)]
pub struct ComputeBackend {
    device: Device,
    is_portable: bool,
}

impl ComputeBackend {
    /// The CPU, with the custom kernels.
    pub fn cpu() -> Self {
        Self { device: Device::flex(), is_portable: false }
    }

    /// Any burn device, with burn's operators.
    pub fn from_device(device: Device) -> Self {
        Self { device, is_portable: true }
    }

    /// Whether micro-batches on each core are faster than one whole batch.
    pub(in crate::train) fn uses_micro_batches(&self) -> bool {
        !self.is_portable
    }

    /// `values` are in row-major order.
    pub fn create_tensor<const D: usize>(&self, values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    /// Creates one row of `width` values per entry of `columns`, with a 1 in that column.
    pub(in crate::train) fn create_one_hot(
        &self,
        columns: impl ExactSizeIterator<Item = usize>,
        width: usize,
    ) -> Tensor<2> {
        let shape = [columns.len(), width];
        let row = |column| (0..width).map(move |index| f32::from(index == column));
        self.create_tensor(columns.flat_map(row).collect(), shape)
    }

    pub(super) fn apply_kernel<const N: usize>(
        &self,
        kernel: &impl Kernel<N>,
        inputs: [Tensor<4>; N],
    ) -> Tensor<4> {
        if self.is_portable {
            return kernel.forward_portable(inputs);
        }
        let invariant = "the tensors were created by this backend";
        if !inputs.iter().any(Tensor::is_autodiff) {
            let inputs = inputs.map(|input| input.try_into_primitive::<Flex>().expect(invariant));
            return Tensor::from_primitive::<Flex>(
                kernel.forward(inputs.map(DenseTensor::from_tensor)).0.0,
            );
        }
        let inputs = inputs.map(|input| {
            let tracked = input.autodiff().try_into_primitive::<Autodiff<Flex>>();
            tracked.expect(invariant)
        });
        let nodes = inputs.each_ref().map(|input| input.node());
        let (output, saved_state) =
            kernel.forward(inputs.map(|input| DenseTensor::from_tensor(input.into_primitive())));
        let step =
            Backward::<Flex, N>::prepare::<NoCheckpointing>(BackwardStep(kernel.clone()), nodes);
        Tensor::from_primitive::<Autodiff<Flex>>(match step.compute_bound().stateful() {
            OpsKind::Tracked(step) => step.finish(saved_state, output.0),
            OpsKind::UnTracked(step) => step.finish(output.0),
        })
    }
}

/// Returns the values in row-major order.
pub fn into_values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    let data = tensor.into_data().try_into_vec();
    data.expect("all tensors hold 32-bit floats")
}

/// Applies an NCHW operation to an NHWC tensor.
pub(super) fn with_channels_first(
    x: Tensor<4>,
    operation: impl FnOnce(Tensor<4>) -> Tensor<4>,
) -> Tensor<4> {
    operation(x.permute([0, 3, 1, 2])).permute([0, 2, 3, 1])
}

#[derive(Debug)]
struct BackwardStep<K>(K);

impl<K: Kernel<N>, const N: usize> Backward<Flex, N> for BackwardStep<K> {
    type State = K::SavedState;

    fn backward(self, ops: Ops<K::SavedState, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = DenseTensor::from_tensor(gradients.consume::<Flex>(&ops.node));
        let needs_gradient = ops.parents.each_ref().map(Option::is_some);
        let input_gradients = self.0.backward(ops.state, gradient, needs_gradient);
        for (parent, gradient) in ops.parents.into_iter().zip(input_gradients) {
            if let Some((parent, gradient)) = parent.zip(gradient) {
                gradients.register::<Flex>(parent.id, gradient.0);
            }
        }
    }
}
