//! The parameters of a PyTorch state dict, by name.

use std::collections::HashMap;
use std::path::Path;

use pytorch_reader::{DType, PytorchReader};

use crate::model::graph::Tensor;

/// EdgeFace wraps the backbone in a module with this prefix.
const KEY_PREFIX: &str = "model.";

pub(super) struct Checkpoint(HashMap<String, pytorch_reader::Tensor>);

/// A tensor with its values in row-major order.
pub(super) struct Parameter {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Parameter {
    pub fn to_tensor(&self) -> Tensor {
        Tensor::new(&self.shape, &self.values)
    }
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self, String> {
        Ok(Self(PytorchReader::new(path).map_err(|error| error.to_string())?.into_tensors()))
    }

    pub fn has_module(&self, module: &str) -> bool {
        let prefix = format!("{KEY_PREFIX}{module}.");
        self.0.keys().any(|key| key.starts_with(&prefix))
    }

    /// Counts the children of the module list `list`.
    pub fn count_modules(&self, list: &str) -> usize {
        (0..self.0.len()).take_while(|index| self.has_module(&format!("{list}.{index}"))).count()
    }

    pub fn read_parameter(&self, name: &str) -> Result<Parameter, String> {
        let tensor = self.0.get(&format!("{KEY_PREFIX}{name}"));
        let tensor = tensor
            .filter(|tensor| tensor.dtype() == DType::F32)
            .ok_or_else(|| format!("the checkpoint has no float32 parameter {name:?}"))?;
        let bytes = tensor.read().map_err(|error| error.to_string())?;
        let values = bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect();
        Ok(Parameter { shape: tensor.shape().into(), values })
    }
}
