//! Runs each of the fuzz [`targets`] on seeded mutations of its seed inputs, and regression tests
//! for fuzzer findings.

mod malformed_files;
mod malformed_graphs;
mod targets;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use targets::FuzzTarget;

macro_rules! mutation_tests {
    ($($name:ident: $build_target:ident, $count:literal;)*) => {$(
        #[test]
        fn $name() {
            run_mutations(targets::$build_target(), $count);
        }
    )*};
}

mutation_tests! {
    onnx_parser_survives_mutations: build_onnx_target, 200;
    graph_rewrites_preserve_outputs: build_rewrites_target, 100;
    bundle_loader_survives_mutations: build_bundle_target, 600;
    list_parsers_survive_mutations: build_lists_target, 2000;
    raw_frame_decoder_survives_mutations: build_frame_target, 100;
    crop_decoder_survives_mutations: build_crop_target, 40;
    restore_survives_mutations: build_backup_target, 60;
}

/// Runs a target on its seed inputs, and on `mutation_count` mutations of them.
fn run_mutations(FuzzTarget { seed_inputs, mut run }: FuzzTarget, mutation_count: usize) {
    assert!(seed_inputs.iter().all(|input| run(input)));
    let mut outcome_counts = [0; 2];
    for (seed, seed_input) in (0..).zip(seed_inputs.iter().cycle().take(mutation_count)) {
        let input = mutate_bytes(seed_input, &mut Rng::with_seed(seed));
        let accepted = catch_unwind(AssertUnwindSafe(|| run(&input)));
        outcome_counts[usize::from(accepted.unwrap_or_else(|_| panic!("seed {seed} panics")))] += 1;
    }
    // Both outcomes must occur, or the mutations have no effect or never pass the first check.
    assert!(!outcome_counts.contains(&0), "rejected, accepted: {outcome_counts:?}");
}

/// Byte sequences that are significant in the parsed formats.
const TOKENS: [&[u8]; 20] = [
    b"\0",
    b"\n",
    b"\r",
    b"\"",
    b",",
    b"\t",
    b"-",
    b"0",
    b"../",
    b"\\",
    b"e308",
    b"e-300",
    b"4294967296",
    b"null",
    b"[]",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xe2\x80\xae",
    b"\xff\xff\x7f\x7f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
];

/// Applies one to three mutations to `seed_input`. Half are in the first 1500 bytes, which hold the
/// headers.
fn mutate_bytes(seed_input: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seed_input.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let max_offset = if rng.bool() { 1500 } else { usize::MAX };
        let offset = rng.usize(..=bytes.len().min(max_offset));
        let end = bytes.len().min(offset + rng.usize(1..20));
        let token = rng.choice(TOKENS).unwrap().to_vec();
        let (span, replacement) = match rng.u8(..16) {
            0 => (offset..bytes.len(), Vec::new()),
            1 | 2 => (offset..end, Vec::new()),
            3 | 4 => (offset..offset, bytes[offset..end].to_vec()),
            5..=7 => (offset..offset, token),
            8..=10 => (offset..bytes.len().min(offset + token.len()), token),
            _ => {
                let flipped = bytes.get(offset).map(|byte| byte ^ (1 << rng.u8(..8)));
                (offset..end.min(offset + 1), flipped.into_iter().collect::<Vec<_>>())
            }
        };
        bytes.splice(span, replacement);
    }
    bytes
}
