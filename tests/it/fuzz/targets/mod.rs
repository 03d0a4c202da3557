//! The parsers as fuzz targets. The tests run these briefly, and `fuzz/` runs them under libFuzzer.

mod backups;
mod bundles;
mod frames;
mod graph_mutator;
mod graphs;
mod lists;

pub use backups::build_backup_target;
pub use bundles::build_bundle_target;
pub use frames::{build_crop_target, build_frame_target};
pub use graphs::{build_onnx_target, build_rewrites_target};
pub use lists::build_lists_target;

type RunInput = dyn FnMut(&[u8]) -> bool;

/// A parser, together with the code that consumes its output.
pub struct FuzzTarget {
    /// Valid inputs, which form the initial corpus.
    pub seed_inputs: Vec<Vec<u8>>,
    /// Returns whether the input was accepted. A panic is a bug.
    pub run: Box<RunInput>,
}

impl FuzzTarget {
    /// Builds a target with one case per element of `seed_inputs`. An input's first byte selects
    /// the case.
    fn with_cases(
        seed_inputs: Vec<Vec<u8>>,
        mut run: impl FnMut(usize, &[u8]) -> bool + 'static,
    ) -> Self {
        let case_count = seed_inputs.len();
        let prefixed_inputs =
            (0..).zip(seed_inputs).map(|(case, input)| [vec![case], input].concat());
        Self {
            seed_inputs: prefixed_inputs.collect(),
            run: Box::new(move |input| match input {
                [case, rest @ ..] => run(usize::from(*case) % case_count, rest),
                [] => false,
            }),
        }
    }
}
