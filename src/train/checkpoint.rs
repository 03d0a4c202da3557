//! Training state and its safetensors checkpoint.

use burn::tensor::Tensor;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::cache::{CacheKey, decode_floats};
use super::network::into_values;
use super::{Error, Trainer};

/// Everything needed to resume training.
pub(super) struct TrainingState {
    pub weights: Vec<Tensor<4>>,
    /// The mean loss of each step so far.
    pub losses: Vec<f32>,
    pub checkpoint_key: CacheKey,
    /// The optimizer's state.
    pub moments: Vec<Tensor<4>>,
}

impl Trainer<'_> {
    /// Saves `state`, replacing its previous checkpoint.
    pub(super) fn save_checkpoint(&self, state: &TrainingState) -> Result<(), Error> {
        let tensors = state.weights.iter().chain(&state.moments);
        let arrays = tensors.map(|tensor| into_values(tensor.clone()));
        let arrays: Vec<_> = [state.losses.clone()].into_iter().chain(arrays).collect();
        let named = arrays.iter().enumerate().map(|(index, array)| {
            let view = TensorView::new(Dtype::F32, vec![array.len()], bytemuck::cast_slice(array));
            (index.to_string(), view.expect("the shape fits the values"))
        });
        let bytes = safetensors::serialize(named, None).expect("the names differ");
        self.cache.put(state.checkpoint_key, &bytes, true)
    }

    /// Restores `state` from its checkpoint, if one exists.
    pub(super) fn load_checkpoint(&self, state: &mut TrainingState) -> Result<(), Error> {
        let Some(bytes) = self.cache.get(state.checkpoint_key)? else {
            return Ok(());
        };
        let mut read = || {
            let file = SafeTensors::deserialize(&bytes).ok()?;
            let array =
                |index: usize| Some(decode_floats(file.tensor(&index.to_string()).ok()?.data()));
            state.losses = array(0)?;
            for (index, tensor) in (1..).zip(state.weights.iter_mut().chain(&mut state.moments)) {
                let shape = tensor.dims();
                let array =
                    array(index).filter(|array| array.len() == shape.iter().product::<usize>());
                *tensor = self.backend.create_tensor(array?, shape);
            }
            Some(())
        };
        read().ok_or_else(|| self.cache.corrupt_entry_error(state.checkpoint_key))
    }
}
