//! Runs a chain of layers depth-first, one row at a time, with a ring buffer of rows per layer.

use super::layer::{FusedLayer, LayerKind, TILE_WIDTH};
use crate::util::simd::{F32x16, LANES, SimdBackend, SimdKernel};

#[derive(Clone, Copy)]
pub(super) enum ChainInput<'a> {
    /// A color or grayscale image in NCHW layout, for a chain that begins with a stem.
    Image(&'a [f32]),
    /// An NHWC feature map, and optionally a half-resolution one to upsample and add to it.
    FeatureMap(&'a [f32], Option<&'a [f32]>),
}

/// The most recent rows of the chain's input or of one layer's output.
#[derive(Default)]
struct RowRingBuffer {
    height: usize,
    width: usize,
    block_count: usize,
    produced_row_count: usize,
    /// The number of rows retained, which is a power of two.
    row_capacity: usize,
    vectors: Vec<F32x16>,
}

impl RowRingBuffer {
    fn reset(&mut self, [height, width]: [usize; 2], block_count: usize, row_capacity: usize) {
        (self.height, self.width, self.block_count) = (height, width, block_count);
        self.produced_row_count = 0;
        self.row_capacity = row_capacity.next_power_of_two();
        let length = self.row_capacity * self.row_length();
        grow_buffer(&mut self.vectors, length);
    }

    fn row_length(&self) -> usize {
        (self.width.next_multiple_of(TILE_WIDTH) + 2) * self.block_count
    }

    fn row_offset(&self, y: usize) -> usize {
        (y & (self.row_capacity - 1)) * self.row_length()
    }

    /// Row `y`, including the zero padding at both ends.
    fn padded_row(&self, y: usize) -> &[F32x16] {
        &self.vectors[self.row_offset(y)..][..self.row_length()]
    }

    /// Row `y` without its left padding.
    fn pixels(&self, y: usize) -> &[F32x16] {
        &self.padded_row(y)[self.block_count..]
    }

    /// The destination for the next row's pixels.
    fn next_row_mut(&mut self) -> &mut [F32x16] {
        let start = self.row_offset(self.produced_row_count) + self.block_count;
        &mut self.vectors[start..]
    }

    /// Completes the next row by zeroing its padding, which the last tile may have overwritten.
    #[inline(always)]
    fn commit_row(&mut self) {
        let start = self.row_offset(self.produced_row_count);
        for block in start..start + self.block_count {
            self.vectors[block] = F32x16::default();
            self.vectors[block + (self.width + 1) * self.block_count] = F32x16::default();
        }
        self.produced_row_count += 1;
    }
}

/// Never shrinks the buffer, because input sizes alternate and zero-filling it again is slow.
fn grow_buffer(vectors: &mut Vec<F32x16>, length: usize) {
    vectors.resize(length.max(vectors.len()), F32x16::default());
}

pub(super) struct LayerChain {
    layers: Vec<FusedLayer>,
    /// Index 0 holds the input, and index `i + 1` the output of layer `i`.
    row_buffers: Vec<RowRingBuffer>,
    /// The padding above the first row and below the last.
    zero_row: Vec<F32x16>,
    /// The image rows from which the stem computes its next row.
    image_rows: Vec<f32>,
}

impl LayerChain {
    pub fn new(layers: Vec<FusedLayer>) -> Self {
        Self {
            row_buffers: (0..=layers.len()).map(|_| RowRingBuffer::default()).collect(),
            layers,
            zero_row: Vec::new(),
            image_rows: Vec::new(),
        }
    }

    pub fn has_image_input(&self) -> bool {
        self.layers[0].kind == LayerKind::Stem
    }

    /// Sizes the buffers for an input of `size` (height, width). Returns the output's height, width
    /// and channel count.
    pub fn prepare(&mut self, mut size: [usize; 2], channels: usize) -> [usize; 3] {
        let mut block_count = channels / LANES;
        for (layer, input) in self.layers.iter().zip(&mut self.row_buffers) {
            input.reset(size, block_count, layer.kind.kernel_size());
            size = size.map(|side| match layer.kind {
                LayerKind::Stem => side.div_ceil(2),
                kind => side / kind.stride(),
            });
            block_count = layer.block_count;
        }
        self.row_buffers[self.layers.len()].reset(size, block_count, 1);
        let max_row_length =
            self.row_buffers.iter().map(RowRingBuffer::row_length).max().unwrap_or(0);
        grow_buffer(&mut self.zero_row, max_row_length);
        [size[0], size[1], block_count * LANES]
    }

