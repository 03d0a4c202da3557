//! Adapts the fuzz targets of the integration tests to libFuzzer.

#[path = "../tests/it/support"]
pub mod support {
    pub mod fixtures;
    pub mod graphs;
    pub mod pipeline;
}

#[path = "../tests/it/fuzz/targets/mod.rs"]
pub mod targets;

use std::fs;
use std::path::Path;

use targets::FuzzTarget;

/// Defines the libFuzzer binary `$name`, which runs the target that `$build_target` returns.
#[macro_export]
macro_rules! fuzz {
    ($name:ident, $build_target:ident) => {
        thread_local! {
            static TARGET: std::cell::RefCell<$crate::targets::FuzzTarget> =
                $crate::targets::$build_target().into();
        }
        libfuzzer_sys::fuzz_target!(
            init: TARGET.with_borrow(|target| $crate::initialize_target(stringify!($name), target)),
            |input: &[u8]| {
                TARGET.with_borrow_mut(|target| (target.run)(input));
            }
        );
    };
}

/// Removes libFuzzer's panic hook, and writes the seed inputs of `target` to the corpus `name`.
pub fn initialize_target(name: &str, target: &FuzzTarget) {
    // libFuzzer's hook would abort even on the panics that nirmatch catches and returns as errors.
    drop(std::panic::take_hook());
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    fs::create_dir_all(corpus.join(name)).unwrap();
    for (index, input) in target.seed_inputs.iter().enumerate() {
        fs::write(corpus.join(format!("{name}/seed-{index}")), input).unwrap();
    }
}
