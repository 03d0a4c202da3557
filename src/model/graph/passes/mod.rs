//! Graph rewrite passes, each a method of [`Graph`](super::Graph).

mod canonicalize;
mod expand_prelu;
mod fold_batch_norm;
mod fold_constants;
mod merge_heads;
mod normalize_input;
mod remove_output_normalization;
