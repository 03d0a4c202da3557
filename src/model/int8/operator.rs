//! The two ONNX Runtime custom operators that run [`RequantizeKernel`].

use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorInput, OperatorOutput,
};
use ort::value::{TensorElementType, TensorValueType};

use super::conv_block::ConvBlock;
use super::kernel::{
    COLUMN_COUNT, DEPTHWISE_COLUMN, INPUT_SLOPE_COLUMN, INPUT_ZERO_POINT_COLUMN,
    OUTPUT_SLOPE_COLUMN, OUTPUT_ZERO_POINT_COLUMN, RequantizeInput, RequantizeKernel, STEM_COLUMN,
};
use super::quantization_params::QuantizationParams;
use crate::model::IMAGE_CHANNELS;
use crate::model::custom_ops::{catch_kernel_panic, invalid_input_error};
use crate::model::graph::Tensor;

/// Computes the floating-point layers of a [`ConvBlock`] and quantizes the result. Its inputs are
/// the activations and a constant parameter table.
#[derive(Clone, Copy)]
pub struct RequantizeOperator {
    pub name: &'static str,
    input_type: TensorElementType,
}

/// Takes the quantized output of an integer convolution.
pub const REQUANTIZE_FROM_BYTES: RequantizeOperator =
    RequantizeOperator { name: "FromBytes", input_type: TensorElementType::Uint8 };

/// Takes the image, and also computes the stem convolution in floating point.
pub const REQUANTIZE_FROM_IMAGE: RequantizeOperator =
    RequantizeOperator { name: "FromImage", input_type: TensorElementType::Float32 };

/// Builds the table for [`REQUANTIZE_FROM_BYTES`] if `input_params` is given, otherwise for
/// [`REQUANTIZE_FROM_IMAGE`]. PReLU commutes with positive scaling, so the input and output scales
/// are both folded into the depthwise weights.
pub(super) fn build_parameter_table(
    block: &ConvBlock,
    input_params: Option<&QuantizationParams>,
    output_params: &QuantizationParams,
) -> Tensor {
    let mut depthwise = block.depthwise.linear.clone();
    depthwise.fold_output_affine(
        &output_params.inverse_scales(),
        &vec![0.0; output_params.zero_points.len()],
    );
    let mut rows = vec![[0.0; COLUMN_COUNT]; block.slopes.len()];
    let layers = depthwise.rows().zip(block.linear.rows());
    for (channel, (row, (weights, stem_weights))) in rows.iter_mut().zip(layers).enumerate() {
        row[DEPTHWISE_COLUMN..][..9].copy_from_slice(weights);
        row[DEPTHWISE_COLUMN + 9] = depthwise.bias[channel];
        row[INPUT_SLOPE_COLUMN] = block.slopes[channel];
        row[OUTPUT_SLOPE_COLUMN] = block.depthwise.slopes[channel];
        row[OUTPUT_ZERO_POINT_COLUMN] = output_params.zero_points[channel];
        if let Some(input_params) = input_params {
            row[DEPTHWISE_COLUMN..][..9]
                .iter_mut()
                .for_each(|weight| *weight *= input_params.scales[channel]);
            row[INPUT_ZERO_POINT_COLUMN] = input_params.zero_points[channel];
        } else {
            row[STEM_COLUMN..COLUMN_COUNT - 1].copy_from_slice(stem_weights);
            row[COLUMN_COUNT - 1] = block.linear.bias[channel];
        }
    }
    Tensor::new(&[rows.len(), COLUMN_COUNT], rows.as_flattened())
}

impl Operator for RequantizeOperator {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [self.input_type, TensorElementType::Float32].map(OperatorInput::required)
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(TensorElementType::Uint8)]
    }

    fn create_kernel<'attr>(
        &self,
        context: &KernelContext<'attr>,
    ) -> ort::Result<BoxedKernel<'attr>> {
        let table = context.constant_input::<TensorValueType<f32>>(1)?;
        let stride = context.get::<i64>("stride").ok_or_else(invalid_input_error)?;
        let mut kernel = RequantizeKernel::new(table.extract_tensor().1, stride as usize);
        let operator = *self;
        Ok(catch_kernel_panic(move |context| operator.compute(&mut kernel, context)))
    }
}

impl RequantizeOperator {
    fn compute(self, kernel: &mut RequantizeKernel, context: &ComputeContext) -> ort::Result<()> {
        let input = context.input(0)?.ok_or_else(invalid_input_error)?;
        let shape: Vec<_> = input.shape().iter().map(|&length| length as usize).collect();
        let (kernel_input, size) = match (self.input_type, &shape[..]) {
            (TensorElementType::Uint8, &[1, height, width, _]) => {
                (RequantizeInput::Quantized(input.try_extract_tensor()?.1), [height, width])
            }
            (TensorElementType::Float32, &[1, IMAGE_CHANNELS, height, width]) => {
                (RequantizeInput::Image(input.try_extract_tensor()?.1), [height, width])
            }
            _ => return Err(invalid_input_error()),
        };
        let [height, width, channels] = kernel.output_shape(size);
        let mut output =
            context.output(0, [1, height, width, channels])?.ok_or_else(invalid_input_error)?;
        kernel.run(kernel_input, size, output.try_extract_tensor_mut()?.1);
        Ok(())
    }
}
