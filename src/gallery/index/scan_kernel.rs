//! The search kernel: weighted sums of 2-bit codes, for 16 rows at a time. All implementations
//! compute the same integers, so results do not depend on the CPU.

/// The number of rows that are interleaved in a block.
pub const BLOCK_ROWS: usize = 16;

/// The number of codes per row in a [`CodeTile`].
pub const TILE_DIMENSIONS: usize = 128;

/// The largest weight for which a tile's partial sums fit in 16 bits.
pub const MAX_WEIGHT: i8 = 63;

/// Part of a block. Code `16 * line + 4 * pair + byte` of `row` is that bit pair in `[line][4 * row
/// + byte]`, so masking a line yields four codes per row in a 32-bit lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct CodeTile([[u8; 4 * BLOCK_ROWS]; TILE_DIMENSIONS / 16]);

/// One sum per row of a block.
pub type BlockSums = [i32; BLOCK_ROWS];

impl CodeTile {
    pub const EMPTY: Self = Self([[0; _]; _]);

    /// Stores [`TILE_DIMENSIONS`] codes of `row`.
    pub fn set_row(&mut self, row: usize, codes: &[u8]) {
        for (line, codes) in self.0.iter_mut().zip(codes.as_chunks::<16>().0) {
            let pairs = codes.as_chunks().0.iter().rev();
            let lane = pairs.fold(0, |lane, &quad| lane << 2 | u32::from_le_bytes(quad));
            line[4 * row..][..4].copy_from_slice(&lane.to_le_bytes());
        }
    }
}

/// Computes each row's dot product with `weights`, and calls `on_block` with each block's index and
/// sums. A block is `weights.len() / TILE_DIMENSIONS` tiles.
pub fn scan_blocks(blocks: &[CodeTile], weights: &[i8], on_block: impl FnMut(usize, BlockSums)) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vnni") {
        // SAFETY: the processor has AVX-512 with VNNI.
        return unsafe { x86::scan_blocks_vnni(blocks, weights, on_block) };
    } else if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { x86::scan_blocks_avx2(blocks, weights, on_block) };
    }
    scan_blocks_portable(blocks, weights, on_block);
}

#[cfg(target_arch = "x86_64")]
#[inline]
pub fn prefetch<T>(values: &[T]) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    let line_starts = values.iter().step_by(64 / size_of::<T>());
    for value in line_starts.chain(values.last()) {
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) };
    }
}

/// Stable Rust has no prefetch for other processors.
#[cfg(not(target_arch = "x86_64"))]
pub fn prefetch<T>(_: &[T]) {}

