//! The ONNX Runtime custom operator that runs a [`LayerChain`].

use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorInput, OperatorOutput,
};
use ort::value::{TensorElementType, TensorValueType};

use super::chain::{ChainInput, ChainKernel, LayerChain};
use crate::model::IMAGE_CHANNELS;
use crate::model::custom_ops::{catch_kernel_panic, invalid_input_error};
use crate::util::simd::SimdKernel;

/// Inputs: the image or feature map (see [`ChainInput`]), the layers as JSON, and optionally the
/// half-resolution feature map. Output: a feature map in NHWC layout.
pub(in crate::model) struct FusedConvOperator;

impl Operator for FusedConvOperator {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        "Fused"
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [
            OperatorInput::required(TensorElementType::Float32),
            OperatorInput::required(TensorElementType::Uint8),
            OperatorInput::optional(TensorElementType::Float32),
        ]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(TensorElementType::Float32)]
    }

    fn create_kernel<'attr>(
        &self,
        context: &KernelContext<'attr>,
    ) -> ort::Result<BoxedKernel<'attr>> {
        let json = context.constant_input::<TensorValueType<u8>>(1)?;
        let layers =
            serde_json::from_slice(json.extract_tensor().1).map_err(|_| invalid_input_error())?;
        let mut chain = LayerChain::new(layers);
        Ok(catch_kernel_panic(move |context| compute_chain(&mut chain, context)))
    }
}

fn compute_chain(chain: &mut LayerChain, context: &ComputeContext) -> ort::Result<()> {
    let input = context.input(0)?.ok_or_else(invalid_input_error)?;
    let (shape, values) = input.try_extract_tensor::<f32>()?;
    let shape: Vec<_> = shape.iter().map(|&length| length as usize).collect();
    let coarse = match context.num_inputs()? {
        3 => context.input(2)?,
        _ => None,
    };
    let coarse = coarse.as_ref().map(|tensor| tensor.try_extract_tensor::<f32>());
    let coarse = coarse.transpose()?.map(|(_, values)| values);
    let is_coarse_size_valid = coarse.is_none_or(|coarse| 4 * coarse.len() == values.len());
    let (input, [height, width, channels]) = match shape[..] {
        [1, 1 | IMAGE_CHANNELS, height, width] if chain.has_image_input() => {
            (ChainInput::Image(values), chain.prepare([height, width], IMAGE_CHANNELS))
        }
        [1, height, width, channels] if is_coarse_size_valid && !chain.has_image_input() => {
            (ChainInput::FeatureMap(values, coarse), chain.prepare([height, width], channels))
        }
        _ => return Err(invalid_input_error()),
    };
    let output = context.output(0, [1, height, width, channels])?;
    let mut output = output.ok_or_else(invalid_input_error)?;
    let output = output.try_extract_tensor_mut()?.1;
    ChainKernel { chain, input, output }.dispatch();
    Ok(())
}
