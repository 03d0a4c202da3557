//! Registration and panic handling for nirmatch's custom ONNX Runtime operators.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ort::operator::{BoxedKernel, ComputeContext, OperatorDomain};

use super::depthwise_conv::DepthwiseConvOperator;
use super::fused_conv::FusedConvOperator;
use super::int8::{
    DEQUANTIZE_ROWS, QUANTIZE_ROWS, REQUANTIZE_FROM_BYTES, REQUANTIZE_FROM_IMAGE, REQUANTIZE_ROWS,
};

pub(super) const CUSTOM_OP_DOMAIN: &str = "nirmatch";

/// Registers the custom operators that rewritten graphs use.
pub(super) fn build_operator_domain() -> ort::Result<OperatorDomain> {
    OperatorDomain::new(CUSTOM_OP_DOMAIN)?
        .add(REQUANTIZE_FROM_BYTES)?
        .add(REQUANTIZE_FROM_IMAGE)?
        .add(QUANTIZE_ROWS)?
        .add(REQUANTIZE_ROWS)?
        .add(DEQUANTIZE_ROWS)?
        .add(DepthwiseConvOperator)?
        .add(FusedConvOperator)
}

/// Converts panics in `compute` to errors. `ort` would let them unwind into C++, which aborts.
pub(super) fn catch_kernel_panic<'attr>(
    mut compute: impl FnMut(&ComputeContext) -> ort::Result<()> + Send + 'attr,
) -> BoxedKernel<'attr> {
    Box::new(move |context: &ComputeContext| {
        catch_unwind(AssertUnwindSafe(|| compute(context))).map_err(|_| invalid_input_error())?
    })
}

pub(super) fn invalid_input_error() -> ort::Error {
    ort::Error::new("a nirmatch custom operator received an unsupported input shape")
}
