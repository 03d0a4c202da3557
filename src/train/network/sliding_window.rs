//! The sliding window of a convolution or pooling layer.

use crate::model::graph::Node;

/// Each array is `[rows, columns]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SlidingWindow {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    /// `(before, after)` on each axis.
    pub padding: [(usize, usize); 2],
    /// Whether to keep a final window that extends past the padding.
    pub ceil_mode: bool,
}

impl SlidingWindow {
    /// A 1x1 window with stride 1.
    pub const POINTWISE: Self =
        Self { size: [1; 2], stride: [1; 2], padding: [(0, 0); 2], ceil_mode: false };

    /// Returns `None` if the node uses dilation or automatic padding.
    pub fn from_node(node: &Node, size: [usize; 2]) -> Option<Self> {
        let is_supported = node.ints_attribute("dilations").iter().all(|&step| step == 1)
            && matches!(node.string_attribute("auto_pad"), b"" | b"NOTSET" | b"VALID");
        let get_attribute = |name, index: usize, default| {
            node.ints_attribute(name).get(index).map_or(default, |&value| value as usize)
        };
        is_supported.then(|| Self {
            size,
            stride: [0, 1].map(|axis| get_attribute("strides", axis, 1)),
            padding: [0, 1]
                .map(|axis| (get_attribute("pads", axis, 0), get_attribute("pads", axis + 2, 0))),
            ceil_mode: node.int_attribute("ceil_mode") == Some(1),
        })
    }

    /// The number of pixels in the window.
    pub fn area(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// Computes the window positions for an NHWC input shape.
    pub fn compute_positions(self, [batch_size, height, width, _]: [usize; 4]) -> WindowPositions {
        let input = [height, width];
        let output = [0, 1].map(|axis| {
            let ((before, after), stride) = (self.padding[axis], self.stride[axis]);
            let span = before + input[axis] + after - self.size[axis];
            let has_partial_window =
                self.ceil_mode && span.div_ceil(stride) * stride < before + input[axis];
            1 + if has_partial_window { span.div_ceil(stride) } else { span / stride }
        });
        WindowPositions { window: self, batch_size, input_size: input, output_size: output }
    }
}

/// The positions of a window over a batch. Pixel indices run across all batch items.
pub(super) struct WindowPositions {
    window: SlidingWindow,
    batch_size: usize,
    input_size: [usize; 2],
    output_size: [usize; 2],
}

impl WindowPositions {
    /// The number of positions, which equals the number of output pixels.
    pub fn count(&self) -> usize {
        self.batch_size * self.output_size[0] * self.output_size[1]
    }

    pub fn output_shape(&self, channels: usize) -> [usize; 4] {
        [self.batch_size, self.output_size[0], self.output_size[1], channels]
    }

    /// Calls `visit(tap index, input pixel index)` for each tap that is not in the padding.
    #[inline(always)]
    pub fn for_each_tap(&self, position: usize, mut visit: impl FnMut(usize, usize)) {
        let SlidingWindow { size, stride, padding, .. } = self.window;
        let (line, column) = (position / self.output_size[1], position % self.output_size[1]);
        let (item, row) = (line / self.output_size[0], line % self.output_size[0]);
        for tap_row in 0..size[0] {
            let y = (row * stride[0] + tap_row).wrapping_sub(padding[0].0);
            for tap_column in 0..size[1] {
                let x = (column * stride[1] + tap_column).wrapping_sub(padding[1].0);
                if y < self.input_size[0] && x < self.input_size[1] {
                    visit(
                        tap_row * size[1] + tap_column,
                        (item * self.input_size[0] + y) * self.input_size[1] + x,
                    );
                }
            }
        }
    }
}
