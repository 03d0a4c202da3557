//! Layer fusion for the detector: a custom operator runs a chain of convolutions row by row.
//!
//! YuNet's layers do so little arithmetic that ONNX Runtime spends much of its time moving whole
//! feature maps through memory. A chain passes each row to the next layer while it is still in the
//! CPU cache. The arithmetic is unchanged, and stays in floating point.

mod chain;
mod layer;
mod operator;
mod rewrite;

pub(super) use operator::FusedConvOperator;
pub(super) use rewrite::fuse_convolutions;
