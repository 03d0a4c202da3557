//! Constant folding, which also turns quantized or reshaped weights into `f32` initializers.

use prost::Message;

use crate::model::graph::{Graph, Node, Tensor};

/// Exceeds the rank of any layer's weights.
const MAX_RANK: i64 = 8;

/// The limit on the bytes of constants and names that nodes reference, counted per reference, as a
/// multiple of the file size. SFace, whose weights are dequantized and reshaped, needs about 13.
const MAX_EXPANSION_FACTOR: usize = 64;

impl Graph {
    /// Replaces constant nodes with their values, and removes nodes that are no-ops at inference.
    ///
    /// Passes copy a constant for each consumer, so a small file that shares one constant among
    /// thousands of nodes could exhaust memory. [`MAX_EXPANSION_FACTOR`] rejects such a file.
    pub(in crate::model::graph) fn fold_constants(
        &mut self,
        file_size: usize,
    ) -> Result<(), String> {
        let mut remaining_bytes = MAX_EXPANSION_FACTOR * file_size;
        let mut charge_bytes = |bytes: usize| -> Result<(), String> {
            remaining_bytes = remaining_bytes.checked_sub(bytes).ok_or_else(|| {
                format!(
                    "too many nodes share the same weights: their copies would exceed \
                     {MAX_EXPANSION_FACTOR} times the file size"
                )
            })?;
            Ok(())
        };
        let mut pending = std::mem::take(&mut self.nodes).into_iter();
        while let Some(node) = pending.next() {
            self.constant_input_sizes(&node).try_for_each(&mut charge_bytes)?;
            if let Some(tensor) = self.evaluate_constant_node(&node) {
                self.constants.insert(node.output().into(), tensor);
            } else if self.is_no_op(&node) {
                let later_nodes = pending.as_mut_slice().iter_mut();
                for name in later_nodes.flat_map(|later_node| &mut later_node.inputs) {
                    if name == node.output() {
                        charge_bytes(node.input(0).len())?;
                        *name = node.input(0).into();
                    }
                }
            } else {
                self.nodes.push(node);
            }
        }
        // Charge again, because a constant may have been defined after its consumers.
        self.nodes
            .iter()
            .flat_map(|node| self.constant_input_sizes(node))
            .try_for_each(charge_bytes)
    }

    fn constant_input_sizes(&self, node: &Node) -> impl Iterator<Item = usize> {
        node.inputs.iter().filter_map(|name| self.constants.get(name)).map(Tensor::encoded_len)
    }

    fn is_no_op(&self, node: &Node) -> bool {
        (node.is_op("Identity") || node.is_op("Dropout"))
            && node.outputs.len() == 1
            && self.outputs.iter().all(|spec| spec.name != node.output())
    }

    fn evaluate_constant_node(&self, node: &Node) -> Option<Tensor> {
        match node.op.as_str() {
            "Constant" => node.attribute("value")?.tensor.clone(),
            "Reshape" => {
                self.constants.get(node.input(0))?.reshape(self.read_constant(node.input(1))?)
            }
            "Unsqueeze" => self.evaluate_unsqueeze(node),
            "DequantizeLinear" => self.dequantize_blocks(node),
            _ => None,
        }
    }

    /// Older exporters use `Unsqueeze` to reshape PReLU slopes.
    fn evaluate_unsqueeze(&self, node: &Node) -> Option<Tensor> {
        let tensor = self.constants.get(node.input(0))?;
        let axes_input = self.read_constant::<i64>(node.input(1));
        let mut axes = axes_input.unwrap_or_else(|| node.ints_attribute("axes").into());
        let mut dims = tensor.dims.clone();
        let rank = (dims.len() + axes.len()) as i64;
        if rank > MAX_RANK {
            return None;
        }
        for axis in axes.iter_mut().filter(|axis| **axis < 0) {
            *axis += rank;
        }
        axes.sort_unstable();
        for axis in axes {
            let axis = usize::try_from(axis).ok().filter(|&axis| axis <= dims.len())?;
            dims.insert(axis, 1);
        }
        tensor.reshape(dims)
    }

    /// Dequantizes `i8` weights that have a scale and a zero point per block of the last axis.
    fn dequantize_blocks(&self, node: &Node) -> Option<Tensor> {
        let shape = self.constants.get(node.input(0))?.shape();
        let block_size =
            usize::try_from(node.int_attribute("block_size")?).ok().filter(|&size| size > 0)?;
        let axis = node.int_attribute("axis").unwrap_or(1);
        let is_last_axis = [-1, shape.len() as i64 - 1].contains(&axis);
        let row_length = *shape.last().filter(|_| is_last_axis)?;
        let quantized = self.read_constant::<i8>(node.input(0))?;
        let scales = self.read_constant::<f32>(node.input(1))?;
        let zero_points = self.read_constant::<i8>(node.input(2))?;
        let block_count = quantized.len() / row_length * row_length.div_ceil(block_size);
        if scales.len() != block_count || zero_points.len() != block_count {
            return None;
        }

        let mut values = Vec::with_capacity(quantized.len());
        let rows = quantized.chunks(row_length);
        let blocks = rows.flat_map(|row| row.chunks(block_size));
        for (block, (scale, zero_point)) in blocks.zip(scales.into_iter().zip(zero_points)) {
            let zero_point = f32::from(zero_point);
            values.extend(block.iter().map(|&q| (f32::from(q) - zero_point) * scale));
        }
        Some(Tensor::new(&shape, &values))
    }
}