    /// Whether buffer `index` is incomplete and the inputs of its next row are available.
    fn can_compute_row(&self, index: usize) -> bool {
        let RowRingBuffer { produced_row_count: y, height, .. } = self.row_buffers[index];
        let Some(layer) = index.checked_sub(1) else {
            return y < height;
        };
        let (input, kind) = (&self.row_buffers[layer], self.layers[layer].kind);
        let last_input_y = y * kind.stride() + kind.kernel_size() / 2;
        y < height
            && (input.produced_row_count > last_input_y || input.produced_row_count == input.height)
    }

    #[inline(always)]
    fn compute_row<S: SimdBackend>(&mut self, simd: S, index: usize, chain_input: ChainInput) {
        let (upstream, rest) = self.row_buffers.split_at_mut(index);
        let (y, width) = (rest[0].produced_row_count, rest[0].width);
        let output = rest[0].next_row_mut();
        if let Some(input) = upstream.last() {
            let layer = &self.layers[index - 1];
            match (layer.kind, chain_input) {
                (LayerKind::Stem, ChainInput::Image(planes)) => {
                    gather_image_rows(planes, input, y, &mut self.image_rows);
                    layer.compute_stem_row(
                        simd,
                        &self.image_rows,
                        planes.len() / (input.height * input.width),
                        &mut output[..width.next_multiple_of(TILE_WIDTH)],
                    );
                }
                (LayerKind::Stem, ChainInput::FeatureMap(..)) => {
                    unreachable!("a stem requires an image input")
                }
                (LayerKind::Pointwise, _) => {
                    layer.compute_pointwise_row(simd, input.pixels(y), width, output)
                }
                (LayerKind::Depthwise, _) => {
                    let rows = [y.wrapping_sub(1), y, y + 1].map(|y| {
                        if y < input.height { input.padded_row(y) } else { &self.zero_row[..] }
                    });
                    layer.compute_depthwise_row(simd, rows, width, output);
                }
                (LayerKind::MaxPool, _) => {
                    let rows = [input.pixels(2 * y), input.pixels(2 * y + 1)];
                    layer.compute_max_pool_row(simd, rows, width, output);
                }
            }
        } else if let ChainInput::FeatureMap(pixels, coarse) = chain_input {
            let block_count = rest[0].block_count;
            load_input_row(pixels, coarse, y, [width, block_count * LANES], rest[0].next_row_mut());
        }
        rest[0].commit_row();
    }
}

/// Copies row `y` of `pixels` to `output`, and adds `coarse` upsampled 2x (nearest neighbor).
#[inline(always)]
fn load_input_row(
    pixels: &[f32],
    coarse: Option<&[f32]>,
    y: usize,
    [width, channels]: [usize; 2],
    output: &mut [F32x16],
) {
    let length = width * channels;
    let output = &mut bytemuck::cast_slice_mut::<_, f32>(output)[..length];
    output.copy_from_slice(&pixels[y * length..][..length]);
    if let Some(coarse) = coarse {
        for (x, pixel) in output.chunks_exact_mut(channels).enumerate() {
            let coarse_pixel = &coarse[(y / 2 * (width / 2) + x / 2) * channels..][..channels];
            for (value, addend) in pixel.iter_mut().zip(coarse_pixel) {
                *value += addend;
            }
        }
    }
}

/// Copies the three zero-padded rows of each plane that the stem needs for output row `y`.
fn gather_image_rows(planes: &[f32], image: &RowRingBuffer, y: usize, image_rows: &mut Vec<f32>) {
    let RowRingBuffer { height, width, .. } = *image;
    let length = width.next_multiple_of(2 * TILE_WIDTH) + 1;
    image_rows.resize(planes.len() / (height * width) * 3 * length, 0.0);
    for (index, row) in image_rows.chunks_exact_mut(length).enumerate() {
        let source_y = (2 * y + index % 3).wrapping_sub(1);
        if source_y < height {
            row[0] = 0.0;
            row[1..=width]
                .copy_from_slice(&planes[(index / 3 * height + source_y) * width..][..width]);
            row[width + 1..].fill(0.0);
        } else {
            row.fill(0.0);
        }
    }
}

/// One execution of a chain, after [`LayerChain::prepare`].
pub(super) struct ChainKernel<'a> {
    pub chain: &'a mut LayerChain,
    pub input: ChainInput<'a>,
    pub output: &'a mut [f32],
}

