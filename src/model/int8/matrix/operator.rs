//! The ONNX Runtime custom operators that run the row kernels.

use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorInput, OperatorOutput,
};
use ort::value::TensorElementType::{Float32, Int32, Uint8};
use ort::value::{TensorElementType, TensorValueType};

use super::kernel::{RowParams, apply_gelu, dequantize_row, normalize_row, quantize_row};
use crate::model::custom_ops::{catch_kernel_panic, invalid_input_error};
use crate::util::simd::dispatch_simd;

/// Processes each row along the last axis. The second input is a constant table for the kernel.
/// Integer sums come with the [`RowParams`] of the product's input, and bytes with their own.
#[derive(Clone, Copy)]
pub struct RowOperator {
    pub name: &'static str,
    input_types: &'static [TensorElementType],
    output_types: &'static [TensorElementType],
}

const SUMS_INPUT: &[TensorElementType] = &[Int32, Float32, Float32];
const BYTES_OUTPUT: &[TensorElementType] = &[Uint8, Float32];

/// With the attribute `epsilon`, it first applies layer normalization.
pub const QUANTIZE_ROWS: RowOperator =
    RowOperator { name: "QuantizeRows", input_types: &[Float32; 2], output_types: BYTES_OUTPUT };
pub const REQUANTIZE_ROWS: RowOperator =
    RowOperator { name: "RequantizeRows", input_types: SUMS_INPUT, output_types: BYTES_OUTPUT };
pub const DEQUANTIZE_ROWS: RowOperator =
    RowOperator { name: "DequantizeRows", input_types: SUMS_INPUT, output_types: &[Float32] };

impl Operator for RowOperator {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        self.input_types.iter().copied().map(OperatorInput::required)
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        self.output_types.iter().copied().map(OperatorOutput::required)
    }

    fn create_kernel<'attr>(
        &self,
        context: &KernelContext<'attr>,
    ) -> ort::Result<BoxedKernel<'attr>> {
        let kernel = RowKernel {
            operator: *self,
            table: context.constant_input::<TensorValueType<f32>>(1)?.extract_tensor().1.into(),
            epsilon: context.get::<f32>("epsilon"),
            has_gelu: context.get::<i64>("gelu") == Some(1),
        };
        Ok(catch_kernel_panic(move |context| kernel.compute(context)))
    }
}

struct RowKernel {
    operator: RowOperator,
    table: Vec<f32>,
    epsilon: Option<f32>,
    has_gelu: bool,
}

enum RowInput<'a> {
    Values(&'a [f32]),
    Sums(&'a [i32], &'a [RowParams]),
}

impl RowKernel {
    fn compute(&self, context: &ComputeContext) -> ort::Result<()> {
        let get_input = |index| context.input(index)?.ok_or_else(invalid_input_error);
        let (tensor, row_params) =
            (get_input(0)?, (self.operator.input_types == SUMS_INPUT).then(|| get_input(2)));
        let row_params = row_params.transpose()?;
        let input = match &row_params {
            Some(params) => {
                let params = params.try_extract_tensor::<f32>()?.1;
                RowInput::Sums(tensor.try_extract_tensor()?.1, params.as_chunks().0)
            }
            None => RowInput::Values(tensor.try_extract_tensor()?.1),
        };
        let shape = tensor.shape();
        let row_length = *shape.last().ok_or_else(invalid_input_error)? as usize;
        let mut output = context.output(0, shape.clone())?.ok_or_else(invalid_input_error)?;
        if self.operator.output_types != BYTES_OUTPUT {
            let rows = output.try_extract_tensor_mut()?.1.chunks_exact_mut(row_length);
            dispatch_simd(
                #[inline(always)]
                || {
                    for (index, row) in rows.enumerate() {
                        self.compute_row(&input, index, row);
                    }
                },
            );
            return Ok(());
        }

        let bytes = output.try_extract_tensor_mut::<u8>()?.1;
        let params = context.output(1, [bytes.len() / row_length, 2])?;
        let mut params = params.ok_or_else(invalid_input_error)?;
        let params = params.try_extract_tensor_mut::<f32>()?.1.as_chunks_mut().0;
        let mut row = vec![0.0; row_length];
        dispatch_simd(
            #[inline(always)]
            || {
                for (index, bytes) in bytes.chunks_exact_mut(row_length).enumerate() {
                    self.compute_row(&input, index, &mut row);
                    params[index] = quantize_row(&row, bytes);
                }
            },
        );
        Ok(())
    }

    #[inline(always)]
    fn compute_row(&self, input: &RowInput, index: usize, row: &mut [f32]) {
        let range = index * row.len()..(index + 1) * row.len();
        match (input, self.epsilon) {
            (RowInput::Sums(sums, params), _) => {
                dequantize_row(&sums[range], params[index], &self.table, row);
            }
            (RowInput::Values(values), Some(epsilon)) => {
                normalize_row(&values[range], epsilon, &self.table, row);
            }
            (RowInput::Values(values), None) => row.copy_from_slice(&values[range]),
        }
        if self.has_gelu {
            apply_gelu(row);
        }
    }
}
