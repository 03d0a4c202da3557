//! Bicubic interpolation, in blocks of 16 pixels.

use super::PixelBuffer;
use crate::limits::MAX_PIXELS;
use crate::types::geometry::SimilarityTransform;
use crate::util::simd::dispatch_simd;

/// The number of pixels that are interpolated together, in loops that the compiler vectorizes.
const BLOCK_SIZE: usize = 16;

/// The 4x4 neighborhood of each pixel of a block. Each row of four samples is packed into a `u32`.
type Neighborhoods = [[u32; BLOCK_SIZE]; 4];

/// Samples a square of `size` pixels at the positions given by `to_source`, with a black border.
pub(super) fn warp_bicubic(
    source: &PixelBuffer,
    to_source: &SimilarityTransform,
    size: usize,
) -> PixelBuffer {
    let mut data = vec![0; size * size * source.channels()];
    dispatch_simd(
        #[inline(always)]
        || match source.channels() {
            1 => fill_output::<1>(source, to_source, size, &mut data),
            _ => fill_output::<3>(source, to_source, size, &mut data),
        },
    );
    PixelBuffer::new(size, size, data)
}

#[inline(always)]
fn fill_output<const CHANNELS: usize>(
    source: &PixelBuffer,
    to_source: &SimilarityTransform,
    size: usize,
    output: &mut [u8],
) {
    let output = output.as_chunks_mut::<CHANNELS>().0;
    for (y, row) in output.chunks_exact_mut(size).enumerate() {
        for (block_index, block) in row.chunks_mut(BLOCK_SIZE).enumerate() {
            let (mut xs, mut ys) = ([0.0; BLOCK_SIZE], [0.0; BLOCK_SIZE]);
            for i in 0..BLOCK_SIZE {
                let x = (block_index * BLOCK_SIZE + i) as i32;
                [xs[i], ys[i]] = to_source.apply([x as f32, y as f32]);
            }
            let x_taps = Taps::new(&xs, source.width());
            let y_taps = Taps::new(&ys, source.height());
            let neighborhoods = gather_neighborhoods::<CHANNELS>(source, &x_taps, &y_taps);
            for (channel, samples) in neighborhoods.iter().enumerate() {
                let intensities = interpolate_block(samples, &x_taps, &y_taps);
                for (pixel, intensity) in block.iter_mut().zip(intensities) {
                    pixel[channel] = intensity;
                }
            }
        }
    }
}

/// Gathers the neighborhoods of a block for each channel, replicating the edge pixels.
#[inline(always)]
fn gather_neighborhoods<const CHANNELS: usize>(
    source: &PixelBuffer,
    x_taps: &Taps,
    y_taps: &Taps,
) -> [Neighborhoods; CHANNELS] {
    let (width, height) = (source.width(), source.height());
    let pixels = source.data().as_chunks::<CHANNELS>().0;
    let mut neighborhoods = [[[0; BLOCK_SIZE]; 4]; CHANNELS];
    for i in 0..BLOCK_SIZE {
        let x = x_taps.third_index[i] as usize;
        let y = y_taps.third_index[i] as usize;
        let mut store_row = |dy: usize, [a, b, c, d]: [[u8; CHANNELS]; 4]| {
            for (k, rows) in neighborhoods.iter_mut().enumerate() {
                rows[dy][i] = u32::from_le_bytes([a[k], b[k], c[k], d[k]]);
            }
        };
        if x >= 2 && x + 2 <= width && y >= 2 && y + 2 <= height {
            for dy in 0..4 {
                let start = (y + dy - 2) * width + x - 2;
                store_row(dy, pixels[start..start + 4].try_into().expect("4 pixels"));
            }
        } else {
            for dy in 0..4 {
                let row = &pixels[(y + dy).saturating_sub(2).min(height - 1) * width..];
                let pixel = |dx: usize| row[(x + dx).saturating_sub(2).min(width - 1)];
                store_row(dy, [pixel(0), pixel(1), pixel(2), pixel(3)]);
            }
        }
    }
    neighborhoods
}

/// The four filter taps along one axis for each pixel of a block.
struct Taps {
    /// The source index of the third tap.
    third_index: [u32; BLOCK_SIZE],
    /// Zero for a position outside the source.
    weights: [[f32; BLOCK_SIZE]; 4],
}

impl Taps {
    #[inline(always)]
    fn new(positions: &[f32; BLOCK_SIZE], length: usize) -> Self {
        /// The parameter of Keys' kernel. It is sharper than the usual -0.5, which suits upscaling.
        const A: f32 = -0.75;
        let inner_weight = |d: f32| ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0;
        let (mut third_index, mut weights) = ([0; BLOCK_SIZE], [[0.0; BLOCK_SIZE]; 4]);
        for (i, &position) in positions.iter().enumerate() {
            let is_inside = (position >= -0.5) & (position <= length.min(MAX_PIXELS) as f32 - 0.5);
            let shifted = if is_inside { position + 1.0 } else { 0.0 };
            // SAFETY: `shifted` is between zero and about `MAX_PIXELS`, which fits an `i32`.
            let index: i32 = unsafe { shifted.to_int_unchecked() };
            let t = shifted - index as f32;
            let u = 1.0 - t;
            third_index[i] = index as u32;
            let kernel = [A * t * u * u, inner_weight(t), inner_weight(u), A * u * t * t];
            for (weights, weight) in weights.iter_mut().zip(kernel) {
                weights[i] = if is_inside { weight } else { 0.0 };
            }
        }
        Self { third_index, weights }
    }
}

/// Interpolates one channel of a block.
#[inline(always)]
fn interpolate_block(samples: &Neighborhoods, x_taps: &Taps, y_taps: &Taps) -> [u8; BLOCK_SIZE] {
    let mut intensities = [0; BLOCK_SIZE];
    for (i, intensity) in intensities.iter_mut().enumerate() {
        let column = |dx: usize| {
            let term =
                |dy: usize| y_taps.weights[dy][i] * f32::from((samples[dy][i] >> (8 * dx)) as u8);
            (term(0) + term(1) + term(2) + term(3)) * x_taps.weights[dx][i]
        };
        let sum = (column(0) + column(1)) + (column(2) + column(3)) + 0.5;
        // SAFETY: the weights are finite, so `sum` is finite, and it is clamped.
        *intensity = unsafe { sum.clamp(0.0, 255.0).to_int_unchecked::<i32>() } as u8;
    }
    intensities
}
