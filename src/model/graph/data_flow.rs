//! Taint analysis that rejects a graph in which a tensor shape or index depends on pixel values.
//!
//! In such a graph, a layer could be valid for one image and malformed for another.

use std::collections::HashSet;

use super::Graph;

/// The index of the first input of `operator` whose values are shapes, axes or indices. All later
/// inputs are too.
fn find_first_structural_input(operator: &str) -> Option<usize> {
    match operator {
        "BlackmanWindow" | "ConstantOfShape" | "HammingWindow" | "HannWindow" | "ImageDecoder"
        | "MelWeightMatrix" | "NonMaxSuppression" | "NonZero" | "OneHot" | "Range"
        | "StringNormalizer" | "StringSplit" | "Unique" => Some(0),
        "AffineGrid" | "CenterCropPad" | "Col2Im" | "Compress" | "CumSum" | "DFT" | "Expand"
        | "Gather" | "GatherElements" | "GatherND" | "MaxRoiPool" | "MaxUnpool" | "Pad"
        | "Reshape" | "Resize" | "ReverseSequence" | "RoiAlign" | "STFT" | "SequenceAt"
        | "SequenceErase" | "Slice" | "Split" | "SplitToSequence" | "Squeeze" | "Tile" | "TopK"
        | "Trilu" | "Unsqueeze" | "Upsample" => Some(1),
        _ if operator.starts_with("Reduce") => Some(1),
        _ => None,
    }
}

impl Graph {
    pub(super) fn check_data_flow(&self) -> Result<(), String> {
        let mut tainted_tensors = HashSet::from([self.input.name.as_str()]);
        for node in &self.nodes {
            let operator = node.op.as_str();
            let is_tainted = |name: &String| tainted_tensors.contains(name.as_str());
            let first_structural = find_first_structural_input(operator).unwrap_or(usize::MAX);
            if node.inputs.iter().skip(first_structural).any(is_tainted) {
                return Err(format!(
                    "{operator:?} takes a shape or an index that depends on pixel values"
                ));
            }
            let has_tainted_output = match operator {
                "Shape" | "Size" => false,
                "Bernoulli" | "Multinomial" => true,
                _ => operator.starts_with("Random") || node.inputs.iter().any(is_tainted),
            };
            if has_tainted_output {
                let outputs = node.outputs.iter().map(String::as_str);
                tainted_tensors.extend(outputs.filter(|name| !name.is_empty()));
            }
        }
        Ok(())
    }
}
