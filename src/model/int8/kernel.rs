//! The fused SIMD kernel between two integer convolutions: dequantize, PReLU, depthwise 3x3
//! convolution, PReLU, quantize. It processes `LANES` channels at a time, with a sliding window of
//! three rows that stays in the L1 cache.
//!
//! The hot loops contain no closures, which would not inherit the caller's target features.

use std::array;

use crate::model::IMAGE_CHANNELS;
use crate::util::simd::{F32x16, LANES, SimdBackend, SimdKernel};

// Columns of the parameter table, which has one row per channel. Scales are folded into weights.
/// The depthwise layer's nine weights, then its bias.
pub(super) const DEPTHWISE_COLUMN: usize = 0;
pub(super) const INPUT_ZERO_POINT_COLUMN: usize = 10;
pub(super) const INPUT_SLOPE_COLUMN: usize = 11;
pub(super) const OUTPUT_SLOPE_COLUMN: usize = 12;
pub(super) const OUTPUT_ZERO_POINT_COLUMN: usize = 13;
/// The stem's nine weights per image channel, then its bias. Unused for quantized input.
pub(super) const STEM_COLUMN: usize = 14;
pub(super) const COLUMN_COUNT: usize = STEM_COLUMN + IMAGE_CHANNELS * 9 + 1;

type ParameterTable = [F32x16; COLUMN_COUNT];

/// The input for one batch item.
#[derive(Clone, Copy)]
pub(super) enum RequantizeInput<'a> {
    /// The output of an integer convolution, in NHWC layout.
    Quantized(&'a [u8]),
    /// An NCHW image, to which the kernel first applies the stem (a dense 3x3 convolution).
    Image(&'a [f32]),
}

pub(super) struct RequantizeKernel {
    /// The parameter table, transposed into blocks of `LANES` channels.
    block_tables: Vec<ParameterTable>,
    stride: usize,
    /// Three rows of one block after the first PReLU, zero-padded at both ends.
    row_buffer: Vec<F32x16>,
    /// The input image, with each plane zero-padded by one pixel.
    padded_image: Vec<f32>,
}

impl RequantizeKernel {
    pub fn new(table: &[f32], stride: usize) -> Self {
        let gather_column = |rows: &[f32], column| {
            F32x16(array::from_fn(|lane| rows[lane * COLUMN_COUNT + column]))
        };
        let block_tables = table
            .chunks_exact(LANES * COLUMN_COUNT)
            .map(|rows| array::from_fn(|index| gather_column(rows, index)));
        Self {
            block_tables: block_tables.collect(),
            stride,
            row_buffer: Vec::new(),
            padded_image: Vec::new(),
        }
    }

    /// Returns the output's height, width and channel count.
    pub fn output_shape(&self, [height, width]: [usize; 2]) -> [usize; 3] {
        [height.div_ceil(self.stride), width.div_ceil(self.stride), self.block_tables.len() * LANES]
    }

    /// Runs one item on the widest supported SIMD backend. `size` is its height and width.
    pub fn run(&mut self, input: RequantizeInput, size: [usize; 2], output: &mut [u8]) {
        KernelInvocation(self, input, size, output).dispatch();
    }

    #[inline(always)]
    fn run_with_backend<S: SimdBackend>(
        &mut self,
        simd: S,
        input: RequantizeInput,
        size: [usize; 2],
        output: &mut [u8],
    ) {
        if let RequantizeInput::Image(planes) = input {
            self.pad_image(planes, size);
        }
        let ([height, width], block_count) = (size, self.block_tables.len());
        let output = output.as_chunks_mut::<LANES>().0;
        self.row_buffer.resize(3 * (width + 2), F32x16::default());
        for (block, table) in self.block_tables.iter().enumerate() {
            self.row_buffer.fill(F32x16::default());
            let (mut top, rest) = self.row_buffer.split_at_mut(width + 2);
            let (mut middle, mut bottom) = rest.split_at_mut(width + 2);
            let mut input_y = 0;
            for (y, output_row) in
                output.chunks_mut(width.div_ceil(self.stride) * block_count).enumerate()
            {
                while input_y <= y * self.stride + 1 {
                    (top, middle, bottom) = (middle, bottom, top);
                    let row = &mut bottom[1..=width];
                    match input {
                        _ if input_y == height => row.fill(F32x16::default()),
                        RequantizeInput::Quantized(bytes) => dequantize_row(
                            simd,
                            table,
                            &bytes.as_chunks().0[input_y * width * block_count + block..],
                            block_count,
                            row,
                        ),
                        // The accumulators and three weights must fit in registers.
                        RequantizeInput::Image(_) if S::REGISTER_COUNT >= 32 => {
                            compute_stem_row::<S, 8>(simd, table, &self.padded_image, input_y, row)
                        }
                        RequantizeInput::Image(_) => {
                            compute_stem_row::<S, 4>(simd, table, &self.padded_image, input_y, row)
                        }
                    }
                    input_y += 1;
                }
                let (rows, output_row) = ([&*top, &*middle, &*bottom], &mut output_row[block..]);
                if self.stride == 1 {
                    compute_depthwise_row::<S, 1>(simd, table, rows, output_row, block_count);
                } else {
                    compute_depthwise_row::<S, 2>(simd, table, rows, output_row, block_count);
                }
            }
        }
    }

    fn pad_image(&mut self, planes: &[f32], [height, width]: [usize; 2]) {
        self.padded_image.clear();
        self.padded_image.resize(IMAGE_CHANNELS * (height + 2) * (width + 2), 0.0);
        for (index, row) in planes.chunks(width).enumerate() {
            let padded_y = index / height * (height + 2) + index % height + 1;
            self.padded_image[padded_y * (width + 2) + 1..][..width].copy_from_slice(row);
        }
    }
}

struct KernelInvocation<'a>(
    &'a mut RequantizeKernel,
    RequantizeInput<'a>,
    [usize; 2],
    &'a mut [u8],
);

