//! Feature extraction for the ensemble of Klare and Jain (2010): local descriptors, projected in many
//! random subspaces. `docs/ensemble.md` describes the method and the choices the paper leaves open.

mod descriptors;
mod hog;
mod lbp;
mod subspace;

use bytes::Bytes;
use prost::Message;

pub use descriptors::LocalDescriptors;
pub use lbp::compute_lbp_bins;
pub use subspace::Subspace;

use crate::types::template::{Template, l2_norm};
use crate::vision::EYE_ALIGNED_SIZE;

/// The version of the projection file and of the descriptors that it applies to.
const FORMAT_VERSION: u32 = 1;
/// The first byte of a packed template.
const PACKED_TEMPLATE_VERSION: u8 = 1;
/// The distance between patches, in pixels. A patch is twice as wide.
const PATCH_STRIDE: usize = 8;
/// The number of patch columns and patch rows in an eye-aligned face.
const PATCH_GRID: [usize; 2] =
    [EYE_ALIGNED_SIZE[0] / PATCH_STRIDE - 1, EYE_ALIGNED_SIZE[1] / PATCH_STRIDE - 1];

/// The trained projections.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Ensemble {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(message, repeated, tag = "2")]
    subspaces: Vec<Subspace>,
}

impl Ensemble {
    /// `subspaces` must be nonempty and of equal dimension.
    pub fn new(subspaces: Vec<Subspace>) -> Self {
        Self { version: FORMAT_VERSION, subspaces }
    }

    /// Parses and validates the output of [`Self::to_bytes`].
    pub fn from_bytes(bytes: Bytes) -> Result<Self, &'static str> {
        const CORRUPT: &str = "the projection file is corrupt; copy the bundle again";
        let ensemble = Self::decode(bytes).map_err(|_| CORRUPT)?;
        if ensemble.version > FORMAT_VERSION {
            return Err("the projection file has a newer format version; upgrade nirmatch");
        }
        let is_valid = ensemble.subspaces.iter().all(|subspace| {
            subspace.is_valid() && subspace.dimension() == ensemble.subspace_dimension()
        });
        if !is_valid || ensemble.dimension() == 0 {
            return Err(CORRUPT);
        }
        Ok(ensemble)
    }

    /// Serializes the projection file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub fn subspace_dimension(&self) -> usize {
        self.subspaces.first().map_or(0, Subspace::dimension)
    }

    /// The number of subspaces and their dimension.
    pub fn shape(&self) -> [usize; 2] {
        [self.subspaces.len(), self.subspace_dimension()]
    }

    /// The dimension of a template.
    pub fn dimension(&self) -> usize {
        self.subspaces.len() * self.subspace_dimension()
    }

    /// Concatenates and normalizes the projections of `face`.
    pub fn compute_template(&self, face: &LocalDescriptors) -> Template {
        let mut values = vec![0.0; self.dimension()];
        let projections = values.chunks_exact_mut(self.subspace_dimension());
        for (subspace, projection) in self.subspaces.iter().zip(projections) {
            subspace.project_descriptors(face, projection);
        }
        normalize_subspaces(values, self.subspace_dimension())
    }
}

/// L2-normalizes each subspace's projection and then the concatenation, so that Euclidean distance
/// between templates decreases monotonically with cosine similarity.
fn normalize_subspaces(mut values: Vec<f32>, subspace_dimension: usize) -> Template {
    for projection in values.chunks_exact_mut(subspace_dimension) {
        let norm = l2_norm(projection).max(f32::MIN_POSITIVE);
        projection.iter_mut().for_each(|value| *value /= norm);
    }
    Template::new_normalized(values)
}

/// Serializes `template` for storage: a version byte, then each value quantized to `i8`.
pub fn pack_template(template: &Template) -> Vec<u8> {
    let values = template.values();
    let max_abs = values.iter().map(|value| value.abs()).fold(f32::MIN_POSITIVE, f32::max);
    let mut packed = vec![PACKED_TEMPLATE_VERSION];
    packed.extend(values.iter().map(|value| (value / max_abs * 127.0).round() as i8 as u8));
    packed
}

/// Inverts [`pack_template`] up to rounding. Returns `None` for another version or `dimension`.
pub fn unpack_template(packed: &[u8], dimension: usize) -> Option<Template> {
    let quantized = packed.strip_prefix(&[PACKED_TEMPLATE_VERSION])?;
    let values = quantized.iter().map(|&byte| f32::from(byte as i8));
    (quantized.len() == dimension).then(|| Template::new_normalized(values.collect()))
}

/// Unpacks a concatenation of one or more packed templates.
pub fn unpack_templates(packed: &[u8], dimension: usize) -> Option<Vec<Template>> {
    let chunks = packed.chunks(dimension.checked_add(1).filter(|_| !packed.is_empty())?);
    chunks.map(|chunk| unpack_template(chunk, dimension)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::template::dot;
    use crate::vision::PixelBuffer;

    #[test]
    fn template_survives_quantized_serialization() {
        let mut rng = fastrand::Rng::with_seed(3);
        let [width, height] = EYE_ALIGNED_SIZE;
        let pixels = (0..width * height).map(|_| rng.u8(..)).collect();
        let face = LocalDescriptors::from_aligned_face(&PixelBuffer::new(width, height, pixels));

        let (mut subspaces, mut expected) = (Vec::new(), Vec::new());
        for indices in [vec![3, 900, 1439], vec![719, 0]] {
            let length = LocalDescriptors::count_values(&indices);
            let [mean, directions @ ..]: [Vec<f32>; 8] =
                std::array::from_fn(|_| (0..length).map(|_| (rng.f32() - 0.5) / 4.0).collect());
            let mut values = vec![0.0; length];
            face.gather_values(&indices, &mut values);
            let rows = directions.iter().map(Vec::as_slice);
            expected.extend(rows.clone().map(|row| dot(row, &values) - dot(row, &mean)));
            subspaces.push(Subspace::new(indices, &mean, rows));
        }
        let bytes = Bytes::from(Ensemble::new(subspaces).to_bytes());
        let ensemble = Ensemble::from_bytes(bytes.clone()).unwrap();
        let packed = pack_template(&ensemble.compute_template(&face));
        let unpacked = unpack_template(&packed, 14).unwrap();
        assert!(unpacked.compute_score(&normalize_subspaces(expected, 7)) > 0.9995);

        assert!(unpack_template(&packed, 15).is_none());
        for length in [0, 2, 100, bytes.len() - 1] {
            assert!(Ensemble::from_bytes(bytes.slice(..length)).is_err());
        }
    }
}