impl SimdKernel for ChainKernel<'_> {
    /// Later layers have priority, so that no row is overwritten before it is consumed.
    #[inline(always)]
    fn run<S: SimdBackend>(self, simd: S) {
        let Self { chain, input, .. } = self;
        let last = chain.layers.len();
        let length = chain.row_buffers[last].width * chain.row_buffers[last].block_count * LANES;
        for (y, row) in self.output.chunks_exact_mut(length).enumerate() {
            let mut index = last;
            while index <= last {
                if chain.can_compute_row(index) {
                    chain.compute_row(simd, index, input);
                    index += 1;
                } else {
                    index -= 1;
                }
            }
            row.copy_from_slice(&bytemuck::cast_slice(chain.row_buffers[last].pixels(y))[..length]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::IMAGE_CHANNELS;
    use crate::model::fused_conv::layer::pack_channel_blocks;
    use crate::util::simd::for_each_simd_backend;

    /// Scalar reference implementation of a layer, in NHWC layout.
    fn compute_reference_layer(
        layer: &FusedLayer,
        input: &[f32],
        [height, width]: [usize; 2],
    ) -> (Vec<f32>, [usize; 2]) {
        let (input_channels, output_channels) =
            (input.len() / height / width, layer.block_count * LANES);
        let (stride, kernel_size) = (layer.kind.stride(), layer.kind.kernel_size());
        let size = [height, width]
            .map(|side| (side + usize::from(kernel_size == 3) * (stride - 1)) / stride);
        let [weights, bias] =
            [&layer.weights, &layer.bias].map(|vectors| bytemuck::cast_slice::<_, f32>(vectors));
        let value = |index: usize| {
            let (pixel, c) = (index / output_channels, index % output_channels);
            let sample = |tap: usize, channel: usize| {
                let y =
                    (pixel / size[1] * stride + tap / kernel_size).wrapping_sub(kernel_size / 3);
                let x =
                    (pixel % size[1] * stride + tap % kernel_size).wrapping_sub(kernel_size / 3);
                if y < height && x < width {
                    input[(y * width + x) * input_channels + channel]
                } else {
                    0.0
                }
            };
            let term = |n: usize| match layer.kind {
                LayerKind::Depthwise => sample(n, c),
                _ => sample(n % (kernel_size * kernel_size), n / (kernel_size * kernel_size)),
            };
            let count =
                (weights.len() / output_channels).min(kernel_size * kernel_size * input_channels);
            let terms = (0..count).map(|n| weights[n * output_channels + c] * term(n));
            match layer.kind {
                LayerKind::MaxPool => {
                    (0..4).map(|tap| sample(tap, c)).fold(layer.min_output, f32::max)
                }
                _ => (terms.sum::<f32>() + bias[c]).max(layer.min_output),
            }
        };
        ((0..size[0] * size[1] * output_channels).map(value).collect(), size)
    }

    fn assert_matches_reference(simd: impl SimdBackend) {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random_values =
            |count| -> Vec<f32> { (0..count).map(|_| rng.f32() - 0.5).collect() };
        let shapes = [
            (LayerKind::Stem, 36, 1, 0.0),
            (LayerKind::Depthwise, 9, 1, f32::MIN),
            (LayerKind::Pointwise, 16, 2, f32::MIN),
            (LayerKind::MaxPool, 0, 2, f32::MIN),
            (LayerKind::Depthwise, 9, 2, 0.0),
            (LayerKind::Pointwise, 32, 3, 0.0),
            (LayerKind::Depthwise, 9, 3, 0.0),
            (LayerKind::Pointwise, 48, 4, f32::MIN),
            (LayerKind::Depthwise, 9, 4, f32::MIN),
        ];
        let layers = shapes.map(|(kind, terms, block_count, min_output)| FusedLayer {
            kind,
            block_count,
            weights: pack_channel_blocks(&random_values(terms * block_count * LANES)),
            bias: pack_channel_blocks(&random_values(block_count * LANES)),
            min_output,
        });
        // Reuse one chain for all sizes, to detect stale data from an earlier run.
        let mut chain = LayerChain::new(layers.into());
        for size in [[12, 40], [4, 4], [13, 22], [9, 32]] {
            let area = size[0] * size[1];
            let planes = random_values(IMAGE_CHANNELS * area);
            let pixels = (0..planes.len())
                .map(|index| planes[index % IMAGE_CHANNELS * area + index / IMAGE_CHANNELS]);
            let (expected, _) = chain
                .layers
                .iter()
                .fold((pixels.collect::<Vec<_>>(), size), |(input, size), layer| {
                    compute_reference_layer(layer, &input, size)
                });
            let mut output = vec![0.0; chain.prepare(size, IMAGE_CHANNELS).iter().product()];
            let kernel = ChainKernel {
                chain: &mut chain,
                input: ChainInput::Image(&planes),
                output: &mut output,
            };
            kernel.run(simd);
            assert_eq!(output.len(), expected.len());
            for (actual, expected) in output.iter().zip(expected) {
                assert!((actual - expected).abs() < 1e-4, "got {actual}, expected {expected}");
            }
        }
    }

    #[test]
    fn every_simd_backend_matches_scalar_reference() {
        for_each_simd_backend!(assert_matches_reference);
    }
}