impl SimdKernel for KernelInvocation<'_> {
    #[inline(always)]
    fn run<S: SimdBackend>(self, simd: S) {
        let Self(kernel, input, size, output) = self;
        kernel.run_with_backend(simd, input, size, output);
    }
}

/// Fills `row` from every `step`th block of `input`, after dequantization and the first PReLU.
#[inline(always)]
fn dequantize_row<S: SimdBackend>(
    simd: S,
    table: &ParameterTable,
    input: &[[u8; LANES]],
    step: usize,
    row: &mut [F32x16],
) {
    let zero_point = simd.load(&table[INPUT_ZERO_POINT_COLUMN]);
    let slope = simd.load(&table[INPUT_SLOPE_COLUMN]);
    let mut index = 0;
    for vector in row {
        *vector = simd.store(simd.prelu(simd.widen(&input[index], zero_point), slope));
        index += step;
    }
}

/// Fills `row` with row `y` of the stem convolution, passed through the first PReLU. It computes
/// `TILE_WIDTH` pixels together, because independent accumulators hide the FMA latency.
#[inline(always)]
fn compute_stem_row<S: SimdBackend, const TILE_WIDTH: usize>(
    simd: S,
    table: &ParameterTable,
    padded_image: &[f32],
    y: usize,
    row: &mut [F32x16],
) {
    let (width, plane_length) = (row.len(), padded_image.len() / IMAGE_CHANNELS);
    let bias = simd.load(&table[COLUMN_COUNT - 1]);
    let slope = simd.load(&table[INPUT_SLOPE_COLUMN]);
    for start in (0..width).step_by(TILE_WIDTH) {
        // The last tile overlaps the previous one so that it does not extend past the row.
        let x = start.min(width - TILE_WIDTH);
        let mut sums = [bias; TILE_WIDTH];
        for kernel_row in 0..IMAGE_CHANNELS * 3 {
            let pixels = &padded_image
                [kernel_row / 3 * plane_length + (y + kernel_row % 3) * (width + 2) + x..]
                [..TILE_WIDTH + 2];
            let weights = load_three_vectors(simd, table, STEM_COLUMN + kernel_row * 3);
            for (i, sum) in sums.iter_mut().enumerate() {
                let window =
                    [simd.splat(pixels[i]), simd.splat(pixels[i + 1]), simd.splat(pixels[i + 2])];
                *sum = accumulate_dot_product(simd, window, weights, *sum);
            }
        }
        for (i, vector) in row[x..x + TILE_WIDTH].iter_mut().enumerate() {
            *vector = simd.store(simd.prelu(sums[i], slope));
        }
    }
}

/// Writes one depthwise output row, after PReLU and quantization, to every `step`th block of
/// `output`.
#[inline(always)]
fn compute_depthwise_row<S: SimdBackend, const STRIDE: usize>(
    simd: S,
    table: &ParameterTable,
    [top, middle, bottom]: [&[F32x16]; 3],
    output: &mut [[u8; LANES]],
    step: usize,
) {
    let weights = [
        load_three_vectors(simd, table, DEPTHWISE_COLUMN),
        load_three_vectors(simd, table, DEPTHWISE_COLUMN + 3),
        load_three_vectors(simd, table, DEPTHWISE_COLUMN + 6),
    ];
    let bias = simd.load(&table[DEPTHWISE_COLUMN + 9]);
    let slope = simd.load(&table[OUTPUT_SLOPE_COLUMN]);
    let zero_point = simd.load(&table[OUTPUT_ZERO_POINT_COLUMN]);
    let (middle, bottom) = (&middle[..top.len()], &bottom[..top.len()]);
    let (mut x, mut index) = (0, 0);
    while x + 2 < top.len() {
        let sum = accumulate_dot_product(simd, load_three_vectors(simd, top, x), weights[0], bias);
        let sum =
            accumulate_dot_product(simd, load_three_vectors(simd, middle, x), weights[1], sum);
        let sum =
            accumulate_dot_product(simd, load_three_vectors(simd, bottom, x), weights[2], sum);
        output[index] = simd.narrow(simd.prelu(sum, slope), zero_point);
        x += STRIDE;
        index += step;
    }
}

