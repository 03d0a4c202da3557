//! Typed access to constant tensors.

use bytemuck::Pod;

use super::proto::Tensor;

/// An element type that a [`Tensor`] can hold.
pub trait TensorElement: Pod {
    /// The value of ONNX's `TensorProto.DataType`.
    const CODE: i32;

    /// Reads the values from the typed repeated field, which is used if `raw_data` is empty.
    fn read_typed_data(tensor: &Tensor) -> Vec<Self>;
}

macro_rules! impl_tensor_element {
    ($($element:ty: $code:literal in $field:ident),*) => {$(
        impl TensorElement for $element {
            const CODE: i32 = $code;

            fn read_typed_data(tensor: &Tensor) -> Vec<Self> {
                tensor.$field.iter().map(|&value| value as Self).collect()
            }
        }
    )*};
}

impl_tensor_element!(f32: 1 in float_data, u8: 2 in int32_data, i8: 3 in int32_data, i32: 6 in int32_data, i64: 7 in int64_data);

impl Tensor {
    /// Creates a tensor from `values` in row-major order.
    pub fn new<T: TensorElement>(shape: &[usize], values: &[T]) -> Self {
        Self {
            dims: shape.iter().map(|&length| length as i64).collect(),
            data_type: T::CODE,
            raw_data: bytemuck::cast_slice::<T, u8>(values).to_vec().into(),
            ..Self::default()
        }
    }

    /// Creates a one-dimensional tensor.
    pub fn vector<T: TensorElement>(values: &[T]) -> Self {
        Self::new(&[values.len()], values)
    }

    pub fn shape(&self) -> Vec<usize> {
        self.dims.iter().map(|&length| length as usize).collect()
    }

    /// Returns `None` unless the element type is `T` and the value count is nonzero and matches
    /// the shape.
    pub fn to_values<T: TensorElement>(&self) -> Option<Vec<T>> {
        let count = self.element_count().filter(|&count| count > 0 && self.data_type == T::CODE)?;
        let values = if self.raw_data.is_empty() {
            T::read_typed_data(self)
        } else {
            let mut values = vec![T::zeroed(); self.raw_data.len() / size_of::<T>()];
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
            bytes.copy_from_slice(&self.raw_data[..bytes.len()]);
            values
        };
        (values.len() == count).then_some(values)
    }

    /// Returns `None` unless this is an `f32` matrix.
    pub fn transpose_matrix(&self) -> Option<Self> {
        let values = self.to_values::<f32>()?;
        let [row_count, column_count] = self.shape().try_into().ok()?;
        let columns =
            (0..column_count).flat_map(|index| values[index..].iter().step_by(column_count));
        Some(Self::new(&[column_count, row_count], &columns.copied().collect::<Vec<_>>()))
    }

    /// Returns `None` if `dims` has a different element count. A dimension of -1 is inferred.
    pub(super) fn reshape(&self, dims: Vec<i64>) -> Option<Self> {
        let mut reshaped = Self { dims, ..self.clone() };
        if let Some(inferred_axis) = reshaped.dims.iter().position(|&length| length == -1) {
            reshaped.dims[inferred_axis] = 1;
            reshaped.dims[inferred_axis] =
                self.element_count()?.checked_div(reshaped.element_count()?)? as i64;
        }
        (reshaped.element_count()? == self.element_count()?).then_some(reshaped)
    }

    /// Whether the tensor has a non-empty shape but no data, as with external data.
    pub(super) fn is_missing_data(&self) -> bool {
        let typed_count = self.float_data.len()
            + self.double_data.len()
            + self.int32_data.len()
            + self.int64_data.len()
            + self.uint64_data.len();
        typed_count + self.raw_data.len() == 0 && self.element_count() != Some(0)
    }

    pub(in crate::model) fn element_count(&self) -> Option<usize> {
        self.dims
            .iter()
            .try_fold(1_usize, |count, &length| count.checked_mul(length.try_into().ok()?))
    }
}