/// Written to auto-vectorize to NEON or SSE2.
fn scan_blocks_portable(
    blocks: &[CodeTile],
    weights: &[i8],
    mut on_block: impl FnMut(usize, BlockSums),
) {
    let broadcast = |quad: &[i8; 4]| std::array::from_fn(|index| i16::from(quad[index % 4]));
    let weights: Vec<[i16; 16]> = weights.as_chunks().0.iter().map(broadcast).collect();
    let weights = weights.as_chunks::<{ TILE_DIMENSIONS / 4 }>().0;
    for (block_index, block) in blocks.chunks_exact(weights.len()).enumerate() {
        let mut sums = [0; BLOCK_ROWS];
        for (tile, weights) in block.iter().zip(weights) {
            let mut lanes = [[0_i16; 16]; 4];
            for (line, [a, b, c, d]) in tile.0.iter().zip(weights.as_chunks().0) {
                for (lanes, bytes) in lanes.iter_mut().zip(line.as_chunks::<16>().0) {
                    for index in 0..16 {
                        let byte = i16::from(bytes[index]);
                        lanes[index] += (byte & 3) * a[index]
                            + (byte >> 2 & 3) * b[index]
                            + (byte >> 4 & 3) * c[index]
                            + (byte >> 6) * d[index];
                    }
                }
            }
            for (sum, quad) in sums.iter_mut().zip(lanes.as_flattened().as_chunks::<4>().0) {
                *sum += quad.iter().map(|&lane| i32::from(lane)).sum::<i32>();
            }
        }
        on_block(block_index, sums);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{BlockSums, CodeTile, TILE_DIMENSIONS};

    /// The hardware prefetcher stops at page boundaries.
    #[inline]
    #[target_feature(enable = "sse")]
    fn prefetch_next_page(line: &[u8; 64]) {
        _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().wrapping_add(4096).cast());
    }

    #[target_feature(enable = "avx512vnni")]
    pub fn scan_blocks_vnni(
        blocks: &[CodeTile],
        weights: &[i8],
        mut on_block: impl FnMut(usize, BlockSums),
    ) {
        let weights = weights.as_chunks::<TILE_DIMENSIONS>().0;
        for (block_index, block) in blocks.chunks_exact(weights.len()).enumerate() {
            // Each bit pair is masked in place, and its sum is shifted down at the end.
            let mut sums = [_mm512_setzero_si512(); 4];
            for (tile, weights) in block.iter().zip(weights) {
                for (line, &weights) in tile.0.iter().zip(weights.as_chunks::<16>().0) {
                    prefetch_next_page(line);
                    let weights: [i32; 4] = cast(weights);
                    // SAFETY: a line is as long as the vector.
                    let line = unsafe { _mm512_loadu_si512(line.as_ptr().cast()) };
                    for (pair, (sum, weights)) in sums.iter_mut().zip(weights).enumerate() {
                        let codes = _mm512_and_si512(line, _mm512_set1_epi8(3 << (2 * pair)));
                        *sum = _mm512_dpbusd_epi32(*sum, codes, _mm512_set1_epi32(weights));
                    }
                }
            }
            let [a, b, c, d] = sums;
            let shift_and_add = |high, low| _mm512_add_epi32(_mm512_srai_epi32::<2>(high), low);
            let total = shift_and_add(shift_and_add(shift_and_add(d, c), b), a);
            // SAFETY: both types are sixteen 32-bit integers.
            on_block(block_index, unsafe { std::mem::transmute::<__m512i, BlockSums>(total) });
        }
    }

    #[target_feature(enable = "avx2")]
    pub fn scan_blocks_avx2(
        blocks: &[CodeTile],
        weights: &[i8],
        mut on_block: impl FnMut(usize, BlockSums),
    ) {
        let weights = weights.as_chunks::<TILE_DIMENSIONS>().0;
        let (low, high) = (_mm256_set1_epi8(0b0011), _mm256_set1_epi8(0b1100));
        let zeros = [_mm256_setzero_si256(); 2];
        let add_products = |sum, bits, mask, weights| {
            let products = _mm256_maddubs_epi16(_mm256_and_si256(bits, mask), weights);
            _mm256_add_epi16(sum, products)
        };
        for (block_index, block) in blocks.chunks_exact(weights.len()).enumerate() {
            let mut totals = zeros;
            for (tile, weights) in block.iter().zip(weights) {
                // The upper bit pair of each nibble is masked in place, so it is scaled by 4.
                let (mut ones, mut fours) = (zeros, zeros);
                for (line, &weights) in tile.0.iter().zip(weights.as_chunks::<16>().0) {
                    prefetch_next_page(line);
                    let [a, b, c, d]: [i32; 4] = cast(weights);
                    let halves: [__m256i; 2] = cast(*line);
                    for half in 0..2 {
                        let (lower, upper) = (halves[half], _mm256_srli_epi16::<4>(halves[half]));
                        ones[half] = add_products(ones[half], lower, low, _mm256_set1_epi32(a));
                        fours[half] = add_products(fours[half], lower, high, _mm256_set1_epi32(b));
                        ones[half] = add_products(ones[half], upper, low, _mm256_set1_epi32(c));
                        fours[half] = add_products(fours[half], upper, high, _mm256_set1_epi32(d));
                    }
                }
                for half in 0..2 {
                    let both = _mm256_add_epi16(ones[half], _mm256_srai_epi16::<2>(fours[half]));
                    let lanes = _mm256_madd_epi16(both, _mm256_set1_epi16(1));
                    totals[half] = _mm256_add_epi32(totals[half], lanes);
                }
            }
            on_block(block_index, cast(totals));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_kernels_match_reference(
        width: usize,
        mut next_code: impl FnMut() -> u8,
        weight: impl FnMut() -> i8,
    ) {
        let weights: Vec<i8> = std::iter::repeat_with(weight).take(width).collect();
        let tile_count = width / TILE_DIMENSIONS;
        let mut blocks = vec![CodeTile::EMPTY; 3 * tile_count];
        let mut expected = [[0; BLOCK_ROWS]; 3];
        for (row, expected) in expected.as_flattened_mut().iter_mut().enumerate() {
            let codes: Vec<u8> = (0..width).map(|_| next_code()).collect();
            let block = &mut blocks[row / BLOCK_ROWS * tile_count..];
            for (tile, codes) in block.iter_mut().zip(codes.chunks(TILE_DIMENSIONS)) {
                tile.set_row(row % BLOCK_ROWS, codes);
            }
            let products = codes.iter().zip(&weights);
            *expected = products.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
        }
        let [mut dispatched, mut portable] = [[[7; BLOCK_ROWS]; 3]; 2];
        scan_blocks(&blocks, &weights, |block, sums| dispatched[block] = sums);
        scan_blocks_portable(&blocks, &weights, |block, sums| portable[block] = sums);
        assert_eq!([dispatched, portable], [expected; 2]);
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            let mut avx2 = [[7; BLOCK_ROWS]; 3];
            // SAFETY: the processor has AVX2.
            unsafe { x86::scan_blocks_avx2(&blocks, &weights, |block, sums| avx2[block] = sums) };
            assert_eq!(avx2, expected);
        }
    }

    #[test]
    fn kernels_match_scalar_reference() {
        let [mut a, mut b] = [1, 2].map(fastrand::Rng::with_seed);
        for width in [128, 512] {
            assert_kernels_match_reference(width, || a.u8(..4), || b.i8(-MAX_WEIGHT..=MAX_WEIGHT));
            assert_kernels_match_reference(width, || 3, || MAX_WEIGHT);
            assert_kernels_match_reference(width, || 3, || -MAX_WEIGHT);
        }
    }
}