#[inline(always)]
fn load_three_vectors<S: SimdBackend>(simd: S, vectors: &[F32x16], index: usize) -> [S::Vector; 3] {
    [simd.load(&vectors[index]), simd.load(&vectors[index + 1]), simd.load(&vectors[index + 2])]
}

#[inline(always)]
fn accumulate_dot_product<S: SimdBackend>(
    simd: S,
    a: [S::Vector; 3],
    b: [S::Vector; 3],
    sum: S::Vector,
) -> S::Vector {
    simd.mul_add(a[2], b[2], simd.mul_add(a[1], b[1], simd.mul_add(a[0], b[0], sum)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::simd::for_each_simd_backend;

    /// Scalar reference implementation for one output value.
    fn compute_reference_output(
        table: &[f32],
        input: RequantizeInput,
        [height, width]: [usize; 2],
        [y, x, c]: [usize; 3],
    ) -> f32 {
        let row = &table[c * COLUMN_COUNT..][..COLUMN_COUNT];
        let prelu = |value: f32, slope: usize| value.max(0.0) + row[slope] * value.min(0.0);
        let taps = |y: usize, x: usize| {
            let positions = (0..9).map(move |tap| {
                (tap, (y + tap / 3).wrapping_sub(1), (x + tap % 3).wrapping_sub(1))
            });
            positions.filter(|&(_, y, x)| y < height && x < width)
        };
        let input_at = |y, x| match input {
            RequantizeInput::Quantized(bytes) => {
                f32::from(bytes[(y * width + x) * table.len() / COLUMN_COUNT + c])
                    - row[INPUT_ZERO_POINT_COLUMN]
            }
            RequantizeInput::Image(planes) => {
                let products = taps(y, x).flat_map(|(tap, y, x)| {
                    (0..IMAGE_CHANNELS).map(move |channel| {
                        row[STEM_COLUMN + channel * 9 + tap]
                            * planes[(channel * height + y) * width + x]
                    })
                });
                products.sum::<f32>() + row[COLUMN_COUNT - 1]
            }
        };
        let products = taps(y, x).map(|(tap, y, x)| {
            row[DEPTHWISE_COLUMN + tap] * prelu(input_at(y, x), INPUT_SLOPE_COLUMN)
        });
        (prelu(products.sum::<f32>() + row[DEPTHWISE_COLUMN + 9], OUTPUT_SLOPE_COLUMN)
            + row[OUTPUT_ZERO_POINT_COLUMN])
            .clamp(0.0, 255.0)
    }

    fn assert_matches_reference(simd: impl SimdBackend) {
        const CHANNEL_COUNT: usize = 2 * LANES;
        let mut rng = fastrand::Rng::with_seed(1);
        let random_parameter = |index: usize| match index % COLUMN_COUNT {
            INPUT_ZERO_POINT_COLUMN | OUTPUT_ZERO_POINT_COLUMN => f32::from(rng.u8(..)),
            _ => rng.f32() * 2.4 - 1.2,
        };
        let table: Vec<_> = (0..CHANNEL_COUNT * COLUMN_COUNT).map(random_parameter).collect();
        for (stride, size @ [height, width]) in
            [(1, [1, 8]), (1, [5, 11]), (2, [5, 11]), (2, [6, 16])]
        {
            let bytes: Vec<_> = (0..height * width * CHANNEL_COUNT).map(|_| rng.u8(..)).collect();
            let planes: Vec<_> =
                (0..height * width * IMAGE_CHANNELS).map(|_| rng.f32() * 40.0).collect();
            let mut kernel = RequantizeKernel::new(&table, stride);
            let [output_height, output_width, _] = kernel.output_shape(size);
            for input in [RequantizeInput::Quantized(&bytes), RequantizeInput::Image(&planes)] {
                let mut output = vec![0; output_height * output_width * CHANNEL_COUNT];
                kernel.run_with_backend(simd, input, size, &mut output);
                for (index, &actual) in output.iter().enumerate() {
                    let pixel = index / CHANNEL_COUNT;
                    let position = [
                        pixel / output_width * stride,
                        pixel % output_width * stride,
                        index % CHANNEL_COUNT,
                    ];
                    let expected = compute_reference_output(&table, input, size, position);
                    assert!(
                        (f32::from(actual) - expected).abs() < 0.501,
                        "got {actual}, expected {expected} at {position:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn every_simd_backend_matches_scalar_reference() {
        for_each_simd_backend!(assert_matches_reference);
    }
}
